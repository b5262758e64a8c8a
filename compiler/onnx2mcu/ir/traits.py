"""The words in which an operator describes itself. `graph.Op` asks the questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from onnx2mcu.ir.types import Array, Shape


class Effect(Enum):
    """What the values of an operator's first output are. Take the first that is true."""

    MOVES = auto()
    """Copies of its operands' values, or its `fills`, in places that no value decides."""
    SELECTS = auto()
    """Values of its operand, chosen by comparing them with each other."""
    CLAMPS = auto()
    """Its operand's values in their places, or the `fills` that bound them."""
    RANKS = auto()
    """Positions, found by comparing its operand's values with each other."""
    CONVERTS = auto()
    """The same real numbers, as stored integers or as floats."""
    LINEAR = auto()
    """Sums of its one operand's values with fixed weights, and no offset."""
    OTHER = auto()

    @property
    def keeps_values(self) -> bool:
        """It makes no new values, so it never rounds and commutes with quantization."""
        return self in (Effect.MOVES, Effect.SELECTS, Effect.CLAMPS)


class RowWork(Enum):
    """How every kernel of an operator lets calls share its work. `rows.py` says what a row is."""

    WHOLE = auto()
    """One call does it all."""
    BY_ROWS = auto()
    """A call writes some rows, and touches only the rows that the operator's axes say it reads."""
    FROM_WHOLE = auto()
    """A call writes some rows, and may read all of the inputs."""
    ACCUMULATES = auto()
    """A call reads some rows, and holds the result so far in the output."""


@dataclass(frozen=True)
class Kept:
    """Output index i reads index i."""

    to: int
    alike: bool = True
    """False where each index has parameters of its own."""

    def sources(self, count: int) -> Array:
        return np.arange(count)

    def reads(self, first: int, last: int, size: int) -> range:
        return range(first, last)


@dataclass(frozen=True)
class Shifted:
    """Output index i reads `start + i * step`, or nothing outside. A broadcast has step 0."""

    to: int
    start: int = 0
    step: int = 1

    def sources(self, count: int) -> Array:
        return self.start + self.step * np.arange(count)

    def reads(self, first: int, last: int, size: int) -> range:
        low, high = sorted(self.start + self.step * index for index in (first, last - 1))
        return _inside(low, high + 1, size)


@dataclass(frozen=True)
class Windowed:
    """Output index i reads `size` taps, `dilation` apart, from `i * stride - before` on."""

    to: int
    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def reads(self, first: int, last: int, size: int) -> range:
        end = (last - 1) * self.stride - self.before + (self.size - 1) * self.dilation + 1
        return _inside(first * self.stride - self.before, end, size)


@dataclass(frozen=True, eq=False)
class Picked:
    """Output index i reads the indices `table[i]`."""

    to: int
    table: Array

    def reads(self, first: int, last: int, size: int) -> range:
        part = self.table[first:last]
        return range(int(part.min()), int(part.max()) + 1)


@dataclass(frozen=True)
class Mixed:
    """An output may read any index. This is never wrong."""

    to: int | None = None
    unordered: bool = False
    """All such axes are one set of values, which may lie in any order and on any number of axes."""

    def reads(self, first: int, last: int, size: int) -> range:
        return range(size)


Axis = Kept | Shifted | Windowed | Picked | Mixed
"""What becomes of one axis of an input. `to` is the outputs' axis that takes its place, and
`reads` gives the indices, of `size`, that the outputs [first, last) along it need."""
AxisMap = tuple[Axis, ...]
"""For each axis of one input."""


def _inside(low: int, high: int, size: int) -> range:
    return range(min(max(low, 0), size), min(max(high, 0), size))


def kept_except(rank: int, *others: Axis) -> AxisMap:
    """Axes that stay in their places, of which `others` are not simply kept."""
    given = {axis.to: axis for axis in others}
    return tuple(given.get(index, Kept(index)) for index in range(rank))


def broadcast_axes(shape: Shape, output: Shape) -> AxisMap:
    pairs = enumerate(zip(shape, output, strict=True))
    return tuple(Kept(i) if have == want else Shifted(i, step=0) for i, (have, want) in pairs)


def stay_in_place(axes: AxisMap) -> bool:
    return all(axis.to == index for index, axis in enumerate(axes))


def worked_on(axes: AxisMap) -> list[int]:
    """The axes along which the operator does more than repeat itself."""
    return [index for index, axis in enumerate(axes) if not (isinstance(axis, Kept) and axis.alike)]


@dataclass(frozen=True)
class Relocation:
    """Where the axes that an operator works on lie in other tensors, whose other axes it keeps."""

    places: Mapping[int, tuple[int, ...]]
    """One new axis for each, but any number for those that are `unordered`."""
    shape: Shape
    """Of the new first output."""

    def one(self, axis: int) -> int:
        (place,) = self.places[axis]
        return place

    def many(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({place for axis in axes for place in self.places[axis]}))

    def spread(self, values: Sequence[int], elsewhere: int) -> tuple[int, ...]:
        """An attribute that has a value for each axis."""
        given = {self.one(axis): values[axis] for axis in self.places}
        return tuple(given.get(axis, elsewhere) for axis in range(len(self.shape)))


@dataclass(frozen=True)
class Cut:
    """Some positions along one axis of the output, with the inputs cut to just what they read."""

    positions: range
    window: Windowed
    """How they read what is left of the first input. Its `to` is the output's axis."""
    shape: Shape
    """Of the new output."""
    is_kept: bool
    """The operator only repeats itself along that axis."""


@dataclass(frozen=True, eq=False)
class Channels:
    """The old channel that each new one stands for, in order. Some may be left out, or repeated.

    A tensor's channels are its last axis. The choice agrees with the operator's axis maps.
    """

    inputs: Sequence[Array]
    outputs: Array
    shape: Shape
    """Of the new output."""
