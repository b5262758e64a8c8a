"""Operators that rearrange values and keep their type and scale."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array, Shape, Type, along, limits


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced."""
    require(0 <= axis < len(shape), f"axis {axis} is outside shape {list(shape)}")
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@dataclass(frozen=True)
class Reshape(Op):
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


@dataclass(frozen=True)
class Transpose(Op):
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


@dataclass(frozen=True)
class Slice(Op):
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


@dataclass(frozen=True)
class Expand(Op):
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


@dataclass(frozen=True)
class Concat(Op):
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


@dataclass(frozen=True)
class Pad(Op):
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


class IndexOutOfRange(InputError):
    """Where the generated C returns ONNX2MCU_INDEX_OUT_OF_RANGE."""


@dataclass(frozen=True)
class Gather(Op):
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


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """Interpolates along an axis: y[i] = sum over t of weights[i, t] * x[indices[i, t]].

    An integer input has int32 weights with `shift` fraction bits, rounds half up and saturates.
    """

    axis: int
    indices: Array
    weights: Array
    shift: int = 0

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        output = with_size(shape, self.axis, len(self.indices))
        assert self.indices.ndim == 2 and self.indices.shape == self.weights.shape
        assert self.indices.min() >= 0 and self.indices.max() < shape[self.axis]
        assert self.weights.dtype == (FLOAT if dtype == FLOAT else INT32)
        return [Type(output, dtype)]

    def macs(self, *inputs: Type) -> int:
        return math.prod(self.infer(*inputs)[0].shape) * int(self.indices.shape[1])

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        wide = x if x.dtype == FLOAT else x.astype(INT64)
        sums = np.asarray(
            sum(
                np.take(wide, index, self.axis) * along(weight, self.axis, x.ndim)
                for index, weight in zip(self.indices.T, self.weights.T, strict=True)
            )
        )
        if x.dtype != FLOAT:
            sums = np.clip((sums + (1 << self.shift >> 1)) >> self.shift, *limits(x.dtype))
        return [sums.astype(x.dtype)]
