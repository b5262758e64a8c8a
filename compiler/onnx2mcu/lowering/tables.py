"""Any function of one integer, as a table: whole, or as knots with straight lines between them."""

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.ir.types import INT64, Array, limits
from onnx2mcu.lowering.ranged import Ranged, narrowest

WHOLE_TABLE = 256
"""Up to this many values are stored as they are."""
ROUNDING = 1.25
"""A tolerance of about a step: half for rounding the knots, half for the line, and the curve."""
_LONGEST_SEGMENT = 12
_ZONE_BYTES = 3
_WORTH_ZONES = 512
"""Zones cost about ten instructions a value, so they must save this many bytes."""


def tabulate(x: Ranged, values: Array, tolerance: ArrayLike = ROUNDING) -> Ranged:
    """values[x - x.low], to within `tolerance` where the table is interpolated."""
    assert len(values) == x.high - x.low + 1
    if len(values) <= WHOLE_TABLE:
        return (x - x.low).look_up(np.rint(values))
    first, last = changing_part(np.rint(values))
    index, part = x.clamp(x.low + first, x.low + last) - (x.low + first), slice(first, last + 1)
    if last - first < WHOLE_TABLE:
        return index.look_up(np.rint(values[part]))
    return _interpolated(index, values[part], np.broadcast_to(tolerance, values.shape)[part])


def changing_part(values: Array) -> tuple[int, int]:
    """The first and the last position outside which the values only repeat."""
    changes = np.flatnonzero(np.diff(values))
    return (int(changes[0]), int(changes[-1]) + 1) if changes.size else (0, 0)


def _interpolated(index: Ranged, values: Array, tolerance: Array) -> Ranged:
    """Knots at one spacing or, for a function with a kink or a pole, at one for each zone."""
    curve = _extended(values)
    fits = [_segments_fit(curve, values, tolerance, bits) for bits in range(_LONGEST_SEGMENT + 1)]
    width = narrowest(int(curve.min()), int(curve.max())).itemsize
    bits = max(bits for bits, fit in enumerate(fits) if fit.all())
    zonings = {zone: _spacings(fits, zone, len(values)) for zone in range(4, _LONGEST_SEGMENT + 1)}

    def zoned_bytes(zone: int) -> int:
        return int(np.sum((1 << zone >> zonings[zone]) * width + _ZONE_BYTES))

    zone = min(zonings, key=zoned_bytes)
    if zoned_bytes(zone) + _WORTH_ZONES < (len(values) >> bits) * width:
        return _zoned(index, curve, zone, zonings[zone])
    knots = curve[:: 1 << bits][: (index.high >> bits) + 2]
    return _between(knots, index >> bits, index.low_bits(bits), Ranged.of(bits))


def _extended(values: Array) -> Array:
    """The rounded values, continued in a straight line as far as the last knot can lie."""
    extra = -len(values) % (1 << _LONGEST_SEGMENT) + 1
    tail = values[-1] + (values[-1] - values[-2]) * np.arange(1, extra + 1)
    dtype = narrowest(int(np.rint(values.min())), int(np.rint(values.max())))
    return np.asarray(np.rint(np.concatenate([values, np.clip(tail, *limits(dtype))])), INT64)


def _segments_fit(curve: Array, values: Array, tolerance: Array, bits: int) -> Array:
    """For each segment of 2^bits values, whether a line between its ends is close enough."""
    knots = curve[:: 1 << bits]
    rise = np.diff(knots)[:, None] * np.arange(1 << bits)
    line = (knots[:-1, None] + ((rise + (1 << bits >> 1)) >> bits)).ravel()
    close = np.ones(len(line), bool)
    close[: len(values)] = np.abs(line[: len(values)] - values) <= np.maximum(tolerance, 0.5)
    return np.asarray(close.reshape(-1, 1 << bits).all(axis=1))


def _spacings(fits: list[Array], zone: int, count: int) -> Array:
    """For each zone of 2^zone values, the bits of the longest segments that fit all of it."""
    by_bits = [fits[bits].reshape(-1, 1 << (zone - bits)).all(axis=1) for bits in range(zone + 1)]
    longest = (np.array(by_bits) * np.arange(zone + 1)[:, None]).max(axis=0)
    return np.asarray(longest[: ((count - 1) >> zone) + 1])


def _zoned(index: Ranged, curve: Array, zone: int, spacings: Array) -> Ranged:
    places = [(z << zone) + np.arange(0, 1 << zone, 1 << bits) for z, bits in enumerate(spacings)]
    starts = np.cumsum([0, *map(len, places)])[:-1]
    knots = curve[np.concatenate([*places, [len(spacings) << zone]])]
    number, inside = index >> zone, index.low_bits(zone)
    bits = number.look_up(spacings)
    passed = inside >> bits
    segment = (number.look_up(starts) + passed).known(0, len(knots) - 2)
    fraction = (inside - (passed << bits)).known(0, (1 << bits.high) - 1)
    return _between(knots, segment, fraction, bits)


def _between(knots: Array, segment: Ranged, fraction: Ranged, bits: Ranged) -> Ranged:
    left = segment.look_up(knots)
    if bits.is_always(0):
        return left
    rises = np.diff(knots)
    right = (segment + 1).look_up_like(left)
    rise = (right - left).known(int(rises.min()), int(rises.max()))
    return (left + (rise * fraction).rounded_shift(bits)).known(left.low, left.high)
