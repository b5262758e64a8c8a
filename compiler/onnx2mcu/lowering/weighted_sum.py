"""Real values as weighted sums of integers, which are rounded once, when they are needed."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import INT64, Array, Shape, limits
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.ranged import Ranged, emit

_NOISE = 1e-6
"""Less than this part of a step is the rounding of float64, not a property of the scales."""
_LONGEST_SHIFT = 60
_KEPT_FRACTION_BITS = 8


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """offset + sum(weight * integer). Weights and offset broadcast against the tensor."""

    terms: dict[Ranged, Array]
    offset: Array

    @staticmethod
    def constant(value: ArrayLike) -> "WeightedSum":
        return WeightedSum({}, np.asarray(value, np.float64))

    @staticmethod
    def scaled(integer: Ranged, scale: ArrayLike, zero: ArrayLike = 0) -> "WeightedSum":
        weight = np.asarray(scale, np.float64)
        return WeightedSum({integer: weight}, np.asarray(-weight * np.asarray(zero)))

    @staticmethod
    def of(x: Tensor) -> "WeightedSum":
        """What a quantized tensor stands for."""
        held = Format.of(x)
        return WeightedSum.scaled(Ranged.of(x), held.scales(x.rank), held.zeros(x.rank))

    def __add__(self, other: "WeightedSum") -> "WeightedSum":
        terms = dict(self.terms)
        for integer, weight in other.terms.items():
            terms[integer] = terms.get(integer, 0) + weight
        return WeightedSum(terms, self.offset + other.offset)

    def __sub__(self, other: "WeightedSum") -> "WeightedSum":
        return self + other.times(-1)

    def times(self, factor: ArrayLike) -> "WeightedSum":
        factors = np.asarray(factor, np.float64)
        if not np.all(np.isfinite(factors)):
            raise NoIntegerForm
        terms = {integer: weight * factors for integer, weight in self.terms.items()}
        return WeightedSum(terms, self.offset * factors)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the greatest value, for each channel."""
        low = high = self.offset
        for integer, weight in self.terms.items():
            ends = weight * float(integer.low), weight * float(integer.high)
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        return low, high

    @property
    def magnitude(self) -> float:
        return float(np.max(np.abs(self.bounds)))

    @property
    def finest_weight(self) -> float:
        sizes = [np.abs(weight[weight != 0]) for weight in map(np.asarray, self.terms.values())]
        return min((float(size.min()) for size in sizes if size.size), default=1.0)

    def lies_on(self, step: ArrayLike) -> bool:
        """Every value is a whole number of steps."""
        counts = (part / np.asarray(step) for part in (self.offset, *self.terms.values()))
        return all(np.all(np.abs(count - np.rint(count)) <= _NOISE) for count in counts)

    def rounded(
        self, step: ArrayLike, low: ArrayLike, high: ArrayLike, tolerance: float | None = None
    ) -> Ranged:
        """The value in steps, rounded half up and clamped, as (sum(m * integer) + c) >> shift.

        `tolerance` is the part of a step by which the multipliers may move the unrounded value.
        """
        lows, highs = np.asarray(low), np.asarray(high)
        steps = self.times(1 / np.asarray(step))._within_reach_of(lows, highs)
        if np.any(np.isnan(steps.offset)):
            raise NoIntegerForm
        span = float(highs.max()) - float(lows.min()) + 1
        tolerance = tolerance or max(min(1 / 4, span / 2**14), span / 2**32)
        if (shift := steps._best_shift(tolerance)) is None:
            steps = steps._without_giants(lows, highs)._narrowed(lows, highs)
            if (shift := steps._best_shift(tolerance)) is None:
                raise NoIntegerForm
        return steps._at_shift(shift).clamp(lows, highs)

    def whole(self, step: ArrayLike, tolerance: float | None = None) -> Ranged:
        """The value in steps, whatever its size."""
        low, high = self.times(1 / np.asarray(step)).bounds
        ends = np.floor(np.min(low) + _NOISE), np.ceil(np.max(high) - _NOISE)
        return self.rounded(step, *ends, tolerance)

    def stored(self, output: Format, rank: int, low: ArrayLike, high: ArrayLike) -> Ranged:
        scales = output.scales(rank)
        return (self + WeightedSum.constant(scales * output.zeros(rank))).rounded(scales, low, high)

    def _within_reach_of(self, low: Array, high: Array) -> "WeightedSum":
        """An offset that saturates whatever is added, such as a mask's -inf, need not be larger."""
        least, most = WeightedSum(self.terms, np.zeros(())).bounds
        reach = np.min(low - most) - 1, np.max(high - least) + 1
        return WeightedSum(self.terms, np.clip(self.offset, *reach))

    def _without_giants(self, low: Array, high: Array) -> "WeightedSum":
        """Of a term that saturates the sum unless it is zero, as a mask does, the sign will do."""
        for x, weight in self.terms.items():
            rest = WeightedSum({y: w for y, w in self.terms.items() if y is not x}, self.offset)
            enough = np.ceil(rest.magnitude + max(np.abs(low).max(), np.abs(high).max()) + 1)
            if np.all(np.abs(weight) > enough):
                return rest + WeightedSum.scaled(x.clamp(-1, 1), np.sign(weight) * enough)
        return self

    def _narrowed(self, low: Array, high: Array) -> "WeightedSum":
        """Without the bits of a wide integer that are far below a step or can only saturate."""
        narrowed = WeightedSum.constant(self.offset)
        for x, weight in self.terms.items():
            if len(self.terms) == 1 and np.all(weight != 0):
                ends = np.broadcast_arrays(*((end - self.offset) / weight for end in (low, high)))
                least, most = (
                    int(np.clip(end, x.low, x.high)) for end in (np.min(ends), np.max(ends))
                )
                x = x.clamp(least - 1, most + 1)
            idle = -math.frexp(float(np.max(np.abs(weight))))[1] - _KEPT_FRACTION_BITS
            bits = min(max(idle, 0), _LONGEST_SHIFT)
            narrowed += WeightedSum.scaled(x >> bits, weight * 2.0**bits)
        return narrowed

    def _error(self, shift: int) -> float:
        """The most that multipliers with `shift` fraction bits are off by, in steps."""
        errors = (
            np.abs(_multiplier(weight, shift) / 2.0**shift - weight) * (x.high - x.low) / 2
            for x, weight in self.terms.items()
        )
        return float(np.max(sum(errors, np.zeros(()))))

    def _best_shift(self, tolerance: float) -> int | None:
        """The shortest exact shift, else the longest that 32 bits allow, else one for 64."""
        weights = [float(np.max(np.abs(weight))) for weight in self.terms.values()]
        sizes = [x.magnitude for x in self.terms]
        reach = float(np.dot(weights, np.array(sizes, float)) + np.max(np.abs(self.offset))) + 1
        if not reach < 2.0**60:
            return None

        def longest(bits: int) -> int:
            room = 2.0**bits - sum(sizes) - 2
            return min(math.floor(math.log2(max(room, 1) / reach)), _LONGEST_SHIFT)

        widest = max(longest(62), 0)
        exact = widest - _spare_bits([_multiplier(w, widest) for w in self.terms.values()], widest)
        word = min(widest, 30 - math.frexp(max(weights, default=1.0))[1])
        for shift in sorted({min(longest(31), exact), min(word, exact), exact}):
            if shift >= 0 and self._error(shift) <= tolerance:
                # One bit more can be exact and still fit, as the estimate of the reach is rough.
                return exact if exact == shift + 1 else shift
        return None

    def _at_shift(self, shift: int) -> Ranged:
        total, offset = Ranged.of(0), self.offset * 2.0**shift
        for integer, weight in self.terms.items():
            multiplier = _multiplier(weight, shift)
            total += integer * multiplier
            offset = offset + (weight * 2.0**shift - multiplier) * (integer.low + integer.high) / 2
        return (total + np.floor(offset + 2.0**shift / 2 + _NOISE)) >> shift


