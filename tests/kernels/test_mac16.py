"""The MAC16 kernels give the reference's bits: as C on the host, and as assembly on QEMU."""

import itertools

import pytest

from kernels.conv_cases import SAME, Cases
from kernels.forcing import forced
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.types import INT8, INT16
from onnx2mcu.verify import profile
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator, need_emulator


def compiled(cases, graph, path, choose=None, **options):
    with forced("mac16", choose=choose):
        return compile_graph(graph, path, cases.samples(), target="esp32", **options)


def check(folder):
    assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))
    assert_same_on_emulator(folder)


def kernels(folder):
    return [layer["kernel"] for layer in folder.manifest["layers"]]


@pytest.mark.parametrize("seed", range(5))
def test_random_layers(seed, tmp_path):
    cases = Cases(seed)
    folder = compiled(cases, cases.side_by_side(), tmp_path)
    assert sum(kernel.startswith("mac16/") for kernel in kernels(folder)) >= 7
    check(folder)


@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os", "-O3"])
def test_optimisation_levels(level, tmp_path):
    cases = Cases(8)
    graph = cases.side_by_side(("general", "dense", "depthwise"))
    assert_same_on_emulator(compiled(cases, graph, tmp_path), flags=(level,))


def test_dense_layers_of_every_alignment_and_form(tmp_path):
    cases = Cases(0, weight_type=INT8, is_usual=True)
    choices = itertools.product((INT8, INT16), (64, 65, 66, 67), (True, False))
    outputs = [
        cases.conv(cases.input((1, 2, 1, depth), dtype), Window(), 9, shifts=shifts)
        for dtype, depth, shifts in choices
    ]
    folder = compiled(cases, cases.builder.graph(*outputs), tmp_path, lambda offered: offered[0])
    assert kernels(folder).count("mac16/dense") >= 12
    check(folder)


@pytest.mark.parametrize(("optimize", "dtype"), [("speed", INT16), ("ram", INT8)], ids=str)
def test_overlapped_and_streamed(optimize, dtype, tmp_path):
    cases = Cases(9, dtype)
    graph = cases.chain()
    folder = compiled(cases, graph, tmp_path, lambda offered: offered[0], optimize=optimize)
    assert folder.manifest["arena_bytes"] < 2 * max(node.output.nbytes for node in graph.nodes)
    check(folder)


@pytest.mark.parametrize(("dtype", "best"), [(INT8, min), (INT16, min), (INT8, max)])
def test_declared_instructions_are_near_the_emulators(dtype, best, tmp_path):
    need_emulator("xtensa")
    cases, declared = Cases(0, dtype, dtype, is_usual=True), {}
    layers = [
        ((1, 1, 1, 256), Window(), 64, 1),
        ((1, 9, 5, 64), Window(), 64, 1),
        ((1, 12, 12, 16), SAME, 16, 1),
        ((1, 12, 12, 3), SAME, 8, 1),
        ((1, 40, 1, 24), Window((5, 1)), 24, 1),
        ((1, 12, 14, 16), SAME, 16, 16),
        ((1, 40, 1, 16), Window((5, 1)), 16, 16),
    ]

    def choose(offered):
        kernel = best(offered, key=lambda kernel: kernel.work.instructions)
        declared.setdefault(kernel.params["job"].y.shape, kernel.work.instructions)
        return kernel

    graph = cases.builder.graph(*(cases.conv(cases.input(x), *rest) for x, *rest in layers))
    measured = profile(compiled(cases, graph, tmp_path, choose)).layers
    ratios = [declared[tuple(layer.shape)] / layer.instructions for layer in measured]
    assert len(ratios) == len(layers)
    assert 0.8 < min(ratios) <= max(ratios) < 1.25, ratios
