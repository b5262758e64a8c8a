"""Finds the parts of an output that have a range of their own."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.types import Array, Shape, along

_BAND = 2.0
"""The spreads within a part differ by at most this factor."""
_AMPLE = 16
"""Values that show an index's spread. With fewer, the bands widen to what chance explains."""
_FEW_INDICES = 8
"""An axis this short holds separate quantities, such as a regression's targets."""
_MANY_INDICES, _WIDE_BAND, _LEAST_SHARE = 32, 8.0, 0.05
"""A longer axis holds things of one kind, such as anchors or cells, of which some are always
quieter. A part there takes wide bands, and a share of the indices."""
_ACTIVE = 8
"""An index that is mostly clamped shows nothing of its range until it has moved so often."""
_RUNS_NAMED = 3


@dataclass(frozen=True, eq=False)
class Part:
    axis: int | None
    """None for the whole output."""
    indices: Array
    is_probability: bool

    def select(self, stack: Array) -> Array:
        """[sample, element]"""
        chosen = stack if self.axis is None else stack.take(self.indices, self.axis + 1)
        return chosen.reshape(len(stack), -1)

    def mask(self, shape: Shape) -> Array:
        """It broadcasts against the output."""
        if self.axis is None:
            return np.ones((1,) * len(shape), bool)
        return along(np.isin(np.arange(shape[self.axis]), self.indices), self.axis, len(shape))

    def __str__(self) -> str:
        if self.axis is None:
            return ""
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        names = [f"{run[0]}" if len(run) == 1 else f"{run[0]}:{run[-1] + 1}" for run in runs]
        listed = " and ".join(names[:_RUNS_NAMED]) + (" ..." if names[_RUNS_NAMED:] else "")
        return f"[{':, ' * self.axis}{listed}]"


def _by_index(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _spreads(deviations: Array, axis: int) -> Array:
    """Of each index, without its farthest values; 0 where it shows none."""
    rows = np.abs(_by_index(deviations, axis + 1))
    active = np.count_nonzero(rows, 1)
    kept = rows.shape[1] - active // 10
    rows.sort(1)
    rows[np.arange(rows.shape[1]) >= kept[:, None]] = 0
    spreads = np.sqrt(np.square(rows, dtype=np.float64).mean(1))
    return np.where(active >= min(_ACTIVE, rows.shape[1] / 2), spreads, 0)


def _bands(spreads: Array, evidence: int) -> Array:
    """A number for each index. Those that show no spread join the widest."""
    shown = np.where(spreads > 0, spreads, spreads.max() or 1)
    if evidence >= _AMPLE and len(spreads) <= _FEW_INDICES:
        return np.where(spreads > 0, np.arange(len(spreads)), np.argmax(spreads))
    width = _BAND * max(_AMPLE / evidence, 1) ** 2
    if len(spreads) <= _MANY_INDICES:
        return np.asarray(np.log(shown.max() / shown) // math.log(width))
    bands = np.log(shown.max() / shown) // math.log(max(width, _WIDE_BAND))
    numbers = np.unique(bands)
    for wider, band in zip(numbers[-2::-1], numbers[:0:-1], strict=True):
        if np.mean(bands == band) < _LEAST_SHARE:
            bands[bands == band] = wider
    return np.asarray(bands)


def guess_probabilities(stack: Array) -> Array:
    """Where nothing else is known, the elements that stay between 0 and 1."""
    between = ((stack >= 0) & (stack <= 1)).all(0)
    # In a sample or two, a logit may lie there by chance.
    return np.asarray(between & (between.all() or between.sum() * len(stack) >= _AMPLE))


def find_parts(stack: Array, probabilities: Array) -> list[Part]:
    """Along the axis whose indices are most unlike. Probabilities share one range by nature."""
    shape, nothing = stack.shape[1:], np.empty(0, np.int64)
    if probabilities.all() or math.prod(shape) <= 1:
        return [Part(None, nothing, bool(probabilities.all()))]
    deviations = stack - np.median(stack, 0)
    splits = []
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        is_probability = _by_index(probabilities, axis).all(1)
        spreads = _spreads(deviations, axis)[~is_probability]
        shown = spreads[spreads > 0] if spreads.any() else np.ones(1)
        is_long = len(spreads) > _MANY_INDICES
        ratio = shown.max() / np.quantile(shown, _LEAST_SHARE * is_long, method="lower")
        # Among many indices some differ by chance, so a short axis has the benefit of the doubt.
        unlikeness = is_probability.any(), ratio / (_WIDE_BAND if is_long else 1)
        splits.append((unlikeness, axis, is_probability, spreads))
    _, axis, is_probability, spreads = max(splits, key=lambda split: split[0])
    bands, others = _bands(spreads, stack.size // shape[axis]), np.flatnonzero(~is_probability)
    parts = [Part(axis, others[bands == band], False) for band in np.unique(bands)]
    if is_probability.any():
        parts.append(Part(axis, np.flatnonzero(is_probability), True))
    return parts if len(parts) > 1 else [Part(None, nothing, False)]
