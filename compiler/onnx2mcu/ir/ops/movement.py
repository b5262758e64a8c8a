"""Operators that rearrange values and keep their type and scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.graph import Input, Op, Tensor
from onnx2mcu.ir.ops.moving import Moving
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    Axis,
    AxisMap,
    Channels,
    Cut,
    Kept,
    Mixed,
    Picked,
    Relocation,
    RowWork,
    Shifted,
    broadcast_axes,
    kept_except,
)
from onnx2mcu.ir.types import (
    INT32,
    INT64,
    Array,
    DType,
    Shape,
    Type,
)


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced."""
    require(0 <= axis < len(shape), f"axis {axis} is outside shape {list(shape)}")
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@stored_as("Reshape", "shape")
@dataclass(frozen=True)
class Reshape(Moving):
    """Always a view."""

    shape: Shape

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        require(
            min(self.shape, default=0) >= 0 and math.prod(shape) == math.prod(self.shape),
            f"shape {list(shape)} cannot become {list(self.shape)}: the element counts differ",
        )
        return [Type(self.shape, dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [inputs[0].reshape(self.shape)]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        shape = inputs[0].shape
        places = {(math.prod(self.shape[:i]), size): i for i, size in enumerate(self.shape)}
        found = (places.get((math.prod(shape[:i]), size)) for i, size in enumerate(shape))
        return [tuple(Mixed() if to is None else Kept(to) for to in found)]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_channels(self, chosen: Channels) -> Op | None:
        return Reshape(chosen.shape)

    def for_positions(self, cut: Cut) -> Op | None:
        return Reshape(cut.shape) if cut.window.stride == cut.window.size else None

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return gradient.reshape(xs[0].shape)


@stored_as("Transpose", "perm")
@dataclass(frozen=True)
class Transpose(Moving):
    perm: tuple[int, ...]

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        require(
            sorted(self.perm) == list(range(len(shape))),
            f"perm {list(self.perm)} must name each axis of shape {list(shape)} once",
        )
        return [Type(tuple(shape[axis] for axis in self.perm), dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [inputs[0].transpose(self.perm)]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [tuple(Kept(self.perm.index(axis)) for axis in range(len(self.perm)))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.FROM_WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_channels(self, chosen: Channels) -> Op | None:
        return self

    def for_positions(self, cut: Cut) -> Op | None:
        return self


Rearrangement = Reshape | Transpose
"""Every other order of a tensor's elements that a layout can stand for is a chain of these."""


@stored_as("Slice", "starts steps shape")
@dataclass(frozen=True)
class Slice(Moving):
    """Along every axis, `shape` elements from `starts`, `steps` apart. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        for start, step, count, size in zip(
            self.starts, self.steps, self.shape, shape, strict=True
        ):
            assert not count or (0 <= start < size and 0 <= start + (count - 1) * step < size)
        return [Type(self.shape, dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        x = inputs[0][tuple(map(slice, self.starts, [None] * len(self.starts), self.steps))]
        return [np.asarray(x[tuple(map(slice, self.shape))])]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        ways = zip(self.starts, self.steps, self.shape, inputs[0].shape, strict=True)
        cut = [
            Shifted(axis, start, step)
            for axis, (start, step, count, size) in enumerate(ways)
            if start or count != size
        ]
        return [kept_except(len(self.shape), *cut)]

    def row_work(self, *inputs: Tensor) -> RowWork:
        keeps_rows = self.axis_maps(*inputs)[0][:2] == (Kept(0), Kept(1))
        return RowWork.BY_ROWS if keeps_rows else RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return Slice(moved.spread(self.starts, 0), moved.spread(self.steps, 1), moved.shape)

    def for_channels(self, chosen: Channels) -> Op | None:
        if self.steps[-1] != 1:
            return None
        start = int(np.searchsorted(chosen.inputs[0], self.starts[-1]))
        return Slice((*self.starts[:-1], start), self.steps, chosen.shape)

    def for_positions(self, cut: Cut) -> Op | None:
        axis = cut.window.to
        return Slice(with_size(self.starts, axis, 0), with_size(self.steps, axis, 1), cut.shape)


@stored_as("Expand", "shape")
@dataclass(frozen=True)
class Expand(Moving):
    """Repeats axes of size 1. The input has the output's rank."""

    shape: Shape

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        require(
            all(have in (1, want) for have, want in zip(shape, self.shape, strict=True)),
            f"shape {list(shape)} does not broadcast to {list(self.shape)}",
        )
        return [Type(self.shape, dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [np.broadcast_to(inputs[0], self.shape)]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [broadcast_axes(inputs[0].shape, self.shape)]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return Expand(moved.shape)

    def for_channels(self, chosen: Channels) -> Op | None:
        return Expand(chosen.shape)


@stored_as("Concat", "axis")
@dataclass(frozen=True)
class Concat(Moving):
    axis: int

    def infer(self, *inputs: Type) -> list[Type]:
        require(
            len({(with_size(shape, self.axis, 0), dtype) for shape, dtype in inputs}) == 1,
            f"inputs must agree in type and in every axis but {self.axis}, but they are "
            + ", ".join(f"{dtype.name}{list(shape)}" for shape, dtype in inputs),
        )
        total = sum(x.shape[self.axis] for x in inputs)
        return [Type(with_size(inputs[0].shape, self.axis, total), inputs[0].dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [np.concatenate(inputs, self.axis)]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        starts = accumulate((x.shape[self.axis] for x in inputs[:-1]), initial=0)
        return [kept_except(inputs[0].rank, Shifted(self.axis, -start)) for start in starts]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS if self.axis > 1 else RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return Concat(moved.one(self.axis))

    def for_positions(self, cut: Cut) -> Op | None:
        return self

    def for_channels(self, chosen: Channels) -> Op | None:
        return self


@stored_as("Pad", "before after value")
@dataclass(frozen=True)
class Pad(Moving):
    """Surrounds the input with a stored value. Other ways to pad are a Gather."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        assert min(self.before + self.after) >= 0
        return [Type(tuple(map(sum, zip(self.before, shape, self.after, strict=True))), dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        widths = list(zip(self.before, self.after, strict=True))
        return [np.pad(x, widths, constant_values=x.dtype.type(self.value))]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        sides = enumerate(zip(self.before, self.after, strict=True))
        padded = [Shifted(axis, -before) for axis, (before, after) in sides if before or after]
        return [kept_except(inputs[0].rank, *padded)]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return Pad(moved.spread(self.before, 0), moved.spread(self.after, 0), self.value)

    def for_channels(self, chosen: Channels) -> Op | None:
        return None if self.before[-1] or self.after[-1] else self

    def for_positions(self, cut: Cut) -> Op | None:
        axis, before, after = cut.window.to, cut.window.before, cut.window.after
        return Pad(
            with_size(self.before, axis, before), with_size(self.after, axis, after), self.value
        )

    @property
    def fills(self) -> tuple[float, ...]:
        return (self.value,)

    def carrying(self, dtype: DType, fills: Sequence[float]) -> Op:
        return replace(self, value=fills[0])


class IndexOutOfRange(InputError):
    """Where the generated C returns ONNX2MCU_INDEX_OUT_OF_RANGE."""


@stored_as("Gather", "axis")
@dataclass(frozen=True)
class Gather(Moving):
    """numpy.take of (data, indices). A negative index counts from the end."""

    axis: int

    def infer(self, *inputs: Type) -> list[Type]:
        data, indices = inputs
        require(indices.dtype in (INT32, INT64), f"indices are {indices.dtype.name}, not int32/64")
        return [Type(with_size(data.shape, self.axis, *indices.shape), data.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        data, indices = inputs
        size = data.shape[self.axis]
        outside = indices[(indices < -size) | (indices >= size)]
        if outside.size:
            raise IndexOutOfRange(f"index {outside[0]} is outside an axis of size {size}")
        return [np.asarray(np.take(data, indices, self.axis))]

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        (data, indices), axis = inputs, self.axis
        picked: Axis = Mixed(axis if indices.rank == 1 else None)
        if indices.data is not None and indices.rank == 1:
            picked = Picked(axis, indices.data[:, None].astype(INT64) % data.shape[axis])
        later = (Kept(old - 1 + indices.rank) for old in range(axis + 1, data.rank))
        of_indices = tuple(Kept(axis + old) for old in range(indices.rank))
        return [(*map(Kept, range(axis)), picked, *later), of_indices]

    def row_work(self, *inputs: Tensor) -> RowWork:
        is_table = inputs[1].data is not None and inputs[1].rank == 1
        return RowWork.BY_ROWS if is_table and self.axis > 0 else RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return Gather(moved.one(self.axis))

    def for_positions(self, cut: Cut) -> Op | None:
        return self

    def for_channels(self, chosen: Channels) -> Op | None:
        return None

    def operands(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[:1]
