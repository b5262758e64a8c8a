"""Operators that scale each value by its fellows along whole axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.along_axis import AlongAxis
from onnx2mcu.ir.ops.reduction import reduced
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Channels,
    Effect,
    Mixed,
    Relocation,
    RowWork,
    kept_except,
)
from onnx2mcu.ir.types import (
    FLOAT,
    Array,
    Type,
)


def _float_only(op: Op, x: Type, axes: tuple[int, ...]) -> list[Type]:
    require(x.dtype == FLOAT, f"{op.label} needs floats, not {x.dtype.name}")
    reduced(x.shape, axes)
    return [x]


@stored_as("Softmax", "axis log")
@dataclass(frozen=True)
class Softmax(AlongAxis):
    """Of floats. In integers it is written with Reduce and Elementwise."""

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

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return 2 * bounds[0] + math.log(inputs[0].shape[self.axis]) if self.log else 1.0

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        if self.log:
            return np.asarray(gradient - np.exp(y) * gradient.sum(self.axis + 1, keepdims=True))
        return np.asarray(y * (gradient - (gradient * y).sum(self.axis + 1, keepdims=True)))

    @property
    def output_range(self) -> tuple[float, float]:
        return (-math.inf, 0) if self.log else (0, 1)


@stored_as("Normalize", "axes epsilon center")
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

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [kept_except(inputs[0].rank, *(Mixed(axis, unordered=True) for axis in self.axes))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return replace(self, axes=moved.many(self.axes))

    def for_channels(self, chosen: Channels) -> Op | None:
        return self

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return math.sqrt(math.prod(inputs[0].shape[axis] for axis in self.axes))

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        def mean(values: Array) -> Array:
            return np.asarray(values.mean(tuple(axis + 1 for axis in self.axes), keepdims=True))

        (x,) = xs
        if self.center:
            x, gradient = x - mean(x), gradient - mean(gradient)
        return np.asarray((gradient - y * mean(gradient * y)) / np.sqrt(mean(x * x) + self.epsilon))
