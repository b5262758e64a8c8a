import numpy as np
import pytest

from onnx2mcu.backend.sums import plan_sums
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16


def dense(weights, ratios, bias, dtype=INT8):
    weights = np.array(weights, dtype)[:, None, None, :]
    return Conv(weights, np.array(bias, np.int64), rescale=Rescale.by(ratios, -7), dtype=INT8)


def by_the_form(sums, x):
    total = x.astype(np.int64) @ sums.weights[:, 0, 0].T.astype(np.int64) + sums.bias
    if sums.form == "shift":
        result = total >> sums.shift
    elif sums.form == "high":
        result = ((total * sums.multiplier >> 32) + sums.addend) >> sums.shift
    else:
        result = ((total * sums.multiplier + sums.addend) >> sums.shift) + sums.zero_point
    assert sums.form == "wide" or np.abs(total).max() < 2**31
    return np.clip(result, sums.low, sums.high)


@pytest.mark.parametrize(
    ("form", "conv"),
    [
        ("shift", dense([[3, -5], [127, 1]], [2**-3, 2**-7], [10, -99])),
        ("high", dense([[3, -5], [127, 1]], [0.07, 2**-7], [10, -99])),
        ("high", dense([[3, -5], [1, 1]], [0.07, 1e-12], [10, 2**30])),
        ("product", dense([[1, -1], [127, 1]], [0.7, 0.003], [10, -99])),
        ("wide", dense([[32767, -32768], [9, 1]], [2**-24, 2**-9], [2**20, 5], INT16)),
    ],
)
def test_the_cheapest_form_gives_the_reference(form, conv):
    dtype = conv.weights.dtype
    info = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, (5000, 2), dtype, endpoint=True)
    sums = plan_sums(conv, dtype)
    assert sums.form == form
    np.testing.assert_array_equal(by_the_form(sums, x), conv.run(x[None, :, None])[0][0, :, 0])
