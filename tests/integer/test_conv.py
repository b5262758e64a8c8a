from dataclasses import replace

import numpy as np
import pytest

from integer.lowered import DTYPES, STYLES, format_for
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Quant, limits
from onnx2mcu.lowering import Format, integer_conv

PADDED = Window((3, 3), before=(1, 2), after=(1, 0))


def run(conv, held, stored, output):
    """The graph, and its error in steps. `conv` has integer weights, for the stored values."""
    builder = Builder()
    x = builder.input(stored.shape, held.dtype, held.quant)
    y = integer_conv(builder, conv, x, conv.weights, conv.weight_scale, output)
    assert Format.of(y).same_as(output)
    (got,) = run_graph(builder.graph(y), [stored])
    want = real_result(conv, held, stored) / output.quant.scale + output.quant.zero_point
    return builder.graph(y), np.abs(got - np.clip(want, *limits(output.dtype))).max()


def real_result(conv, held, stored):
    sums = conv.products(stored - held.quant.zero_point, conv.weights.astype(np.float64))
    return np.clip(sums * conv.weight_scale + conv.bias, conv.low, conv.high)


def layer(dtype, window=PADDED, groups=1, **changes):
    random = np.random.default_rng(0)
    weights = random.integers(-127, 128, (4, *window.size, 4 // groups)).astype(INT8)
    scale = np.array([1, 2, 0.5, 0.25]) / 2.0 ** (8 * dtype.itemsize + 6)
    bias = (random.integers(-999, 999, 4) * scale).astype(FLOAT)
    return replace(Conv(weights, bias, window, groups, weight_scale=scale), **changes)


def sample(dtype, style):
    real = np.random.default_rng(1).normal(0.5, 1, (1, 6, 5, 4)).astype(FLOAT)
    held = format_for(real, dtype, style)
    return held, held.quant.quantize(real, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("outer", STYLES)
@pytest.mark.parametrize("inner", STYLES)
@pytest.mark.parametrize(("groups", "low"), [(1, -np.inf), (2, 0.0), (4, -0.3)])
def test_zero_points_padding_and_clamps(groups, low, inner, outer, dtype):
    conv, (held, stored) = layer(dtype, groups=groups, low=low), sample(dtype, inner)
    output = format_for(real_result(conv, held, stored), dtype, outer)
    assert run(conv, held, stored, output)[1] <= 0.57


def test_exponents_give_one_layer_with_a_plain_shift():
    graph, _ = run(layer(INT8), *sample(INT8, "free"), Format(INT8, Quant.of(2.0**-4, -128)))
    (node,) = graph.nodes
    assert node.op.rescale.is_shift


def test_zero_points_for_each_channel_fold_into_an_unpadded_layer():
    output = Format(INT8, Quant.of([0.02, 0.03, 0.01, 0.05], [3, -20, 50, 0], 3))
    graph, error = run(layer(INT8, Window()), *sample(INT8, "channels"), output)
    assert len(graph.nodes) == 1 and error <= 0.51


@pytest.mark.parametrize("ratio", [1, 4, 37.5, 1e12])
def test_a_ratio_above_one(ratio):
    conv = layer(INT8, Window(), weight_scale=np.full(4, float(ratio)), bias=np.zeros(4, FLOAT))
    held = Format(INT8, Quant.of(1))
    stored = np.random.default_rng(2).integers(-1, 2, (1, 9, 1, 4)).astype(INT8)
    assert run(conv, held, stored, Format(INT16, Quant.of(1)))[1] <= 0.5


def test_dead_channels_with_huge_biases_become_constants_in_32_bits():
    conv = layer(INT8, weight_scale=np.array([1e-30, 1e-12, 1.0, 1e-4]))
    conv.weights[2] = 0
    conv = replace(conv, bias=np.array([1.27, 0.005, -0.333, 1e9], FLOAT))
    graph, error = run(conv, *sample(INT8, "free"), Format(INT8, Quant.of(0.01, -5)))
    (node,) = graph.nodes
    assert error <= 0.501
    assert not node.op.weights.any() and np.abs(node.op.bias).max() < 2**23


def test_a_long_int16_sum_does_not_overflow():
    weights = np.full((1, 1, 1, 5000), 32767, INT16)
    conv = Conv(weights, np.zeros(1, FLOAT), weight_scale=np.array([1e-12]))
    held, stored = Format(INT16, Quant.of(1, -32768)), np.full((1, 1, 1, 5000), 32767, INT16)
    assert run(conv, held, stored, Format(INT16, Quant.of(4e-4)))[1] <= 0.6
