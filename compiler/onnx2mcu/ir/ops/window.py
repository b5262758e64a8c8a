"""The geometry that convolution and pooling share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx2mcu.errors import require
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    Axis,
    AxisMap,
    Cut,
    Kept,
    Windowed,
)
from onnx2mcu.ir.types import FLOAT, Array, Shape

Pair = tuple[int, int]


@stored_as("Window", "size strides dilations before after")
@dataclass(frozen=True)
class Window:
    """Slides over axes 1 and 2 of [batch, rows, columns, channels]. Pairs are (rows, columns).

    A 1-D signal lies along the rows, so that it can be streamed.
    """

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def span(self) -> Pair:
        rows, columns = ((k - 1) * d + 1 for k, d in zip(self.size, self.dilations, strict=True))
        return rows, columns

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    @property
    def is_pointwise(self) -> bool:
        return self.size == self.strides == (1, 1) and not self.is_padded

    def positions(self, shape: Shape) -> Pair:
        """The output's rows and columns."""
        require(len(shape) == 4, f"a window needs 4 axes, not shape {list(shape)}")
        for name in ("size", "strides", "dilations"):
            values = list(getattr(self, name))
            require(min(values) >= 1, f"the kernel's {name} {values} must be at least 1")
        pads = [*self.before, *self.after]
        require(min(pads) >= 0, f"pads {pads} must not be negative")
        padded = [shape[1 + i] + self.before[i] + self.after[i] for i in (0, 1)]
        require(
            all(self.span[i] <= padded[i] for i in (0, 1)),
            f"the kernel spans {list(self.span)}, more than the padded input's {padded}",
        )
        rows, columns = ((padded[i] - self.span[i]) // self.strides[i] + 1 for i in (0, 1))
        return rows, columns

    def taps(self, x: Array, fill: float) -> Array:
        """A view [batch, rows, columns, kernel rows, kernel columns, channels]."""
        if self.is_padded:
            widths = [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)]
            x = np.pad(x, widths, constant_values=x.dtype.type(fill))
        (sy, sx), (dy, dx) = self.strides, self.dilations
        view = sliding_window_view(x, self.span, axis=(1, 2))
        return np.moveaxis(view[:, ::sy, ::sx, :, ::dy, ::dx], 3, -1)

    @staticmethod
    def of(rows: Windowed, columns: Windowed) -> "Window":
        return Window(
            (rows.size, columns.size),
            (rows.stride, columns.stride),
            (rows.dilation, columns.dilation),
            (rows.before, columns.before),
            (rows.after, columns.after),
        )

    def for_positions(self, cut: Cut) -> "Window":
        sides = self.axis_map(Kept(3))
        rows, columns = (cut.window if axis == cut.window.to else sides[axis] for axis in (1, 2))
        assert isinstance(rows, Windowed) and isinstance(columns, Windowed)
        return Window.of(rows, columns)

    def axis_map(self, channels: Axis) -> AxisMap:
        sides = zip(
            (1, 2), self.size, self.strides, self.dilations, self.before, self.after, strict=True
        )
        return (Kept(0), *(Windowed(*side) for side in sides), channels)

    def handed_back(self, shape: Shape, of_tap: Callable[[int, int], Array]) -> Array:
        """A stack of `shape`: the sum of what each tap gives, `merged`, to the place it read."""
        samples, batch, rows, columns, channels = shape
        (top, left), (bottom, right) = self.before, self.after
        sizes = samples * batch, top + rows + bottom, left + columns + right, channels
        padded, (height, width) = np.zeros(sizes, FLOAT), self.positions(shape[1:])
        (sy, sx), (dy, dx) = self.strides, self.dilations
        for row, column in np.ndindex(self.size):
            padded[:, row * dy :: sy, column * dx :: sx][:, :height, :width] += of_tap(row, column)
        return padded[:, top : top + rows, left : left + columns].reshape(shape)


def merged(stack: Array) -> Array:
    """The samples of a stack joined to the next axis, such as a window's batch."""
    return stack.reshape(len(stack) * stack.shape[1], *stack.shape[2:])
