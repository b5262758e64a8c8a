"""A strip: some pixels' windows as int16, laid out so that each is one contiguous run."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import INT8, Array

Axis = Literal["rows", "columns"]
HALF = 2
QUAD = 4
"""The products of one turn of a dot product's loop."""


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass(frozen=True)
class Strip:
    """A run of cells. A window is `cells` of them, and the next starts `step` cells later.

    Where windows slide `along` the columns, a cell is one column of a window, and likewise for
    rows. Otherwise it is a whole window. Sizes count int16 values.
    """

    window: Window
    depth: int
    """The input channels of one group."""
    by_words: bool
    """Each pixel's channels are whole, aligned words."""
    widens: bool
    along: Axis | None = None
    pixels: int = 1

    @property
    def cells(self) -> int:
        return self.window.size[self.along == "columns"] if self.along else 1

    @property
    def step(self) -> int:
        return self.window.strides[self.along == "columns"] if self.along else 1

    @property
    def cell(self) -> int:
        """Each cell starts on a word."""
        values = self.window.size[0] * self.window.size[1] // self.cells * self.depth
        return round_up(values, 2 if self.along else QUAD)

    @property
    def length(self) -> int:
        """Of a dot product. Zero weights meet whatever lies between and after the cells."""
        return round_up(self.cells * self.cell, QUAD)

    @property
    def pitch(self) -> int:
        return self.step * self.cell

    @property
    def nbytes(self) -> int:
        """A dot product loads one quad more than it uses."""
        return HALF * ((self.pixels - 1) * self.pitch + self.length + QUAD)

    @property
    def offset(self) -> int:
        """Added to each value: it is quicker to widen a word of bytes without signs."""
        return 128 if self.by_words and self.widens else 0

    def arrange(self, weights: Array) -> Array:
        """[outputs, length]: each weight at the place of its input in a window."""
        if self.offset:  # A word's even bytes come out first, then its odd ones.
            weights = weights.reshape(*weights.shape[:3], -1, 2, 2).swapaxes(-1, -2)
        if self.along == "columns":
            weights = weights.swapaxes(1, 2)
        cells = weights.reshape(len(weights), self.cells, -1)
        cells = np.pad(cells, [(0, 0), (0, 0), (0, self.cell - cells.shape[2])])
        rows = cells.reshape(len(weights), -1)
        return np.pad(rows, [(0, 0), (0, self.length - rows.shape[1])])


def layouts(conv: Conv, request: Request) -> list[Strip]:
    """The layouts that suit a layer, with one pixel each. The first shares no cells."""
    window, depth, dtype = conv.window, conv.weights.shape[3], request.x.dtype
    apart = Strip(window, depth, depth * dtype.itemsize % 4 == 0, dtype == INT8)
    axis = int(request.y.shape[2] > 1)
    if window.dilations[axis] > 1 or window.strides[axis] >= window.size[axis]:
        return [apart]
    return [apart, replace(apart, along="columns" if axis else "rows")]
