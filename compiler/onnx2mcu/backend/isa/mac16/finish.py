"""How the 40-bit accumulator becomes an output, and the records that hold a channel's numbers."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.backend.sums import plan_sums
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT32, INT64, Array, DType, limits

WORD = 4
_CONSTANT_SHIFT = 3
"""The least shift that suits every form."""


@dataclass(frozen=True)
class Form:
    """With acc = bias + the products, the output is clamped from one of:

    acc >> shift
    ((acc * multiplier >> 32) + ((2 * zero_point + 1) << (shift - 1))) >> shift
    """

    multiplies: bool
    long: bool
    """The accumulator needs its 40 bits. Otherwise its low word is enough."""
    low: int
    high: int
    dtype: DType

    @property
    def head(self) -> int:
        """The bytes before a record's weights: shift, bias, multiplier, and the bias's top."""
        return WORD * (2 + self.multiplies + self.long)

    @property
    def clamp_bits(self) -> int | None:
        """The operand of CLAMPS, where that one instruction gives both bounds."""
        bits = self.high.bit_length()
        fits = 7 <= bits <= 22 and (self.low, self.high) == (-(1 << bits), (1 << bits) - 1)
        return bits if fits else None

    @property
    def holds_bounds(self) -> bool:
        return self.clamp_bits is None and (self.low, self.high) != limits(INT32)

    @property
    def registers(self) -> tuple[str, ...]:
        """What a routine holds while it works on one channel."""
        return (
            ("bias",)
            + ("top",) * self.long
            + ("multiplier", "addend") * self.multiplies
            + ("low", "high") * self.holds_bounds
        )


@dataclass(frozen=True)
class Finish:
    form: Form
    scaled: bool
    """The accumulator holds 256 times the sum, as one factor has its byte in the high half."""
    weights: Array
    """Never scaled, and zero in each channel whose output is constant."""
    bias: Array
    multiplier: Array
    shift: Array
    zero_point: int

    def records(self, weights: Array, correction: ArrayLike = 0) -> Array:
        """[channels, bytes]: the head, then a row of `weights`.

        The accumulator wraps, so a bias with its `correction` need not fit it.
        """
        bias = self.bias + np.asarray(correction)
        words = [self.shift, bias]
        if self.form.multiplies:
            words = [self.shift + ((2 * self.zero_point + 1) << 8), bias, self.multiplier]
        if self.form.long:
            words.append((bias >> 32).astype(INT8))
        head = np.stack(words, axis=1).astype(INT32)
        return np.hstack([head.view(INT8), np.ascontiguousarray(weights).view(INT8)])


def _fit(bits: int, *arrays: Array) -> bool:
    return all(-(1 << bits - 1) <= min(array) and max(array) < 1 << bits - 1 for array in arrays)


def _simplified(conv: Conv, dtype: DType) -> Conv:
    """The same results, from small numbers in each channel whose output is constant."""
    assert conv.rescale is not None
    rescale, weights = conv.rescale, plan_sums(conv, dtype).weights
    fixed = ~weights.any(axis=(1, 2, 3))
    value = np.clip(rescale.apply(conv.bias), *conv.bounds)
    return replace(
        conv,
        weights=weights,
        bias=np.where(fixed, (value - rescale.zero_point) << _CONSTANT_SHIFT, conv.bias),
        rescale=Rescale(
            np.where(fixed, 1, rescale.multiplier),
            np.where(fixed, _CONSTANT_SHIFT, rescale.shift),
            rescale.zero_point,
        ),
    )


def _finish(conv: Conv, dtype: DType, scaled: bool, multiplies: bool) -> Finish | None:
    """One form, if no input can overflow it. Python's integers keep the proof exact."""
    assert conv.rescale is not None
    scale, zero = 8 * scaled, conv.rescale.zero_point
    least, most = (extreme.astype(object) << scale for extreme in conv.sum_range(dtype))
    bias = conv.bias.astype(object) << scale
    multiplier = conv.rescale.multiplier.astype(object)
    shift = conv.rescale.shift.astype(object) + scale
    if multiplies:
        lift = np.maximum(33 - shift, 0)
        multiplier, shift = multiplier << lift, shift + lift - 32
        words = [(extreme + bias) * multiplier >> 32 for extreme in (least, most)]
        exact = _fit(32, multiplier) and _fit(23, np.array([zero]))
        exact = exact and _fit(31, *words, (2 * zero + 1) << shift - 1)
    else:
        bias = bias + (1 << shift >> 1) + (zero << shift)
        exact = conv.rescale.is_shift and _fit(32, least + bias >> shift, most + bias >> shift)
    if not (exact and max(shift) < 32 and _fit(40, least + bias, most + bias)):
        return None
    form = Form(multiplies, not _fit(32, least + bias, most + bias), *conv.bounds, conv.dtype)
    bias, multiplier, shift = (array.astype(INT64) for array in (bias, multiplier, shift))
    return Finish(form, scaled, conv.weights, bias, multiplier, shift, zero)


def plan_finish(conv: Conv, dtype: DType, scaled: bool) -> Finish | None:
    """The cheapest exact form for inputs of `dtype`, or None if there is none."""
    conv = _simplified(conv, dtype)
    return _finish(conv, dtype, scaled, False) or _finish(conv, dtype, scaled, True)
