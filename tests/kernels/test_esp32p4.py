"""The ESP32-P4's convolutions give the reference's bits: as C on the host, and emulated.

The emulator fails a run at any hazard.
"""

from dataclasses import replace

import numpy as np
import pytest

from kernels.conv_cases import SAME, Cases
from kernels.forcing import forced
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import INT8, INT16, INT64
from onnx2mcu.verify import profile
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator, need_emulator


def compiled(cases, outputs, path, choose=None, **options):
    with forced("esp32p4", choose=choose):
        graph = cases.builder.graph(*outputs)
        return compile_graph(graph, path, cases.samples()[:3], target="esp32p4", **options)


def check(folder, fewest=None):
    """At least `fewest` layers, or all, must be the family's."""
    ours = [layer["kernel"].startswith("esp32p4/") for layer in folder.manifest["layers"]]
    assert sum(ours) >= (fewest or len(ours))
    assert_same_on_emulator(folder)
    assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))


@pytest.mark.parametrize("seed", range(3))
def test_random_layers(seed, tmp_path):
    cases = Cases(seed, *[(), (INT8, INT8), (INT16,)][seed % 3])
    check(compiled(cases, cases.side_by_side().outputs, tmp_path), fewest=4)


def test_every_mix_of_types_and_every_loop_of_a_window(tmp_path):
    cases, outputs = Cases(0, is_usual=True), []
    shapes = [(1, 1, 1, 301), (1, 3, 4, 19), (1, 2, 2, 167), (1, 4, 3, 5)]
    windows = [Window(), SAME, replace(SAME, dilations=(2, 2), after=(3, 3)), SAME]
    for x, weights in (INT8, INT8), (INT16, INT8), (INT8, INT16), (INT16, INT16):
        for number, (shape, window) in enumerate(zip(shapes, windows, strict=True)):
            y, shifts = (INT8, INT16)[number % 2], number != 3 or x == weights == INT16
            tensor = cases.input(shape, x)
            outputs.append(cases.conv(tensor, window, 21, 1, y, weights, shifts))
    check(compiled(cases, outputs, tmp_path), fewest=15)


def test_int16_inputs_byte_by_byte(tmp_path):
    cases = Cases(1, INT16, INT8, is_usual=True)
    layers = [((1, 1, 1, 301), Window()), ((1, 3, 4, 19), SAME), ((1, 4, 3, 3), SAME)] * 2
    outputs = [
        cases.conv(
            cases.input(shape), window, 21, dtype=(INT8, INT16)[i % 2], shifts=i not in (1, 2)
        )
        for i, (shape, window) in enumerate(layers)
    ]
    folder = compiled(cases, outputs, tmp_path, lambda kernels: kernels[-1])
    assert {layer["kernel"] for layer in folder.manifest["layers"]} == {"esp32p4/conv_by_bytes"}
    check(folder)


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_lone_pixel_with_and_without_its_low_bytes_staged(is_staged, tmp_path):
    cases = Cases(2, INT16, INT8, is_usual=True)
    layers = [(3, 1), (16, 1), (17, 1), (160, 1), (301, 1), (38, 2)]
    outputs = [
        cases.conv(cases.input((1, 1, 1, depth)), Window(), 42, groups, (INT8, INT16)[i % 2])
        for i, (depth, groups) in enumerate(layers)
    ]

    def choose(kernels):
        by_bytes = [kernel for kernel in kernels if kernel.name.endswith("by_bytes")]
        return next(kernel for kernel in by_bytes if bool(kernel.needs.scratch) == is_staged)

    check(compiled(cases, outputs, tmp_path, choose))


def test_multipliers_of_every_size(tmp_path):
    """Ratios that need a gain, the greatest multiplier, long shifts, and a constant channel."""
    cases, outputs = Cases(0, INT8), []
    x, weights = cases.input((1, 24, 24, 2)), np.array([[127, 1]] * 10 + [[0, 0]], INT8)
    lone = cases.input((1, 1, 1, 2))
    layers = [(INT8, -128, 6, 9), (INT8, 127, 0, 3), (INT8, 77, 12, 22), (INT16, -30000, -4, 3)]
    for dtype, zero, least, most in layers:
        ratio = 2 ** -cases.rng.uniform(least, most, 11)
        ratio[0] = (1 - 2**-31) / 2**most
        edges = (cases.rng.integers(-100, 100, 11) - zero + 0.5) / ratio
        rescale = Rescale.by(ratio, zero)
        conv = Conv(weights[:, None, None], edges.astype(INT64), rescale=rescale, dtype=dtype)
        outputs += [cases.builder.add(conv, tensor) for tensor in (x, lone)]
    check(compiled(cases, outputs, tmp_path))


@pytest.mark.parametrize(("optimize", "dtype"), [("speed", INT16), ("ram", INT8)], ids=str)
def test_overlapped_and_streamed(optimize, dtype, tmp_path):
    cases = Cases(9, dtype)
    graph = cases.chain()
    folder = compiled(cases, graph.outputs, tmp_path, lambda kernels: kernels[0], optimize=optimize)
    assert folder.manifest["arena_bytes"] < 2 * max(node.output.nbytes for node in graph.nodes)
    assert_same_on_emulator(folder)


def test_one_macro_builds_the_c_twins_on_the_chip(tmp_path):
    """So the folder runs on a core that has no vector unit."""
    cases = Cases(8, INT8, INT8, is_usual=True)
    folder = compiled(cases, cases.side_by_side(("general", "depthwise")).outputs, tmp_path)
    folder.manifest["target"] = "esp32c3"
    assert_same_on_emulator(folder, flags=("-D__riscv_xespv", "-DO2M_NO_ASSEMBLY"))


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
def test_declared_instructions_are_near_the_emulators(dtype, tmp_path):
    need_emulator("esp32p4")
    cases, declared = Cases(0, dtype, dtype, is_usual=True), {}
    layers = [
        ((1, 1, 1, 256), Window(), 64, 1),
        ((1, 9, 5, 64), Window(), 64, 1),
        ((1, 12, 12, 32), SAME, 16, 1),
        ((1, 12, 12, 3), SAME, 8, 1),
        ((1, 40, 1, 24), Window((5, 1)), 24, 1),
        ((1, 10, 14, 13), SAME, 13, 13),
        ((1, 8, 14, 37), SAME, 37, 37),
        ((1, 40, 1, 16), Window((5, 1)), 16, 16),
    ]

    def choose(offered):
        kernel = min(offered, key=lambda kernel: kernel.work.instructions)
        declared.setdefault(kernel.params["job"].y.shape, kernel.work.instructions)
        return kernel

    outputs = [cases.conv(cases.input(x), *rest, shifts=True) for x, *rest in layers]
    measured = profile(compiled(cases, outputs, tmp_path, choose)).layers
    ratios = [declared[tuple(layer.shape)] / layer.instructions for layer in measured]
    assert len(ratios) == len(layers)
    assert 0.8 < min(ratios) <= max(ratios) < 1.25, np.round(ratios, 2)
