"""Operators that look along whole axes. All keep the input's rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.types import FLOAT, INT64, Array, DType, Shape, Type


def _reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    assert list(axes) == sorted(set(axes))
    for axis in axes:
        shape = with_size(shape, axis, 1)
    return shape


def _float_only(op: Op, x: Type, axes: tuple[int, ...]) -> list[Type]:
    require(x.dtype == FLOAT, f"{op.label} needs floats, not {x.dtype.name}")
    _reduced(x.shape, axes)
    return [x]


@dataclass(frozen=True)
class Reduce(Op):
    """Over sorted axes. A sum or product is taken in `dtype`, which wraps; a mean is of floats."""

    kind: Literal["sum", "mean", "prod", "max", "min"]
    axes: tuple[int, ...]
    dtype: DType = FLOAT

    @property
    def label(self) -> str:
        return f"Reduce{self.kind.title()}"

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        assert self.dtype == dtype or (self.kind == "sum" and FLOAT not in (dtype, self.dtype))
        assert self.kind != "mean" or dtype == FLOAT
        return [Type(_reduced(shape, self.axes), self.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        wide = inputs[0].astype(np.float64 if self.dtype == FLOAT else self.dtype)
        return [
            np.asarray(getattr(np, self.kind)(wide, self.axes, keepdims=True)).astype(self.dtype)
        ]


@dataclass(frozen=True)
class ArgReduce(Op):
    """The int64 position of the largest or smallest value; of equals, the first or the last."""

    axis: int
    largest: bool = True
    last: bool = False

    @property
    def label(self) -> str:
        return "ArgMax" if self.largest else "ArgMin"

    def infer(self, *inputs: Type) -> list[Type]:
        return [Type(with_size(inputs[0].shape, self.axis, 1), INT64)]

    def run(self, *inputs: Array) -> list[Array]:
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = (x.argmax if self.largest else x.argmin)(self.axis, keepdims=True).astype(INT64)
        return [x.shape[self.axis] - 1 - found if self.last else found]


@dataclass(frozen=True)
class TopK(Op):
    """The best `count` values in order, and their int64 positions. Of equals, the first leads.

    A NaN is larger than any number.
    """

    axis: int
    count: int
    largest: bool = True

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        output, size = with_size(shape, self.axis, self.count), shape[self.axis]
        require(0 <= self.count <= size, f"k is {self.count}, but the axis has {size} values")
        return [Type(output, dtype), Type(output, INT64)]

    def run(self, *inputs: Array) -> list[Array]:
        (x,), axis = inputs, self.axis
        if self.largest:
            order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
        else:
            order = np.argsort(x, axis, "stable")
        best = np.take(order, range(self.count), axis).astype(INT64)
        return [np.take_along_axis(x, best, axis), best]


@dataclass(frozen=True)
class CumSum(Op):
    """Inclusive and forward."""

    axis: int

    def infer(self, *inputs: Type) -> list[Type]:
        _reduced(inputs[0].shape, (self.axis,))
        return [inputs[0]]

    def run(self, *inputs: Array) -> list[Array]:
        return [np.cumsum(inputs[0], self.axis, inputs[0].dtype)]


@dataclass(frozen=True)
class Softmax(Op):
    """Of floats. In integers it is written with Reduce and Elementwise."""

    axis: int
    log: bool = False

    @property
    def label(self) -> str:
        return "LogSoftmax" if self.log else "Softmax"

    def infer(self, *inputs: Type) -> list[Type]:
        return _float_only(self, inputs[0], (self.axis,))

    def run(self, *inputs: Array) -> list[Array]:
        shifted = inputs[0].astype(np.float64) - inputs[0].max(self.axis, keepdims=True)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return [(shifted - np.log(total) if self.log else np.exp(shifted) / total).astype(FLOAT)]


@dataclass(frozen=True)
class Normalize(Op):
    """x / sqrt(mean(x * x) + epsilon) over sorted axes, after x -= mean(x) if `center`.

    Of floats. In integers it is written with Reduce and Elementwise.
    """

    axes: tuple[int, ...]
    epsilon: float
    center: bool = True

    def infer(self, *inputs: Type) -> list[Type]:
        return _float_only(self, inputs[0], self.axes)

    def run(self, *inputs: Array) -> list[Array]:
        x = inputs[0].astype(np.float64)
        if self.center:
            x = x - x.mean(self.axes, keepdims=True)
        return [(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon)).astype(FLOAT)]
