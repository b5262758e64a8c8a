import pytest

from onnx2mcu import passes
from onnx2mcu.ir.types import INT8, INT16
from support.c import assert_c_matches
from support.random_graphs import float_graph, integer_network, random_inputs


@pytest.mark.parametrize("seed", range(24))
def test_float_graph_in_c_equals_the_reference(seed):
    graph = float_graph(seed)
    if seed % 3:
        graph = passes.finish(passes.prepare(graph))
    optimize = "ram" if seed % 2 else "speed"
    assert_c_matches(graph, random_inputs(graph, seed, 2), optimize=optimize)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("seed", range(10))
def test_integer_network_in_c_equals_the_reference(seed, optimize):
    graph = passes.finish(integer_network(seed, INT16 if seed % 3 == 2 else INT8))
    assert_c_matches(graph, random_inputs(graph, seed, 2), optimize=optimize)
