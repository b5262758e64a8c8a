"""How the assembly takes a channel's sum to its output."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnx2mcu.backend.sums import Sums, plan_sums
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT32, INT64, UINT32, Array, DType, limits

_SATURATIONS = (
    (None, 32, *limits(INT32)),
    *(("ssat", bits, -(1 << bits - 1), (1 << bits - 1) - 1) for bits in range(1, 32)),
    *(("usat", bits, 0, (1 << bits) - 1) for bits in range(1, 32)),
)


@dataclass(frozen=True)
class Clamp:
    """One saturating instruction, then a comparison for each bound that it does not give."""

    instruction: str | None
    bits: int
    comparisons: tuple[tuple[str, int], ...]

    @staticmethod
    def to(low: int, high: int) -> "Clamp":
        clamps = [
            Clamp(name, bits, (("lt", low),) * (least < low) + (("gt", high),) * (most > high))
            for name, bits, least, most in _SATURATIONS
            if least <= low and high <= most
        ]
        return min(clamps, key=lambda clamp: len(clamp.comparisons))


@dataclass(frozen=True)
class Finish:
    """With sum = bias + (the products << gain), the output before clamping is, by `form`:

    shift:  sum >> scale[0]
    high:   high_word(sum * scale[0]) * scale[1] / 2^32, rounded half up, + zero_point
    long:   a 64-bit sum >> scale[0], and then >> scale[1] if there is one
    raw:    the sum, which C goes on to rescale
    """

    form: Literal["shift", "high", "long", "raw"]
    sums: Sums
    bias: Array
    gain: Array
    scales: Array
    """[channels, words]"""

    @property
    def is_wide(self) -> bool:
        return self.form == "long" or self.sums.form == "wide"

    @property
    def sum_words(self) -> int:
        return 2 if self.is_wide else 1

    @property
    def scale_words(self) -> int:
        return int(self.scales.shape[1])

    @property
    def clamp(self) -> Clamp:
        return Clamp.to(self.sums.low, self.sums.high)

    @property
    def bias_words(self) -> Array:
        """[channels, words]. A 32-bit sum may wrap on its way, so its bias may too."""
        words = self.bias.astype("<i8").view("<u4").reshape(-1, 2)
        return words[:, : self.sum_words].astype(UINT32)


def _fits_32_bits(values: Array) -> bool:
    least, most = limits(INT32)
    return bool(least <= values.min() and values.max() <= most)


def _short(sums: Sums, extremes: Array, gains: tuple[int, int]) -> Finish | None:
    # A channel without weights is all bias, and so can have any gain.
    weighted = sums.weights.any(axis=(1, 2, 3))
    least, most = np.where(weighted, gains[0], 0), np.where(weighted, gains[1], 30)
    form: Literal["shift", "high"]
    if sums.form == "shift":
        form, gain, scales = "shift", least, [np.minimum(sums.shift + least, 31)]
    else:
        spare = 31 - np.frexp(sums.multiplier)[1].astype(INT64)
        rest = sums.shift + spare - (0 if sums.form == "high" else 32)
        gain = np.clip(2 - rest, least, most)
        # The factor must be positive in 32 bits. Beyond 32, every shift rounds to zero.
        if (rest + gain).min() < 2 or abs(sums.zero_point) >= 2**30:
            return None
        form, scales = "high", [sums.multiplier << spare, 1 << (32 - np.minimum(rest + gain, 32))]
    if not _fits_32_bits((extremes + sums.bias) << gain):
        return None
    return Finish(form, sums, sums.bias << gain, gain, np.stack(scales, axis=1))


def _long(sums: Sums, extremes: Array) -> Finish | None:
    if np.any(sums.multiplier != 1) or sums.shift.max() + sums.zero_point.bit_length() > 61:
        return None
    bias = sums.bias + sums.addend + (np.int64(sums.zero_point) << sums.shift)
    first = np.minimum(sums.shift, 32)
    if not _fits_32_bits((extremes + bias) >> first):
        return None
    scales = [first, sums.shift - first] if sums.shift.max() > 32 else [first]
    return Finish("long", sums, bias, 0 * bias, np.stack(scales, axis=1))


def plan_finish(conv: Conv, dtype: DType, gains: tuple[int, int] = (0, 0)) -> Finish:
    """`gains` are the least and most bits by which the caller can scale a channel's products.

    Where 32 bits can't take the least of them, the form is `long` or `raw`, with no gain.
    """
    sums = plan_sums(conv, dtype)
    sums = replace(sums, zero_point=int(sums.zero_point))
    extremes = np.array(replace(conv, weights=sums.weights).sum_range(dtype))
    if sums.form != "wide" and (finish := _short(sums, extremes, gains)):
        return finish
    if sums.form in ("product", "wide") and (finish := _long(sums, extremes)):
        return finish
    return Finish("raw", sums, sums.bias, 0 * sums.bias, np.zeros((len(sums.bias), 0), INT64))
