from dataclasses import replace

import pytest

from onnx2mcu import passes
from onnx2mcu.ir.types import INT8, INT16
from onnx2mcu.quantize import quantize
from support.c import as_model, assert_c_matches, compile_graph
from support.emulators import TARGET_OF_ISA, assert_same_on_emulator
from support.random_graphs import float_graph, integer_network, random_inputs


@pytest.mark.parametrize("seed", range(24))
def test_float_graph_in_c_equals_the_reference(seed):
    graph = float_graph(seed)
    if seed % 3:
        graph = passes.finish(passes.prepare(graph))
    optimize = "ram" if seed % 2 else "speed"
    assert_c_matches(graph, random_inputs(graph, seed, 2), ["-DSELF_TEST"], optimize=optimize)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("seed", range(10))
def test_integer_network_in_c_equals_the_reference(seed, optimize):
    graph = passes.finish(integer_network(seed, INT16 if seed % 3 == 2 else INT8))
    assert_c_matches(graph, random_inputs(graph, seed, 2), ["-DSELF_TEST"], optimize=optimize)


def check_on(isa, model, samples, path, seed):
    """Odd seeds are streamed."""
    options = {"target": TARGET_OF_ISA[isa], "optimize": "ram" if seed % 2 else "speed"}
    assert_same_on_emulator(compile_graph(model, path, samples, **options))


@pytest.mark.parametrize("isa", TARGET_OF_ISA)
@pytest.mark.parametrize("seed", range(10, 16))
def test_integer_network_on_each_core(seed, isa, tmp_path):
    graph = passes.finish(integer_network(seed, INT16 if seed % 3 == 2 else INT8))
    samples = random_inputs(graph, seed, 2)
    assert_c_matches(graph, samples, target=TARGET_OF_ISA[isa])
    check_on(isa, graph, samples, tmp_path, seed)


@pytest.mark.parametrize("isa", TARGET_OF_ISA)
@pytest.mark.parametrize("seed", range(24, 30))
def test_float_graph_on_each_core_as_it_is_and_quantized(seed, isa, tmp_path):
    model = as_model(passes.prepare(float_graph(seed)))
    samples = random_inputs(model.graph, seed, 8)
    if mode := (None, "int8", "int16")[seed % 3]:
        model = quantize(model, samples, mode).model
    check_on(isa, replace(model, graph=passes.finish(model.graph)), samples[:2], tmp_path, seed)
