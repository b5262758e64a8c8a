"""The one rounding rule of integer layers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.errors import require
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import INT64, Array

LONGEST_SHIFT = 62


@stored_as("Rescale", "multiplier shift zero_point")
@dataclass(frozen=True, eq=False)
class Rescale:
    """((sum * multiplier + half) >> shift) + zero_point: one rounding, half up.

    `multiplier` and `shift` are int64 arrays that broadcast against the sums. Exponents are the
    case where every multiplier is 1.
    """

    multiplier: Array
    shift: Array
    zero_point: int = 0

    @staticmethod
    def by(ratio: ArrayLike, zero_point: int = 0, bits: int = 31) -> "Rescale":
        """The nearest multipliers of `bits` bits. Powers of two up to 1 get a plain shift."""
        ratios = np.asarray(ratio, np.float64)
        require(np.all((ratios >= 0) & (ratios < 2.0**bits)), "a scale ratio is out of range")
        fraction, exponent = np.frexp(ratios)
        plain = (fraction == 0.5) & (exponent <= 1)
        shift = np.clip(np.where(plain, 1, bits) - exponent, 0, LONGEST_SHIFT).astype(INT64)
        multiplier = np.minimum(np.rint(ratios * 2.0**shift), 2**bits - 1).astype(INT64)
        return Rescale(np.asarray(multiplier), np.asarray(shift), zero_point)

    @property
    def is_shift(self) -> bool:
        return bool(np.all(self.multiplier == 1))

    def check(self, bound: ArrayLike) -> None:
        """Proves that sums within +-bound stay inside 64 bits."""
        assert np.all((self.multiplier >= 0) & (self.multiplier < 2**31))
        assert np.all((self.shift >= 0) & (self.shift <= LONGEST_SHIFT))
        fits = np.asarray(bound, np.float64) * self.multiplier < 2.0**62
        require(np.all(fits), "the rescaled sum does not fit in 64 bits")

    def apply(self, sums: Array) -> Array:
        half = np.int64(1) << self.shift >> 1
        scaled = (sums.astype(INT64) * self.multiplier + half) >> self.shift
        return np.asarray(scaled + self.zero_point)