def _multiplier(weight: Array, shift: int) -> Array:
    """Rounded to 40 significant bits, so that the noise of float64 does not hide an exact ratio."""
    fraction, exponent = np.frexp(weight)
    return np.asarray(np.rint(np.ldexp(np.rint(fraction * 2.0**40), exponent + shift - 40)))


def _spare_bits(multipliers: list[Array], most: int) -> int:
    """How many low bits are zero in all of them."""
    merged = 1 << most
    for multiplier in multipliers:
        merged |= int(np.bitwise_or.reduce(np.abs(multiplier).astype(INT64).ravel()))
    return (merged & -merged).bit_length() - 1


def store(builder: Builder, value: WeightedSum, shape: Shape, output: Format) -> Tensor:
    stored = value.stored(output, len(shape), *limits(output.dtype))
    return emit(builder, stored.as_type(output.dtype), shape, output.quant)


def requantize(builder: Builder, x: Tensor, output: Format) -> Tensor:
    """`x`, a quantized tensor or a float constant, in another format."""
    if x.quant is None:
        assert x.data is not None
        return output.constant(x.data)
    if Format.of(x).same_as(output):
        return x
    return store(builder, WeightedSum.of(x), x.shape, output)


def per_tensor(builder: Builder, x: Tensor) -> Tensor:
    """`x` with one scale and a zero point within its type, widened to int16 if it has not."""
    held = Format.of(x)
    if held.quant.axis is None and held.common_zero is not None:
        return x
    return requantize(builder, x, Format.covering(held.magnitude))
