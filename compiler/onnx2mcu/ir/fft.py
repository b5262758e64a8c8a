"""The plan of an FFT, which works in place by decimation in time, and its result in 32 bits.

Nothing is scaled between stages. Every value on the way is a sum of samples, each turned by some
angle, so none is larger than the sum of the samples' magnitudes.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2mcu.ir.types import INT32, INT64, Array, limits

MOST_TOTAL = 2**30 - 2**24
"""Of the samples' magnitudes. Two values can then be added, rounding errors included."""
LONGEST = 1 << 16


def in_q31(numbers: Array) -> Array:
    """Complex numbers as pairs of int32 with 31 fraction bits."""
    pairs = np.stack([numbers.real, numbers.imag], -1)
    return np.asarray(np.clip(np.rint(pairs * 2.0**31), *limits(INT32)), INT32)


def _roots(turns: Array) -> Array:
    return np.exp(-2j * np.pi * turns)


@dataclass(frozen=True)
class Butterflies:
    """Joins `radix` transforms of `span` points each."""

    radix: int
    span: int

    @property
    def twiddles(self) -> Array:
        """[span, radix - 1]. The first stage has none."""
        places = np.arange(self.span if self.span > 1 else 0)
        return _roots(np.outer(places, np.arange(1, self.radix)) / (self.radix * self.span))

    @property
    def roots(self) -> Array:
        """Of unity, for an odd radix. The others need only signs."""
        return _roots(np.arange(self.radix if self.radix % 2 else 0) / self.radix)


@dataclass(frozen=True)
class Fft:
    length: int
    is_complex: bool

    @property
    def is_halved(self) -> bool:
        """Pairs of real samples count as complex ones, and a last step parts their spectra."""
        return not self.is_complex and self.length % 2 == 0

    @property
    def points(self) -> int:
        return self.length // 2 if self.is_halved else self.length

    @property
    def bins(self) -> int:
        return self.length if self.is_complex else self.length // 2 + 1

    @cached_property
    def stages(self) -> list[Butterflies]:
        """The largest radix comes first, where it needs no twiddles."""
        rest, radices = self.points, []
        for radix in (4, *range(2, math.isqrt(rest) + 1)):
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        radices = sorted([*radices, rest] if rest > 1 else radices, reverse=True)
        return [Butterflies(radix, math.prod(radices[:i])) for i, radix in enumerate(radices)]

    @property
    def parting_twiddles(self) -> Array:
        return _roots(np.arange(self.points // 2 + 1 if self.is_halved else 0) / self.length)

    def places(self, start: int, count: int) -> Array:
        """Where the values of a frame go among the 2 * points numbers that are transformed."""
        order = np.zeros(1, INT64)
        for stage in self.stages:
            order = np.add.outer(np.arange(stage.radix), order * stage.radix).ravel()
        if self.is_complex:
            numbers = (2 * start + np.arange(count)) % (2 * self.length)
        else:
            numbers = (start + np.arange(count)) % self.length * (1 if self.is_halved else 2)
        return np.asarray(2 * np.argsort(order)[numbers // 2] + numbers % 2)

    def in_integers(self, values: Array, start: int) -> Array:
        """int64 [frames, values] to [frames, bins, 2], as the C computes it."""
        data: Array = np.zeros((len(values), 2 * self.points), INT64)
        data[:, self.places(start, values.shape[1])] = values
        for stage in self.stages:
            data = _joined(data.reshape(-1, stage.radix, stage.span, 2), stage)
        data = data.reshape(len(values), self.points, 2)
        if self.is_halved:
            return _parted(data, in_q31(self.parting_twiddles))
        return data[:, : self.bins]


def _half_turned(z: Array, w: Array) -> Array:
    """z * w / 2, from the high words of four products."""
    a, b, c, s = z[..., 0], z[..., 1], w[..., 0], w[..., 1]
    return np.stack([(a * c >> 32) - (b * s >> 32), (a * s >> 32) + (b * c >> 32)], -1)


def _conjugate(z: Array) -> Array:
    return np.asarray(z * [1, -1])


def _times_minus_i(z: Array) -> Array:
    return _conjugate(z[..., ::-1])


def _joined(data: Array, stage: Butterflies) -> Array:
    """One stage on [blocks, radix, span, 2]."""
    terms = data.swapaxes(0, 1).copy()
    if stage.span > 1:
        terms[1:] = 2 * _half_turned(terms[1:], in_q31(stage.twiddles.T)[:, None])
    if stage.radix == 2:
        results = [terms[0] + terms[1], terms[0] - terms[1]]
    elif stage.radix == 4:
        a, b, c, d = terms
        turned = _times_minus_i(b - d)
        results = [a + c + b + d, a - c + turned, a + c - b - d, a - c - turned]
    else:
        results = _odd_butterfly(terms, in_q31(stage.roots))
    return np.stack(results, 1)


def _odd_butterfly(terms: Array, roots: Array) -> list[Array]:
    radix, pairs = len(terms), np.arange(1, len(terms) // 2 + 1)
    sums, differences = terms[pairs] + terms[-pairs], terms[pairs] - terms[-pairs]
    results = [terms.sum(0)] * radix
    for k in pairs:
        cosines, sines = roots[pairs * k % radix].T.reshape(2, -1, 1, 1, 1)
        even = terms[0] + 2 * (sums * cosines >> 32).sum(0)
        odd = _times_minus_i(2 * (differences * sines >> 32).sum(0))
        results[k], results[-k] = even - odd, even + odd
    return results


def _parted(data: Array, twiddles: Array) -> Array:
    data = np.concatenate([data, data[:, :1]], 1)
    low = np.arange(len(twiddles))
    high = data.shape[1] - 1 - low
    one, other = data[:, low], _conjugate(data[:, high])
    even, odd = (one + other) >> 1, _half_turned(_times_minus_i(one - other), twiddles)
    data[:, low] = even + odd
    data[:, high] = _conjugate(even - odd)
    return data
