"""Streaming statistics of a tensor, and the range that they call for.

Arrays here are [side, ...cells]. Side 0 is upwards and side 1 downwards, negated, so that both
are treated alike. A cell is a set of elements with one gain, such as a channel.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.types import Array, Shape

_KEPT = 8
_THINNING = 0.55
"""Tails fall off faster further out than among the values seen. Chosen by cross-validation."""
_FAR_TAIL = 12
"""Decay lengths that 16 bits leave room for."""
_PRIOR_DECAY = 0.15
"""The tail that is assumed, as a share of the range, in place of samples that are missing."""


class Extremes:
    """For each cell and side, the few largest of the samples' own extremes."""

    def __init__(self, shape: Shape, cells: Shape) -> None:
        self._axes = tuple(axis + 1 for axis, size in enumerate(cells) if size == 1)
        self.values_in_cell = math.prod(shape) // math.prod(cells)
        self.top = np.empty((0, 2, *cells), np.float32)
        """Largest first."""
        self.samples = 0
        self.is_finite = True

    def observe(self, stack: Array) -> None:
        sides = [stack.max(self._axes, keepdims=True), -stack.min(self._axes, keepdims=True)]
        if not np.isfinite(sides).all():
            self.is_finite = False
            finite = np.isfinite(stack)
            usual = np.where(finite, stack, 0).sum((0, *self._axes), keepdims=True)
            usual /= np.maximum(finite.sum((0, *self._axes), keepdims=True), 1)
            return self.observe(np.where(finite, stack, np.nan_to_num(usual)))
        known = np.concatenate([self.top, np.stack(sides, 1)])
        self.top = np.sort(known, 0)[::-1][: _KEPT + 1].copy()
        self.samples += len(stack)

    @staticmethod
    def joined(parts: Sequence["Extremes"]) -> "Extremes":
        whole = copy(parts[0])
        whole.top = np.sort(np.concatenate([part.top for part in parts]), 0)[::-1][: _KEPT + 1]
        whole.samples = sum(part.samples for part in parts)
        whole.is_finite = all(part.is_finite for part in parts)
        return whole

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value seen."""
        return -float(self.top[0, 1].max()), float(self.top[0, 0].max())


def _steadied(decay: Array, start: Array) -> Array:
    """A few samples often show too short a tail, so none is taken as shorter than the usual."""
    spans = np.broadcast_to(start.sum(0), decay.shape)
    varies = (decay > 0) & (spans > 0)
    if not varies.any():
        return decay
    usual = np.median(decay[varies] / spans[varies])
    return np.where(varies, np.maximum(decay, usual * spans), decay)


@dataclass(frozen=True)
class Tails:
    """An exponential tail on each side of each cell, which foresees values not yet seen.

    Arrays are [side, cell].
    """

    peak: Array
    start: Array
    decay: Array
    bound: Array
    """No value beyond it occurs, or matters."""
    rate: Array
    """[cell]: the share of values that lie beyond `start`."""

    @staticmethod
    def fit(seen: Extremes, low: float, high: float) -> "Tails":
        top = seen.top.astype(np.float64).reshape(len(seen.top), 2, -1)
        bound = np.broadcast_to(np.array([[high], [-low]]), top.shape[1:])
        top = np.clip(top, -bound[::-1], bound)
        beyond = min(len(top) - 1, (seen.samples + 2) // 4)
        missing = max(_KEPT // 2 - beyond, 0) * _PRIOR_DECAY * np.abs(top[0])
        excess = (top[:beyond] - top[beyond]).sum(0) + missing
        # Neighbours are alike, so a sample that passes `start` does so with several values.
        rate = max(beyond, 1) / seen.samples / math.sqrt(seen.values_in_cell)
        decay = _THINNING * _steadied(excess / max(beyond, _KEPT // 2), top[beyond])
        return Tails(top[0], top[beyond], decay, bound, np.full(top.shape[2], rate))

    @staticmethod
    def filling(seen: Extremes, low: float, high: float) -> "Tails":
        """Every value between the bounds is to be expected, whatever was seen."""
        ends = np.broadcast_to(np.array([[high], [-low]]), (2, seen.top[0, 0].size))
        return Tails(ends, ends, np.zeros_like(ends), ends, np.ones(ends.shape[1]))

    @staticmethod
    def joined(parts: Sequence["Tails"]) -> "Tails":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Tails(*(np.concatenate(column, -1) for column in columns))

    def clipping(self, limits: Array) -> Array:
        """[cell]: the mean squared error of saturating at `limits`, if the tail does not thin."""
        decay = np.maximum(self.decay / _THINNING, 1e-30)
        short = np.maximum(self.start - limits, 0)
        reached = self.rate * np.exp(-np.maximum(limits - self.start, 0) / decay)
        tail = np.minimum(2 * decay * (decay + short), np.maximum(self.bound - limits, 0) ** 2)
        # Short of `start`, ever more of the ordinary values are lost too.
        bulk = np.sqrt(self.rate) * short**2
        return np.asarray((reached * tail + bulk).sum(0))

    def best_limits(self, steps: int, margin: float = 1) -> Array:
        """The limits at which rounding to `steps` steps and clipping together are least,
        with their span times `margin`."""
        limits = self.start
        for _ in range(3):
            span = np.maximum(limits.sum(0), self.decay.sum(0)) + 1e-30
            odds = 12 * steps**2 * self.rate * self.decay / span
            limits = np.minimum(self.start + self.decay * np.log(np.maximum(odds, 1)), self.bound)
        if margin > 1:
            # Each open side takes its part of the wider span.
            is_open = limits < self.bound
            extra = (margin - 1) * limits.sum(0) / np.maximum(is_open.sum(0), 1)
            limits = np.minimum(limits + extra, self.bound)
        return limits

    def roomy_limits(self, is_centred: Array, headroom: float) -> Array:
        """For 16 bits, where headroom costs little: about twice what was seen, times `headroom`."""
        peak = np.where(is_centred, self.peak, np.maximum(self.peak, 0))
        half = np.where(is_centred, peak.sum(0) / 2, peak)
        if headroom > 1:
            # So few samples don't show which side a value keeps to, or which cells stay quiet.
            sizes = half.max(0)
            half = np.where(is_centred, sizes, np.maximum(sizes, np.median(sizes) / 2))
        foreseen = self.start + self.decay * _FAR_TAIL
        roomy = np.maximum(peak + half * (2 * headroom - 1), foreseen)
        return np.asarray(np.minimum(roomy, self.bound))
