"""A layer's numbers for the lanes of QACC, with the proof that nothing overflows there.

QACC shifts all its lanes alike. So a channel's weights are scaled up, where their type has room,
until it shares its shift with others; and the results of the shifts that remain are merged.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from onnx2mcu.backend.conv.epilogue import ALWAYS_EXACT, Epilogue, Method, plan_epilogue
from onnx2mcu.backend.conv.grid import VECTOR
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16, INT64, UINT8, Array, DType, limits

BIAS_BYTES = 3 * VECTOR
SPLIT_GAIN = 5
"""Of sums that get a multiplier: their low 15 bits then fill the lower of two narrow lanes."""
COARSE_BITS = 12
"""Both narrow lanes' bytes, read as one int16, count in units of 2^12."""
DIGIT_SHIFTS = (COARSE_BITS - SPLIT_GAIN, 16 - COARSE_BITS + SPLIT_GAIN, COARSE_BITS - SPLIT_GAIN)
"""Between the four products of a sum's halves with a multiplier's."""
SPLIT_REACH = 1 << 27 - SPLIT_GAIN
"""Sums beyond this come out of the split as other sums beyond it."""
_ACCUMULATOR_BITS = 320
_SHIFTING = Method("shift", 40, range(40))


@dataclass(frozen=True, eq=False)
class LaneNumbers:
    """Arrays are by output channel. With sum = bias + the products, an output before clamping is

    sum >> shift, or with multipliers ((sum >> SPLIT_GAIN) * multiplier + addend) >> shift.
    """

    dtype: DType
    """Of the lanes' operands."""
    weights: Array
    bias: Array
    shift: Array
    low: int
    high: int
    multiplier: Array | None = None
    addend: Array | None = None

    @property
    def lanes(self) -> int:
        return VECTOR // self.dtype.itemsize

    @property
    def shifts(self) -> list[int]:
        return sorted(set(self.shift.tolist()))

    @property
    def has_ceilings(self) -> bool:
        """For each shift, a vector of `high` in the lanes that take it, and `low` elsewhere."""
        return len(self.shifts) > 1 or self.high < limits(self.dtype)[1]

    @property
    def has_floor(self) -> bool:
        return self.low > limits(self.dtype)[0]

    def records(self, weights: Array) -> Packing:
        """`weights` are this layer's, as [outputs, values]."""
        size = BIAS_BYTES // self.lanes
        bias = self.bias.astype("<i8")[:, None].view(UINT8)[:, :size]
        fields = [_AccumulatorImage("bias", bias), Field("weights", weights, step=1)]
        if self.multiplier is not None and self.addend is not None:
            fields.insert(1, Field("multiplier", _halves(self.multiplier), step=1))
            fields.append(Field("addend", _halves(self.addend), step=1))
        if self.has_ceilings:
            ceilings = np.where(self.shift[:, None] == self.shifts, self.high, self.low)
            fields.append(Field("ceilings", ceilings.astype(self.dtype), step=1))
        return Packing(tuple(fields), UINT8, self.lanes, "padded")


