"""How an integer Conv's sums become its outputs, in the cheapest arithmetic that is exact.

A family lists the methods that its instructions offer, best first. The bounds that admit one come
from the actual weights, and hold for all inputs and all partial sums.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT64, Array, DType

Form = Literal["shift", "high", "rounded", "full"]
"""With sum = bias + (the products << gain), the output before clamping is:

shift:    sum >> shift
high:     ((sum * multiplier >> 32) + ((2 * zero_point + 1) << (shift - 1))) >> shift
rounded:  (sum * multiplier >> 32) / 2^shift, rounded half up, + zero_point
full:     sum * multiplier / 2^shift, rounded half up, + zero_point

Beyond the sum and its product with the multiplier, only `full` needs more than 32 bits.
"""


@dataclass(frozen=True)
class Method:
    """One way in which a routine can sum and rescale."""

    form: Form
    bits: int = 32
    """Of the accumulator."""
    shifts: range = range(32)
    """Those that its instructions take. `high` and `rounded` shift by at least 1."""
    gains: range = range(1)
    """The bits by which it can scale a channel's products. The least that serves is taken."""
    margin: int = 0
    """How far a sum must stay from the ends of the accumulator."""


SHIFT = Method("shift")
HIGH = Method("high", shifts=range(1, 32))
FULL = Method("full", shifts=range(64))
ALWAYS_EXACT = Method("full", bits=64, shifts=range(64))


@dataclass(frozen=True, eq=False)
class Epilogue:
    """A layer's numbers for one method. But for `weights`, arrays are int64 [output channels]."""

    method: Method
    weights: Array
    """The Conv's, without gain, and zero in each channel whose output is the same for any input."""
    gain: Array
    bias: Array
    multiplier: Array
    shift: Array
    zero_point: int
    low: int
    high: int

    @property
    def form(self) -> Form:
        return self.method.form

    @property
    def is_long(self) -> bool:
        """Its sums take more than a word."""
        return self.method.bits > 32


@dataclass(frozen=True)
class _Sums:
    """A Conv's own numbers, in arrays of Python's integers, which keep the proofs exact."""

    weights: Array
    extremes: Array
    """[2, channels]: the least and the greatest sum of products."""
    bias: Array
    multiplier: Array
    shift: Array
    zero_point: int
    bounds: tuple[int, int]
    is_constant: Array
    constant: Array
    """The output, where `is_constant`. Such a channel's extreme numbers must not slow the rest."""

    @staticmethod
    def of(conv: Conv, dtype: DType) -> "_Sums":
        rescale, extremes = conv.rescale, np.array(conv.sum_range(dtype))
        assert rescale is not None
        least, most = (np.clip(rescale.apply(end + conv.bias), *conv.bounds) for end in extremes)
        varies = least != most
        return _Sums(
            conv.weights * varies[:, None, None, None],
            (extremes * varies).astype(object),
            conv.bias.astype(object),
            rescale.multiplier.astype(object),
            rescale.shift.astype(object),
            int(rescale.zero_point),
            conv.bounds,
            ~varies,
            least.astype(object),
        )

    def unless_constant(self, varying: Array, constant: Array | int) -> Array:
        return np.where(self.is_constant, np.asarray(constant, object), varying)


@dataclass(frozen=True)
class _Terms:
    gain: Array
    bias: Array
    multiplier: Array
    shift: Array

    def extremes(self, sums: _Sums) -> Array:
        return np.asarray((sums.extremes << self.gain) + self.bias)


def _fits(bits: int, values: Array | int, margin: int = 0) -> bool:
    limit, array = (1 << bits - 1) - margin, np.asarray(values, object)
    return bool(-limit <= array.min() and array.max() < limit)


def _shifting(sums: _Sums, method: Method) -> _Terms | None:
    if np.any(sums.unless_constant(sums.multiplier, 1) != 1):
        return None
    gain, least = np.full(len(sums.bias), method.gains[0], object), method.shifts[0]
    shift = sums.unless_constant(sums.shift + gain, least)
    bias = (sums.bias << gain) + (1 << shift >> 1) + (sums.zero_point << shift)
    bias = sums.unless_constant(bias, sums.constant << least)
    terms = _Terms(gain, bias, np.ones_like(gain), np.minimum(shift, method.bits - 1))
    return terms if _fits(32, terms.extremes(sums) >> shift) else None


def _multiplying(sums: _Sums, method: Method) -> _Terms | None:
    """The multiplier moves up, and then the gain, until the method's least shift is left."""
    least, zero = method.shifts[0], sums.zero_point
    spare = np.array([31 - multiplier.bit_length() for multiplier in sums.multiplier], object)
    lacking = 32 + least - sums.shift
    gain = np.clip(lacking - spare, method.gains[0], method.gains[-1])
    lift = np.minimum(np.maximum(lacking - gain, 0), spare)
    shift = sums.unless_constant(sums.shift + gain + lift - 32, least)
    if shift.min() < least:
        return None
    terms = _Terms(
        gain,
        sums.unless_constant(sums.bias << gain, sums.constant - zero << least + 2),
        sums.unless_constant(sums.multiplier << lift, 1 << 30),
        np.minimum(shift, 32),  # From there on, a word of 31 bits rounds to zero.
    )
    addend = (2 * zero + 1) << shift - 1 if method.form == "high" else zero
    words = terms.extremes(sums) * terms.multiplier >> 32
    return terms if _fits(31, words) and _fits(31, addend) else None


def _in_full(sums: _Sums, method: Method) -> _Terms | None:
    return _Terms(
        np.zeros_like(sums.bias),
        sums.unless_constant(sums.bias, sums.constant - sums.zero_point),
        sums.unless_constant(sums.multiplier, 1),
        sums.unless_constant(sums.shift, 0),
    )


_TERMS = {"shift": _shifting, "high": _multiplying, "rounded": _multiplying, "full": _in_full}


def _epilogue(sums: _Sums, method: Method) -> Epilogue | None:
    terms = _TERMS[method.form](sums, method)
    if terms is None or not all(shift in method.shifts for shift in terms.shift):
        return None
    if not _fits(method.bits, terms.extremes(sums), method.margin):
        return None
    arrays = (terms.gain, terms.bias, terms.multiplier, terms.shift)
    gain, bias, multiplier, shift = (array.astype(INT64) for array in arrays)
    low, high = sums.bounds
    return Epilogue(method, sums.weights, gain, bias, multiplier, shift, sums.zero_point, low, high)


_Planned = dict[tuple[DType, tuple[Method, ...]], Epilogue | None]
_planned: WeakKeyDictionary[Conv, _Planned] = WeakKeyDictionary()
"""The memory planner asks about a layer many times."""


def plan_epilogue(conv: Conv, dtype: DType, methods: Iterable[Method]) -> Epilogue | None:
    """By the first of the methods that is exact for every input of `dtype`, if any is."""
    known, methods = _planned.setdefault(conv, {}), tuple(methods)
    if (dtype, methods) not in known:
        sums = _Sums.of(conv, dtype)
        exact = filter(None, (_epilogue(sums, method) for method in methods))
        known[dtype, methods] = next(exact, None)
    return known[dtype, methods]
