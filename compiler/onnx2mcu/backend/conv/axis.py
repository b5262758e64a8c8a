"""Where a window lies along one axis. Convolutions and pools all take their indices from here."""

import math
from dataclasses import dataclass

from onnx2mcu.backend.index import Index
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.types import Shape


@dataclass(frozen=True)
class WindowAxis:
    """Its methods that take an Index give C."""

    inputs: int
    outputs: int
    size: int
    stride: int
    dilation: int
    before: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """The padding that the last window reaches."""
        return max((self.outputs - 1) * self.stride - self.before + self.span - self.inputs, 0)

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def clear_outputs(self) -> range:
        """Those whose windows reach no padding."""
        last = min((self.inputs + self.before - self.span) // self.stride, self.outputs - 1)
        return range(math.ceil(self.before / self.stride), last + 1)

    def reach(self, outputs: int) -> int:
        """The span of so many neighbouring windows."""
        return (outputs - 1) * self.stride + self.span

    def start(self, output: Index | str | int) -> Index:
        """Where an output's window starts in the input."""
        return Index.of(output) * self.stride - self.before

    def tap(self, start: Index | str, tap: Index | str | int) -> Index:
        return Index.of(start) + Index.of(tap) * self.dilation

    def inside(self, place: Index | str, length: int = 1) -> str:
        """Whether `length` inputs from `place` on exist. Empty where there is no padding."""
        if not self.is_padded:
            return ""
        assert length <= self.inputs
        return f"(unsigned){Index.of(place).operand} < {self.inputs - length + 1}u"

    def outside(self, place: Index | str) -> str:
        return f"(unsigned){Index.of(place).operand} >= {self.inputs}u"

    def first_tap(self, start: Index | str) -> str:
        """The first that lies in the input."""
        if not self.before:
            return "0"
        return f"o2m_max_i32({self._taps_in(0 - Index.of(start))}, 0)"

    def last_tap(self, start: Index | str) -> str:
        """One past the last that lies in the input. In the far padding, it may be negative."""
        if not self.after:
            return str(self.size)
        return f"o2m_min_i32({self._taps_in(self.inputs - Index.of(start))}, {self.size})"

    def _taps_in(self, distance: Index) -> str:
        if self.dilation == 1:
            return str(distance)
        return f"{(distance + (self.dilation - 1)).operand} / {self.dilation}"


def axes_of(window: Window, shape: Shape) -> tuple[WindowAxis, WindowAxis]:
    """Down the rows and across the columns of an input."""
    parts = window.positions(shape), window.size, window.strides, window.dilations, window.before
    down, across = (WindowAxis(shape[1 + i], *(part[i] for part in parts)) for i in (0, 1))
    return down, across
