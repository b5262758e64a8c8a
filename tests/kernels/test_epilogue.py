"""A method of rescaling is admitted only where it gives the reference's bits."""

import numpy as np
import pytest

from kernels.conv_cases import Cases
from onnx2mcu.backend.conv.epilogue import ALWAYS_EXACT, FULL, HIGH, SHIFT, Method, plan_epilogue
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16, INT64


def outputs_by(epilogue, products):
    """The forms as their docstring states them, in Python's integers."""
    gain, bias, multiplier, shift = (
        array.astype(object)
        for array in (epilogue.gain, epilogue.bias, epilogue.multiplier, epilogue.shift)
    )
    sums, zero = bias + (products.astype(object) << gain), epilogue.zero_point
    assert np.all(np.abs(sums) <= 1 << epilogue.method.bits - 1)
    scaled = sums * multiplier >> (0 if epilogue.form == "full" else 32)
    rounded = (scaled + (1 << shift >> 1) >> shift) + zero
    unclamped = sums >> shift if epilogue.form == "shift" else rounded
    return np.clip(unclamped, epilogue.low, epilogue.high)


@pytest.mark.parametrize(
    "method",
    [
        SHIFT,
        HIGH,
        FULL,
        ALWAYS_EXACT,
        Method("shift", 40, gains=range(8, 9)),
        Method("high", 40, range(1, 32), range(8, 9)),
        Method("rounded", 32, range(2, 33), range(9)),
        Method("shift", 48, range(16, 40)),
    ],
    ids=lambda method: f"{method.form}{method.bits}",
)
def test_each_method_that_is_admitted_is_exact(method):
    admitted = 0
    for seed in range(80):
        cases = Cases(seed)
        (node,) = cases.builder.graph(cases.layer("dense")).nodes
        conv, dtype = node.op, node.inputs[0].dtype
        if epilogue := plan_epilogue(conv, dtype, [method]):
            least, most = conv.sum_range(dtype)
            middle = cases.rng.integers(least // 8, most // 8, (20, len(least)), endpoint=True)
            products = np.vstack([least, most, middle])
            wanted = np.clip(conv.rescale.apply(products + conv.bias), *conv.bounds)
            weighted = epilogue.weights.any(axis=(1, 2, 3))
            np.testing.assert_array_equal(outputs_by(epilogue, products * weighted), wanted)
            admitted += 1
    assert admitted >= 3


def test_a_constant_channel_does_not_slow_the_others():
    rescale = Rescale(np.array([1, 2**31 - 1]), np.array([7, 3]))
    bias = np.array([0, 2**30], INT64)
    conv = Conv(np.full((2, 1, 1, 4), 100, INT8), bias, rescale=rescale, dtype=INT8)
    epilogue = plan_epilogue(conv, INT8, [SHIFT])
    assert not epilogue.weights[1].any() and epilogue.bias[1] >> epilogue.shift[1] == 127


def dense(weights, ratios, bias, dtype=INT8):
    weights = np.array(weights, dtype)[:, None, None, :]
    return Conv(weights, np.array(bias, INT64), rescale=Rescale.by(ratios, -7), dtype=INT8)


@pytest.mark.parametrize(
    ("method", "conv"),
    [
        (SHIFT, dense([[3, -5], [127, 1]], [2**-3, 2**-7], [10, -99])),
        (HIGH, dense([[3, -5], [127, 1]], [0.07, 2**-7], [10, -99])),
        (HIGH, dense([[3, -5], [1, 1]], [0.07, 1e-12], [10, 2**30])),
        (FULL, dense([[1, -1], [127, 1]], [0.7, 0.003], [10, -99])),
        (ALWAYS_EXACT, dense([[32767, -32768], [9, 1]], [2**-24, 2**-9], [2**20, 5], INT16)),
    ],
)
def test_the_first_exact_method_is_taken(method, conv):
    dtype = conv.weights.dtype
    x = Cases(0).values((5000, 2), dtype, "even")
    epilogue = plan_epilogue(conv, dtype, (SHIFT, HIGH, FULL, ALWAYS_EXACT))
    assert epilogue.method == method
    got = outputs_by(epilogue, x.astype(INT64) @ epilogue.weights[:, 0, 0].T)
    np.testing.assert_array_equal(got, conv.run(x[None, :, None])[0][0, :, 0])
