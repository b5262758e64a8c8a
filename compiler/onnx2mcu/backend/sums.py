"""The cheapest machine arithmetic that gives an integer Conv's exact result."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT32, INT64, Array, DType, limits

Form = Literal["shift", "high", "product", "wide"]


@dataclass(frozen=True)
class Sums:
    """With sum = bias + the products, the output before clamping is, by `form`:

    shift:    sum >> shift                                      (32 bits)
    high:     (high_word(sum * multiplier) + addend) >> shift   (32 bits)
    product:  (sum * multiplier + addend) >> shift, + zero_point  (a 32-bit sum, then 64 bits)
    wide:     the same, with a 64-bit sum

    For `high`, addend = (2 * zero_point + 1) << (shift - 1), and shift is 1 to 22.
    The arrays are int64, with an entry for each output channel.
    """

    form: Form
    weights: Array
    """The Conv's, but zero in each channel whose output is the same for every input."""
    bias: Array
    multiplier: Array
    addend: Array
    shift: Array
    zero_point: int
    low: int
    high: int


def _fit_32_bits(*arrays: Array) -> bool:
    least, most = limits(INT32)
    return all(least <= array.min() and array.max() <= most for array in arrays)


def _with_plain_constants(conv: Conv, dtype: DType) -> Conv:
    """A constant channel's extreme bias or scale must not slow the other channels down."""
    rescale = conv.rescale
    assert rescale is not None
    least, most = (
        np.clip(rescale.apply(extreme + conv.bias), *conv.bounds)
        for extreme in conv.sum_range(dtype)
    )
    fixed, shift = least == most, 3  # The least shift that the `high` form can take.
    return replace(
        conv,
        weights=np.where(fixed[:, None, None, None], 0, conv.weights).astype(conv.weights.dtype),
        bias=np.where(fixed, (least - rescale.zero_point) << shift, conv.bias),
        rescale=Rescale(
            np.where(fixed, 1, rescale.multiplier),
            np.where(fixed, shift, rescale.shift),
            rescale.zero_point,
        ),
    )


def plan_sums(conv: Conv, dtype: DType) -> Sums:
    """`dtype` is the input's type. Every bound holds for all inputs, and for all partial sums."""
    conv = _with_plain_constants(conv, dtype)
    assert conv.rescale is not None
    multiplier, shift, zero = conv.rescale.multiplier, conv.rescale.shift, conv.rescale.zero_point
    (least, most), half = conv.sum_range(dtype), np.int64(1) << shift >> 1
    wide = Sums("wide", conv.weights, conv.bias, multiplier, half, shift, zero, *conv.bounds)
    if not _fit_32_bits(least + conv.bias, most + conv.bias):
        return wide
    if conv.rescale.is_shift and shift.max() < 32:
        bias = conv.bias + half + (np.int64(zero) << shift)
        if _fit_32_bits(least + bias, most + bias):
            return replace(wide, form="shift", bias=bias, addend=0 * half)
    spare = 31 - np.frexp(multiplier)[1].astype(INT64)
    rest = shift + spare - 32
    if rest.min() >= 1 and rest.max() <= 22:
        addend = np.int64(2 * zero + 1) << (rest - 1)
        if np.abs(addend).max() < 2**30:
            full = multiplier << spare
            return replace(wide, form="high", multiplier=full, addend=addend, shift=rest)
    return replace(wide, form="product")
