"""Operators that order the values along an axis, and keep the input's rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.along_axis import AlongAxis
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    Effect,
)
from onnx2mcu.ir.types import FLOAT, INT64, Array, Type


@stored_as("ArgReduce", "axis largest last")
@dataclass(frozen=True)
class ArgReduce(AlongAxis):
    """The int64 position of the largest or smallest value; of equals, the first or the last."""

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

    @property
    def effect(self) -> Effect:
        return Effect.RANKS

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return inputs[0].shape[self.axis] - 1

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return np.zeros(xs[0].shape, FLOAT)


@stored_as("TopK", "axis count largest")
@dataclass(frozen=True)
class TopK(AlongAxis):
    """The best `count` values in order, and their int64 positions. Of equals, the first leads.

    A NaN is larger than any number.
    """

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

    @property
    def effect(self) -> Effect:
        return Effect.SELECTS

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return bounds[0]

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        _, best = replace(self, axis=self.axis + 1).run(xs[0])
        result = np.zeros(xs[0].shape, FLOAT)
        np.put_along_axis(result, best, gradient, self.axis + 1)
        return result
