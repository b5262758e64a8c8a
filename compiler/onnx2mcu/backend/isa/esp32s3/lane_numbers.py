"""A layer's numbers for the lanes of QACC, with the proof that nothing overflows there.

QACC shifts all its lanes alike. So a channel's weights are scaled up, where their type has room,
until it shares its shift with others. What differences remain are made up by a product with powers
of two, or else each shift is done in turn, and the results are merged.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from onnx2mcu.backend.conv.epilogue import ALWAYS_EXACT, Epilogue, Method, plan_epilogue
from onnx2mcu.backend.conv.grid import VECTOR
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16, INT64, UINT8, Array, DType, limits

_IMAGE_BYTES = 3 * VECTOR
BIAS_BITS = 14
"""Of the low half of a short bias. The high half is added as a product with this power of two."""
SPLIT_GAIN = 5
"""Of sums that get a multiplier: their low 15 bits then fill the lower of two narrow lanes."""
COARSE_BITS = 12
"""Both narrow lanes' bytes, read as one int16, count in units of 2^12."""
DIGIT_SHIFTS = (COARSE_BITS - SPLIT_GAIN, 16 - COARSE_BITS + SPLIT_GAIN, COARSE_BITS - SPLIT_GAIN)
"""Between the four products of a sum's halves with a multiplier's."""
SPLIT_REACH = 1 << 27 - SPLIT_GAIN
"""Sums beyond this come out of the split as other sums beyond it."""
SCALING_BITS = 8
"""An int16 that has saturated still saturates an int8 after a shift by so many bits."""
_ACCUMULATOR_BITS = 320
_MARGIN = 1 << 30
"""Of a wide lane: for the half of a bias that comes last, or a coarse half that is taken off."""
_SHIFTING = Method("shift", 40, range(40))


