"""The ESP32-S3's convolutions give the reference's bits: as C on the host, and emulated.

The emulator fails a run in which an accumulator saturates.
"""

import itertools

import numpy as np
import pytest

from kernels.conv_cases import SAME, Cases
from kernels.forcing import forced
from onnx2mcu.backend.isa.esp32s3.lane_numbers import lane_numbers
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import INT8, INT16, INT64
from onnx2mcu.schedule import Offers
from onnx2mcu.targets import Placement, target_named
from onnx2mcu.verify import profile
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator, need_emulator


def compiled(cases, graph, path, choose=None, **options):
    with forced("esp32s3", choose=choose):
        return compile_graph(graph, path, cases.samples()[:3], target="esp32s3", **options)


def check(folder):
    assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))
    assert_same_on_emulator(folder)


def kernels(folder):
    return [layer["kernel"].removeprefix("esp32s3/") for layer in folder.manifest["layers"]]


def quickest(offered):
    return min(offered, key=lambda kernel: kernel.work.instructions)


def in_lanes(offered):
    return [kernel for kernel in offered if "lanes" in kernel.label][-1]


def byte_conv(weights, rescale, bias=0):
    weights = np.asarray(weights, INT8)[:, None, None, :]
    return Conv(weights, np.zeros(len(weights), INT64) + bias, rescale=rescale, dtype=INT8)


@pytest.mark.parametrize("seed", range(3))
def test_random_layers(seed, tmp_path):
    cases = Cases(seed, *[(), (INT8, INT8), (INT16,)][seed % 3])
    folder = compiled(cases, cases.side_by_side(), tmp_path)
    assert sum("/" not in kernel for kernel in kernels(folder)) >= 5
    check(folder)


def test_dense_layers_of_every_length_and_form(tmp_path):
    cases = Cases(0, weight_type=INT8, is_usual=True)
    choices = itertools.product((9, 48, 96, 107, 128, 240, 256), (True, False))
    layers = [(INT8, *choice) for choice in choices] + [(INT16, 7, True), (INT16, 100, False)]
    outputs = [
        cases.conv(cases.input((1, 1, 1, depth), dtype), Window(), 5 + shifts, shifts=shifts)
        for dtype, depth, shifts in layers
    ]
    folder = compiled(cases, cases.builder.graph(*outputs), tmp_path, lambda offered: offered[-1])
    assert set(kernels(folder)) == {"dense"}
    check(folder)


def test_multipliers_round_every_sum_as_the_reference_does(tmp_path):
    """Two inputs make every sum within 16,000 of the bias, which lies all over the range."""
    cases = Cases(0, INT8)
    x, outputs = cases.input((1, 256, 128, 2)), []
    for least, most in (6, 8.9), (1, 9), (2, 14):
        ratio = 2 ** -cases.rng.uniform(least, most, 8)
        bias = (cases.rng.uniform(-20, 270, 8) / ratio).astype(INT64)
        outputs.append(
            cases.builder.add(byte_conv([[127, 1]] * 8, Rescale.by(ratio, -128), bias), x)
        )
    pairs = np.stack(np.meshgrid(range(-64, 64), range(-128, 128))[::-1], -1)
    with forced("esp32s3", choose=in_lanes):
        graph = cases.builder.graph(*outputs)
        folder = compile_graph(graph, tmp_path, [[pairs[None].astype(INT8)]], target="esp32s3")
    check(folder)


@pytest.mark.parametrize(("bias", "lanes"), [(127, 16), (128, 8)])
def test_narrow_lanes_are_used_up_to_their_last_sum(bias, lanes, tmp_path):
    """The greatest sum, with the half that rounds it, is 2^19 - 1 or one more."""
    weights = [[-128] * 31 + [-95]] * 16
    conv = byte_conv(weights, Rescale.by(np.full(16, 2.0**-13)), bias)
    assert [numbers.lanes for numbers in lane_numbers(conv, INT8)] == [lanes]
    cases = Cases(0, INT8)
    graph = cases.builder.graph(cases.builder.add(conv, cases.input((1, 2, 1, 32))))
    assert_same_on_emulator(compiled(cases, graph, tmp_path, in_lanes))


@pytest.mark.parametrize(("optimize", "dtype"), [("speed", INT16), ("ram", INT8)], ids=str)
def test_overlapped_and_streamed(optimize, dtype, tmp_path):
    cases = Cases(9, dtype)
    graph = cases.chain()
    folder = compiled(cases, graph, tmp_path, lambda offered: offered[0], optimize=optimize)
    assert folder.manifest["arena_bytes"] < 2 * max(node.output.nbytes for node in graph.nodes)
    assert_same_on_emulator(folder)


def test_one_macro_builds_the_c_twins_on_the_chip(tmp_path):
    """So the folder runs on a core that has no vector unit."""
    cases = Cases(8, INT8, INT8, is_usual=True)
    folder = compiled(cases, cases.side_by_side(("general", "depthwise")), tmp_path)
    folder.manifest["target"] = "esp32"
    assert_same_on_emulator(folder, flags=("-DO2M_NO_ASSEMBLY",))


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
def test_declared_instructions_are_near_the_emulators(dtype, tmp_path):
    need_emulator("esp32s3")
    cases, declared = Cases(0, dtype, dtype, is_usual=True), {}
    layers = [
        ((1, 1, 1, 256), Window(), 64, 1),
        ((1, 9, 5, 64), Window(), 64, 1),
        ((1, 12, 12, 16), SAME, 16, 1),
        ((1, 12, 12, 3), SAME, 8, 1),
        ((1, 40, 1, 24), Window((5, 1)), 24, 1),
        ((1, 12, 14, 16), SAME, 16, 16),
        ((1, 10, 14, 13), SAME, 13, 13),
        ((1, 8, 14, 37), SAME, 37, 37),
        ((1, 40, 1, 16), Window((5, 1)), 16, 16),
    ]

    def choose(offered):
        kernel = quickest(offered)
        declared.setdefault(kernel.params["job"].y.shape, kernel.work.instructions)
        return kernel

    outputs = [cases.conv(cases.input(x), *rest, shifts=True) for x, *rest in layers]
    measured = profile(compiled(cases, cases.builder.graph(*outputs), tmp_path, choose)).layers
    ratios = [declared[tuple(layer.shape)] / layer.instructions for layer in measured]
    assert len(ratios) == len(layers)
    assert 0.8 < min(ratios) <= max(ratios) < 1.25, np.round(ratios, 2)


def test_a_layer_that_repeats_pays_for_its_records_once():
    """Alone, a shallow dense layer waits longer for vectors of weights than they save."""
    cases = Cases(0, INT8, INT8, is_usual=True)
    y = cases.conv(cases.input((1, 1, 1, 2)), Window(), 128, dtype=INT16, shifts=False)
    offers = Offers(target_named("esp32s3"), Placement())
    once, often = (each.alone(y.producer)[0][0].kernel for each in (offers, offers.repeated(100)))
    assert not once.label.startswith("esp32s3/") and often.label.startswith("esp32s3/")
