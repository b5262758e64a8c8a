"""The portable kernels against the numpy reference."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from kernels.conv_cases import Cases
from kernels.forcing import forced
from onnx2mcu.backend.isa.scalar.arithmetic import numbers_of
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, INT64
from support.c import assert_c_matches, assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator


def checked(graph, samples, path, choose=None, **options):
    with forced("scalar", choose=choose):
        folder = compile_graph(graph, path, samples, **options)
    assert all(layer["kernel"].startswith("scalar/") for layer in folder.manifest["layers"])
    outputs = run_folder(folder, samples)
    assert_same(outputs, reference(graph, samples))
    return folder, outputs


@pytest.mark.parametrize(
    ("seed", "x_type", "weight_type", "target"),
    [
        (0, INT8, INT8, "portable"),
        (1, INT16, INT8, "esp32s2"),
        (2, INT16, INT16, "portable"),
        (3, FLOAT, FLOAT, "portable"),
        (4, FLOAT, INT8, "esp32s2"),
    ],
)
def test_every_kind_of_convolution(seed, x_type, weight_type, target, tmp_path):
    cases = Cases(seed, x_type, weight_type)
    checked(cases.side_by_side(), cases.samples(), tmp_path, target=target)


@pytest.mark.parametrize("dtype", [INT8, INT16, FLOAT])
def test_pools(dtype, tmp_path):
    cases = Cases(5, dtype, dtype)
    checked(cases.pools(), cases.samples(), tmp_path)


@pytest.mark.parametrize("dtype", [INT8, FLOAT])
def test_streaming_keeps_the_bits(dtype, tmp_path):
    cases = Cases(6, dtype, dtype)
    graph, samples = cases.chain(), cases.samples()
    whole, expected = checked(graph, samples, tmp_path / "speed")
    streamed, outputs = checked(graph, samples, tmp_path / "ram", optimize="ram")
    assert streamed.manifest["arena_bytes"] < whole.manifest["arena_bytes"]
    np.testing.assert_array_equal(outputs, expected)


@pytest.mark.parametrize(("x_type", "target"), [(INT16, "portable"), (INT8, "esp32s2")])
def test_on_the_emulator(x_type, target, tmp_path):
    cases = Cases(7, x_type, x_type)
    with forced("scalar"):
        folder = compile_graph(cases.side_by_side(), tmp_path, cases.samples(), target=target)
    assert_same_on_emulator(folder)


def test_windows_of_one_tap_with_groups(tmp_path):
    cases = Cases(8, INT8, INT8)
    signal = cases.builder.input((1, 7, 1, 6), INT8)
    windows = (ops.Window(), ops.Window(strides=(2, 1), before=(1, 0)))
    outputs = [cases.conv(signal, window, 6, groups) for window in windows for groups in (2, 6)]
    checked(cases.builder.graph(*outputs), cases.samples(), tmp_path)


def long_dense(weight, shift, multiplier=1):
    """Sums of 301 equal products, beside a channel that is constant."""
    weights = np.zeros((3, 1, 1, 301), INT16)
    weights[0], weights[1] = weight, -(weight + 1)
    rescale = Rescale(np.full(3, multiplier), np.full(3, shift), -3)
    return ops.Conv(
        weights, np.array([-(2**33), 12345, 2**20], INT64), rescale=rescale, dtype=INT32
    )


def test_long_sums_at_their_extremes():
    layers = [
        ("shift", 2, long_dense(32766, 24)),
        ("shift", 2, long_dense(32766, 13)),
        ("shift", 1, long_dense(-32768, 9)),
        ("full", 2, long_dense(32766, 7)),
        ("full", 1, long_dense(-32768, 30, multiplier=1_000_003)),
    ]
    builder = Builder()
    x = builder.input((1, 3, 1, 301), INT16)
    for form, run, conv in layers:
        arithmetic = numbers_of(conv, INT16).arithmetic
        assert (arithmetic.form, arithmetic.run, arithmetic.is_long) == (form, run, True)
    graph = builder.graph(*(builder.add(conv, x) for _, _, conv in layers))
    rows = np.array([-32768, 32767, -1], INT16).reshape(1, 3, 1, 1)
    with forced("scalar"):
        assert_c_matches(graph, [[np.broadcast_to(rows, x.shape)]])


def test_infinity_spreads_no_further_than_its_windows():
    builder = Builder()
    x = builder.input((1, 5, 6, 2), FLOAT)
    window = ops.Window((3, 3), before=(1, 1), after=(1, 1))
    full = ops.Conv(np.ones((2, 3, 3, 2), FLOAT), np.zeros(2, FLOAT), window)
    depthwise = replace(full, weights=full.weights[..., :1], groups=2)
    layers = (full, depthwise, ops.MaxPool(window))
    sample = np.ones(x.shape, FLOAT)
    sample[0, 0, 0, 0], sample[0, 4, 5, 1] = np.inf, np.nan
    with forced("scalar"):
        assert_c_matches(builder.graph(*(builder.add(op, x) for op in layers)), [[sample]])


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("x_type", [INT8, INT16], ids=str)
def test_wide_depthwise_layers_need_no_row_of_padding(x_type, optimize, tmp_path):
    cases = Cases(9, x_type, INT8, is_usual=True)
    x = cases.builder.input((1, 13, 60, 72), x_type)
    for window in (
        ops.Window((3, 3), before=(1, 1), after=(1, 1)),
        ops.Window((5, 3), (2, 1), before=(4, 2), after=(3, 0)),
        ops.Window((5, 5), (3, 2), before=(0, 2), after=(4, 2)),
    ):
        x = cases.conv(x, window, 72, 72)
    leanest = partial(min, key=lambda kernel: kernel.needs.scratch)
    graph = cases.builder.graph(x)
    folder, _ = checked(graph, cases.samples(), tmp_path, leanest, optimize=optimize)
    assert {layer["kernel"] for layer in folder.manifest["layers"]} == {"scalar/depthwise"}
    assert all(buffer["kind"] != "scratch" for buffer in folder.manifest["buffers"])
    assert_same_on_emulator(folder)