@dataclass(frozen=True, eq=False)
class LaneNumbers:
    """Arrays are by output channel. With sum = bias + the products, an output before clamping is

    sum >> shift, or with multipliers ((sum >> SPLIT_GAIN) * multiplier + addend) >> shift.
    """

    dtype: DType
    """Of the lanes' operands."""
    epilogue: Epilogue
    is_narrowed: bool
    """The lanes are int16, and the outputs int8."""
    weights: Array
    bias: Array
    shift: Array
    reach: Array
    """[2, channels]: the extremes of the outputs before clamping."""
    multiplier: Array | None = None
    addend: Array | None = None

    @property
    def lanes(self) -> int:
        return VECTOR // self.dtype.itemsize

    @property
    def shifts(self) -> list[int]:
        return sorted(set(self.shift.tolist()))

    @property
    def low(self) -> int:
        return self.epilogue.low

    @property
    def high(self) -> int:
        return self.epilogue.high

    @property
    def is_scaled(self) -> bool:
        """After the least shift, a product with a power of two does the rest of each."""
        return self.is_narrowed and 0 < self.shifts[-1] - self.shifts[0] <= SCALING_BITS

    @property
    def is_merged(self) -> bool:
        return len(self.shifts) > 1 and not self.is_scaled

    @property
    def is_clamped_by_bounds(self) -> bool:
        """Otherwise, reading the outputs out of QACC as bytes clamps them."""
        return self.is_merged or not self.is_narrowed or (self.low, self.high) != limits(INT8)

    @property
    def fits_narrow_lanes(self) -> bool:
        """After its one shift, the low half of each wide lane holds all of it."""
        return len(self.shifts) == 1 and _fits(self.reach, _ACCUMULATOR_BITS // VECTOR)

    @property
    def has_ceilings(self) -> bool:
        """For each shift that is done, `high` in the lanes that take it, and `low` elsewhere."""
        return self.is_merged or (self.is_clamped_by_bounds and self.high < limits(self.dtype)[1])

    @property
    def has_floor(self) -> bool:
        return self.is_clamped_by_bounds and self.low > limits(self.dtype)[0]

    @property
    def has_short_bias(self) -> bool:
        return self.dtype == INT16 and _fits(self.bias >> BIAS_BITS, 16)

    def records(self, weights: Array) -> Packing:
        """`weights` are this layer's, as [outputs, values]."""
        image = self.bias.astype("<i8")[:, None].view(UINT8)[:, : _IMAGE_BYTES // self.lanes]
        fields = [_AccumulatorImage("bias", image), Field("weights", weights, step=1)]
        if self.has_short_bias:
            high, low = (half.astype(INT16) for half in np.divmod(self.bias, 1 << BIAS_BITS))
            fields = [Field("bias_low", low), fields[1], Field("bias_high", high)]
        if self.multiplier is not None and self.addend is not None:
            fields.insert(1, Field("multiplier", _halves(self.multiplier), step=1))
            fields.append(Field("addend", _halves(self.addend), step=1))
        if self.is_scaled:
            scale = 1 << SCALING_BITS + self.shifts[0] - self.shift
            fields.append(Field("scale", scale.astype(INT16)))
        if self.has_ceilings:
            takes = self.shift[:, None] == (self.shifts if self.is_merged else self.shift[:, None])
            ceilings = np.where(takes, self.high, self.low)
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
        return np.pad(np.hstack(parts), [(0, 0), (0, _IMAGE_BYTES - _ACCUMULATOR_BITS // 8)])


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


def _scaled(weights: Array, gains: Array, dtype: DType) -> Array:
    return np.asarray(weights.astype(dtype) << gains.astype(dtype)[:, None, None, None])


def _fits(extremes: Array, bits: int, margin: int = 0) -> bool:
    limit = (1 << bits - 1) - margin
    return bool(-limit <= extremes.min() and extremes.max() < limit)


@dataclass(frozen=True)
class _Layer:
    epilogue: Epilogue
    products: Array
    """[2, channels]: the extremes of every partial sum, in Python's integers."""
    has_byte_outputs: bool

    def _shared_shift(self, shift: Array, least: int) -> Array:
        """A constant channel can take any shift, so it takes one that is there anyway."""
        varies = self.epilogue.weights.any((1, 2, 3))
        return np.where(varies, shift, max(min(shift[varies].tolist(), default=0), least))

    def shifting(self, dtype: DType, stored: DType, room: int) -> LaneNumbers | None:
        epilogue, bits = self.epilogue, _ACCUMULATOR_BITS * dtype.itemsize // VECTOR
        shift = self._shared_shift(epilogue.shift, 0)
        gains = _gains(shift, room)
        bias, shift = epilogue.bias.astype(object) << shift - epilogue.shift + gains, shift + gains
        ends = (self.products << gains) + bias
        if not _fits(ends, bits, _MARGIN * (dtype == INT16)) or shift.max() >= bits:
            return None
        weights = _scaled(epilogue.weights, gains, stored)
        is_narrowed = self.has_byte_outputs and dtype == INT16
        return LaneNumbers(
            dtype, epilogue, is_narrowed, weights, bias.astype(INT64), shift, ends >> shift
        )

    def multiplying(self, room: int) -> LaneNumbers | None:
        """The bias moves so that the sum is zero where the output is. The addend is the rest."""
        epilogue = self.epilogue
        lift = np.array([31 - value.bit_length() for value in epilogue.multiplier.tolist()])
        shift = self._shared_shift(epilogue.shift + lift, 30)
        gains, multiplier = _gains(shift, room), epilogue.multiplier.astype(object) << lift
        bias = epilogue.bias.astype(object) << shift - epilogue.shift - lift + gains
        shift = (shift + gains).astype(object)
        offset = (1 << shift >> 1) + (epilogue.zero_point << shift)
        moved = (offset + multiplier // 2) // multiplier
        bias, addend = bias + moved, offset - moved * multiplier

        ends = (self.products << gains) + bias
        reach, cut = (
            sums * multiplier + addend >> shift
            for sums in (ends, np.clip(ends, -SPLIT_REACH, SPLIT_REACH))
        )
        is_exact = np.array_equal(*np.clip([reach, cut], epilogue.low, epilogue.high))
        last_shift = shift - sum(DIGIT_SHIFTS)
        can_shift = last_shift.min() >= 0 and last_shift.max() < 40
        has_room = _fits(ends << SPLIT_GAIN, 40, _MARGIN) and _fits(multiplier, 32, 1 << 15)
        if not (is_exact and can_shift and has_room):
            return None
        return LaneNumbers(
            INT16,
            epilogue,
            self.has_byte_outputs,
            _scaled(epilogue.weights, gains + SPLIT_GAIN, INT16),
            (bias << SPLIT_GAIN).astype(INT64),
            shift.astype(INT64),
            reach,
            multiplier.astype(INT64),
            addend.astype(INT64),
        )


@lru_cache(maxsize=256)
def lane_numbers(conv: Conv, x_type: DType) -> list[LaneNumbers]:
    """Those that are exact: 16 narrow lanes, or else 8 wide ones with int16 or int8 weights."""
    epilogue = plan_epilogue(conv, x_type, [_SHIFTING, ALWAYS_EXACT])
    if epilogue is None or conv.dtype.itemsize > 2:
        return []
    products = np.array(replace(conv, weights=epilogue.weights).sum_range(x_type), object)
    layer, room = _Layer(epilogue, products, conv.dtype == INT8), 8 * (conv.weights.dtype == INT8)
    if epilogue.form != "shift":
        rooms = (room - SPLIT_GAIN, 0) if room else ()
        return [*filter(None, map(layer.multiplying, rooms))][:1]
    are_bytes = conv.dtype == x_type == conv.weights.dtype == INT8
    if are_bytes and (narrow := layer.shifting(INT8, INT8, 0)):
        return [narrow]
    wide = layer.shifting(INT16, INT16, room) or layer.shifting(INT16, INT16, 0)
    # With int8 inputs, dot products read int8 weights as they are, in half the instructions.
    is_mixed = room and x_type == INT16 and not conv.is_depthwise
    packed = layer.shifting(INT16, INT8, 0) if is_mixed else None
    return [*filter(None, (wide, packed))]