class _AccumulatorImage(Field):
    """QACC as it is loaded: the first 16 bytes of each half, and then the last 4 of each."""

    def declaration(self, channels: int) -> str:
        return (
            f"{self.name}[{channels} channels] of {_ACCUMULATOR_BITS // channels} bits in 48 bytes"
        )

    def laid_out(self, tiles: Array) -> Array:
        rows = np.pad(self.values, [(0, 1), (0, 0)])[tiles]
        bits = np.unpackbits(rows, -1, _ACCUMULATOR_BITS // tiles.shape[1], "little")
        low, high = np.packbits(bits.reshape(len(tiles), 2, -1), -1, "little").swapaxes(0, 1)
        parts = [low[:, :VECTOR], high[:, :VECTOR], low[:, VECTOR:], high[:, VECTOR:]]
        return np.pad(np.hstack(parts), [(0, 0), (0, BIAS_BYTES - _ACCUMULATOR_BITS // 8)])


def _halves(values: Array) -> Array:
    """[channels, 2]: signed, and the low one first."""
    high = values + (1 << 15) >> 16
    return np.stack([values - (high << 16), high], axis=1).astype(INT16)


def _gains(shift: Array, room: int) -> Array:
    """None is above `room`, and as few different shifts remain as that allows."""
    gains, top = np.zeros_like(shift), None
    for value in sorted(set(shift.tolist()), reverse=True):
        top = value if top is None or top - value > room else top
        gains[shift == value] = top - value
    return gains


def _is_constant(epilogue: Epilogue) -> Array:
    return np.asarray(~epilogue.weights.any((1, 2, 3)))


def _shared_shift(shift: Array, is_constant: Array, least: int) -> Array:
    """A constant channel can take any shift, so it takes one that is there anyway."""
    return np.where(is_constant, max(min(shift[~is_constant].tolist(), default=0), least), shift)


def _scaled(weights: Array, gains: Array, dtype: DType) -> Array:
    return np.asarray(weights.astype(dtype) << gains.astype(dtype)[:, None, None, None])


def _fits(extremes: Array, bits: int, margin: int = 0) -> bool:
    limit = (1 << bits - 1) - margin
    return bool(-limit <= extremes.min() and extremes.max() < limit)


def _shifting(
    epilogue: Epilogue, products: Array, dtype: DType, stored: DType, room: int
) -> LaneNumbers | None:
    shift = _shared_shift(epilogue.shift, _is_constant(epilogue), 0)
    gains, bits = _gains(shift, room), _ACCUMULATOR_BITS * dtype.itemsize // VECTOR
    bias = epilogue.bias.astype(object) << shift - epilogue.shift + gains
    if not _fits((products << gains) + bias, bits) or shift.max() >= bits:
        return None
    weights = _scaled(epilogue.weights, gains, stored)
    return LaneNumbers(
        dtype, weights, bias.astype(INT64), shift + gains, epilogue.low, epilogue.high
    )


def _multiplying(epilogue: Epilogue, products: Array, room: int) -> LaneNumbers | None:
    """The bias moves so that the sum is zero where the output is. The addend is what remains."""
    is_constant, low, high = _is_constant(epilogue), epilogue.low, epilogue.high
    lift = np.array([31 - value.bit_length() for value in epilogue.multiplier.tolist()])
    shift = _shared_shift(epilogue.shift + lift, is_constant, 30)
    gains = _gains(shift, room)
    multiplier = epilogue.multiplier.astype(object) << lift
    bias = epilogue.bias.astype(object) << shift - epilogue.shift - lift + gains
    total = (shift + gains).astype(object)
    offset = (1 << total >> 1) + (epilogue.zero_point << total)
    moved = (offset + multiplier // 2) // multiplier
    bias, addend = bias + moved, offset - moved * multiplier

    ends = (products << gains) + bias
    outputs = [
        np.clip(sums * multiplier + addend >> total, low, high)
        for sums in (ends, np.clip(ends, -SPLIT_REACH, SPLIT_REACH))
    ]
    is_exact = np.array_equal(*outputs) and _fits(ends << SPLIT_GAIN, 40, margin=1 << 28)
    last_shift = total - sum(DIGIT_SHIFTS)
    can_shift = last_shift.min() >= 0 and last_shift.max() < 40
    if not (is_exact and can_shift and _fits(multiplier, 32, margin=1 << 15)):
        return None
    weights = _scaled(epilogue.weights, gains + SPLIT_GAIN, INT16)
    bias, multiplier, addend = (x.astype(INT64) for x in (bias << SPLIT_GAIN, multiplier, addend))
    return LaneNumbers(INT16, weights, bias, shift + gains, low, high, multiplier, addend)


@lru_cache(maxsize=256)
def lane_numbers(conv: Conv, x_type: DType) -> list[LaneNumbers]:
    """Those that are exact: 16 narrow lanes, or else 8 wide ones with int16 or int8 weights."""
    epilogue = plan_epilogue(conv, x_type, [_SHIFTING, ALWAYS_EXACT])
    if epilogue is None or conv.dtype.itemsize > 2:
        return []
    products = np.array(replace(conv, weights=epilogue.weights).sum_range(x_type), object)
    room = 8 * (conv.weights.dtype == INT8)
    if epilogue.form != "shift":
        rooms = (room - SPLIT_GAIN, 0) if room else ()
        return [*filter(None, (_multiplying(epilogue, products, r) for r in rooms))][:1]
    are_bytes = conv.dtype == x_type == conv.weights.dtype == INT8
    if are_bytes and (narrow := _shifting(epilogue, products, INT8, INT8, 0)):
        return [narrow]
    wide = [*filter(None, (_shifting(epilogue, products, INT16, INT16, r) for r in (room, 0)))][:1]
    if wide and room and not conv.is_depthwise:
        wide += filter(None, [_shifting(epilogue, products, INT16, INT8, 0)])
    return wide
