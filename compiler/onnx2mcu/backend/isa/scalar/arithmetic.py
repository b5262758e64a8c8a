"""How a tile sums its products and turns each sum into an output. See arithmetic.j2."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx2mcu.backend.c_syntax import c_number, c_type
from onnx2mcu.backend.sums import Sums, plan_sums
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import FLOAT, INT32, UINT8, Array, DType, limits

Form = Literal["float", "scaled", "shift", "high", "product", "split", "wide"]

_ROUGH_BITS = (16, 12, 8)
_MOST_LONG_TERMS = 60_000
"""The shortfall of a rough sum grows by up to 2^16 for each term, and must fit in 32 bits."""


@dataclass(frozen=True)
class Arithmetic:
    """All that a routine must know of it, so that layers which agree here can share code.

    float:    bias + the products
    scaled:   the products with integer weights, times a scale, plus the bias
    shift, high, product:  a 32-bit sum, as in `Sums`
    split:    a long sum, whose rescale is a shift by at least `rough_bits`, done in 32 bits
    wide:     any other long sum, rescaled in 64 bits
    """

    form: Form
    x: str
    weight: str
    y: str
    low: str
    high: str
    words: int
    """Terms for each channel."""
    rough_bits: int = 0
    run: int = 1
    """Products that a long sum can add up in 32 bits before it takes them in."""

    @property
    def is_float(self) -> bool:
        return self.form in ("float", "scaled")

    @property
    def is_long(self) -> bool:
        return self.form in ("split", "wide")

    @property
    def value(self) -> str:
        """The C type of factors and terms in registers."""
        return "float" if self.is_float else "int32_t"


@dataclass(frozen=True)
class Numbers:
    """A layer's arithmetic and its arrays, which all have the output channel as first axis."""

    arithmetic: Arithmetic
    weights: Array
    terms: Array
    shifts: Array | None = None
    zero_point: int = 0

    def constants(self, channels: Array) -> dict[str, Array]:
        """The terms and shifts of these channels, in this order."""
        arrays = {"terms": self.terms, "shifts": self.shifts}
        return {key: array[channels].ravel() for key, array in arrays.items() if array is not None}


def numbers_of(conv: Conv, dtype: DType) -> Numbers | None:
    """`dtype` is the input's type. None if the sums are too long for 32-bit registers."""
    if conv.rescale is None:
        return _float_numbers(conv)
    sums = plan_sums(conv, dtype)
    form: Form = sums.form
    shifts, rough_bits, run = sums.shift, 0, 1
    terms = [sums.bias] if form == "shift" else [sums.bias, sums.multiplier]
    if form == "wide":
        if conv.weights[0].size > _MOST_LONG_TERMS:
            return None
        run = 2 if sums.weights.min() > -(2**15) else 1
        if split := _split(conv, sums, dtype):
            form, (rough_bits, terms, shifts) = "split", split
        else:
            rough_bits, terms = _ROUGH_BITS[0], [sums.bias, sums.bias >> 32, sums.multiplier]
    types = (c_type(dtype), c_type(conv.weights.dtype), c_type(conv.dtype))
    bounds = (c_number(sums.low, INT32), c_number(sums.high, INT32))
    return Numbers(
        Arithmetic(form, *types, *bounds, len(terms), rough_bits, run),
        sums.weights,
        np.stack(terms, axis=1).astype(INT32),
        shifts.astype(UINT8),
        sums.zero_point,
    )


def _float_numbers(conv: Conv) -> Numbers:
    form: Form = "float" if conv.weight_scale is None else "scaled"
    terms = [conv.bias] if conv.weight_scale is None else [conv.bias, conv.weight_scale]
    types = ("float", c_type(conv.weights.dtype), "float")
    arithmetic = Arithmetic(form, *types, c_number(conv.low), c_number(conv.high), len(terms))
    return Numbers(arithmetic, conv.weights, np.stack(terms, axis=1).astype(FLOAT))


def _split(conv: Conv, sums: Sums, dtype: DType) -> tuple[int, list[Array], Array] | None:
    """The rough bits, the starts of the low and the rough sum, and the shifts that remain."""
    if np.any(sums.multiplier != 1) or sums.shift.max() >= 40:
        return None
    live = sums.weights.any(axis=(1, 2, 3))
    for bits in _ROUGH_BITS:
        # A constant channel can take any shift, with its bias scaled to match.
        raised = np.where(live, 0, np.maximum(bits - sums.shift, 0))
        start = (sums.bias + sums.addend + (np.int64(sums.zero_point) << sums.shift)) << raised
        rest = sums.shift + raised - bits
        extremes = (np.array(conv.sum_range(dtype)) * live + start) >> bits
        fits = np.abs(extremes).max() + _MOST_LONG_TERMS < limits(INT32)[1]
        if fits and rest.min() >= 0:
            return bits, [start, start >> bits], rest
    return None
