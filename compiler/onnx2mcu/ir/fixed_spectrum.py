"""A Spectrum's arithmetic in integers, as runtime_c/onnx2mcu_spectrum.h does it."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import INT64, UINT32, UINT64, Array, DType, limits

LOG_BITS = 20
"""Fraction bits of a binary logarithm."""
ROOT_BITS = 30
"""Fraction bits of a square root."""
LOG_TABLE = np.rint(np.log2(np.arange(128, 257) / 128) * 2**LOG_BITS).astype(UINT32)
ROOT_TABLE = np.rint(np.sqrt(np.arange(64, 257) / 256) * 2**31).astype(UINT32)


@stored_as(
    "FixedSpectrum",
    "zero_point taper most_boost bin_offset bin_floor bands log_offset log_floor drop "
    "multipliers addends shift dtype",
)
@dataclass(frozen=True, eq=False)
class FixedSpectrum:
    """Each frame is shifted left by its `boost`, as far as its own peak allows.

    Its results are then 32-bit parts or 64-bit energies. Each becomes a 32-bit level, in which the
    boost is undone, and is stored as clamp((level * multiplier + addend) >> shift).
    """

    zero_point: int
    taper: Array
    """int32"""
    most_boost: int
    bin_offset: int
    bin_floor: int
    bands: Array | None
    """uint32, with 32 fraction bits. No band adds up to 1."""
    log_offset: int
    """It, `bin_offset` and `bin_floor` are energies as they are at `most_boost`."""
    log_floor: int
    """The least level of a logarithm."""
    drop: int
    """The bits that an energy loses to become a level, where no logarithm is taken."""
    multipliers: Array
    addends: Array
    shift: int
    dtype: DType

    def tapered(self, frames: Array) -> tuple[Array, Array]:
        """The FFT's input [frames, values], and the boosts [frames, 1]."""
        steps, bits = frames.astype(INT64) - self.zero_point, 8 * frames.itemsize
        peaks = np.abs(steps * (self.taper != 0)).max(1, keepdims=True)
        boosts = np.minimum(bits - np.frexp(peaks)[1], self.most_boost).astype(INT64)
        return (steps << (31 - bits + boosts)) * self.taper >> 32, boosts

    def _at(self, energy: int, boosts: Array, degree: int) -> Array:
        return np.asarray(energy >> degree * (self.most_boost - boosts))

    def energies(self, parts: Array, boosts: Array, degree: int) -> Array:
        """Of each bin: its power for degree 2, and its magnitude for degree 1."""
        powers = (parts * parts).sum(-1) + self._at(self.bin_offset, boosts, 2)
        powers = np.maximum(powers, self._at(self.bin_floor, boosts, 2))
        if degree == 2:
            return np.asarray(powers)
        zeros = _leading_zeros(powers) & ~1
        roots = _interpolated(ROOT_TABLE, powers, zeros) << (ROOT_BITS + 1 - zeros // 2)
        return np.where(powers > 0, roots, 0)

    def weighted(self, energies: Array) -> Array:
        """[frames, outputs, widest band] to [frames, outputs]."""
        assert self.bands is not None
        wide = energies.astype(UINT64)
        products = (wide >> 32) * self.bands + ((wide & 0xFFFFFFFF) * self.bands >> 32)
        return np.asarray(products.sum(-1), INT64)

    def logarithms(self, energies: Array, boosts: Array, degree: int) -> Array:
        energies = energies + self._at(self.log_offset, boosts, degree)
        zeros = _leading_zeros(energies)
        wholes = 63 - zeros - degree * boosts
        levels = (wholes << LOG_BITS) + _interpolated(LOG_TABLE, energies, zeros)
        return np.where(energies > 0, np.maximum(levels, self.log_floor), self.log_floor)

    def levels(self, values: Array, boosts: Array, degree: int) -> Array:
        return np.asarray(np.minimum(values >> (self.drop + degree * boosts), 2**31 - 1))

    def stored(self, levels: Array) -> Array:
        steps = (levels * self.multipliers + self.addends) >> self.shift
        return np.asarray(np.clip(steps, *limits(self.dtype)), self.dtype)


def _leading_zeros(values: Array) -> Array:
    """Of 64 bits. Zero counts as one."""
    high = values >> 32
    lengths = np.where(high > 0, 32 + np.frexp(high)[1], np.frexp(values | 1)[1])
    return np.asarray(64 - lengths, INT64)


def _interpolated(table: Array, values: Array, zeros: Array) -> Array:
    """The table ends at a leading byte of 256, and the next 24 bits lead from entry to entry."""
    leading = (np.maximum(values, 1).astype(UINT64) << zeros.astype(UINT64) >> 32).astype(INT64)
    index, entries = (leading >> 24) - (257 - len(table)), table.astype(INT64)
    rise = entries[index + 1] - entries[index]
    return np.asarray(entries[index] + (rise * (leading & 0xFFFFFF) >> 24))
