"""What is special about a graph input: pixel values, and features of unlike ranges."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import FLOAT, Array, along
from onnx2mcu.quantize.calibrated.ties import tie_gains

_FEWEST_LEVELS = 32
_UNLIKE = 8
"""How many times narrower than the whole the features must be, in the root mean square."""
_SOMEWHAT_UNLIKE = 1.5
"""Enough where one scale has proved too coarse."""


@dataclass(frozen=True)
class ByteLevels:
    """All values are whole multiples of `step`, and a byte can count them."""

    step: float
    below: int
    """The steps below zero."""


class Levels:
    """The distinct values of an input, for as long as they could be bytes."""

    def __init__(self) -> None:
        self._values: Array | None = np.empty(0, FLOAT)

    def observe(self, stack: Array) -> None:
        if self._values is not None:
            values = np.union1d(self._values, stack)
            self._values = values if len(values) <= 256 else None

    def grid(self) -> ByteLevels | None:
        if self._values is None or not np.isfinite(self._values).all():
            return None
        if len(self._values) < _FEWEST_LEVELS:
            return None
        values = self._values.astype(np.float64)
        span = values[-1] - values[0]
        step = span / np.rint(span / np.diff(values).min())
        counts = np.rint(values / step)
        below, above = max(-int(counts[0]), 0), max(int(counts[-1]), 0)
        if below + above > 255 or np.abs(values / step - counts).max() > 0.1:
            return None
        return ByteLevels(float(step), below and below + (255 - below - above + 1) // 2)


def grid_of(stack: Array) -> ByteLevels | None:
    levels = Levels()
    levels.observe(stack)
    return levels.grid()


def _unlikeness(stack: Array, numbers: Array) -> float:
    """How much finer the features' own scales would be than one for all."""
    if numbers.size == 1:
        return 0
    rows = np.moveaxis(stack, int(np.argmax(numbers.shape)) + 1, 0).reshape(numbers.size, -1)
    whole, ratios = max(stack.max(), 0) - min(stack.min(), 0), []
    for number in np.unique(numbers):
        values = rows[numbers.ravel() == number]
        span = np.ptp(values)
        # A feature that hardly ever moves, like a corner pixel, shows nothing of its range.
        ratios.append(whole / span if span and values.std() > span / 16 else 1)
    return math.sqrt(np.mean(np.square(ratios, dtype=np.float64)))


def _candidates(stack: Array, least: float) -> list[int]:
    if stack.dtype != FLOAT or len(stack) < 2 or not np.isfinite(stack).all() or grid_of(stack):
        return []
    shape = stack.shape[1:]
    features = [along(np.arange(size), axis, len(shape)) for axis, size in enumerate(shape)]
    return [axis for axis, own in enumerate(features) if _unlikeness(stack, own) >= least]


def feature_axes(
    model: Model, stacks: Sequence[Array], floats: Collection[Node], is_eager: bool
) -> list[int | None]:
    """For each input, the axis along which it needs a scale for each feature, if any.

    Only what is left once the readers' ties are made counts: a window that slides along an axis
    needs one scale there.
    """
    axes: list[int | None] = [None] * len(stacks)
    for index, (tensor, stack) in enumerate(zip(model.graph.inputs, stacks, strict=True)):
        best = _SOMEWHAT_UNLIKE if is_eager else _UNLIKE
        for axis in _candidates(stack, best):
            ties = tie_gains(
                model, [*axes[:index], axis, *axes[index + 1 :]], floats, {} if is_eager else None
            )
            if (gain := _unlikeness(stack, ties.numbers[tensor])) >= best:
                best, axes[index] = gain, axis
    return axes
