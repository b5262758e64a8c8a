"""Operators that combine the values along whole axes. All keep the input's rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.along_axis import AlongAxis
from onnx2mcu.ir.ops.movement import with_size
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
    DType,
    Shape,
    Type,
)


def reduced(shape: Shape, axes: tuple[int, ...]) -> Shape:
    assert list(axes) == sorted(set(axes))
    for axis in axes:
        shape = with_size(shape, axis, 1)
    return shape


@stored_as("Reduce", "kind axes dtype")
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
        return [Type(reduced(shape, self.axes), self.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        wide = inputs[0].astype(np.float64 if self.dtype == FLOAT else self.dtype)
        return [
            np.asarray(getattr(np, self.kind)(wide, self.axes, keepdims=True)).astype(self.dtype)
        ]

    @property
    def effect(self) -> Effect:
        if self.kind == "prod":
            return Effect.OTHER
        return Effect.SELECTS if self.kind in ("max", "min") else Effect.LINEAR

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [kept_except(inputs[0].rank, *(Mixed(axis, unordered=True) for axis in self.axes))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.ACCUMULATES if 1 in self.axes else RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return replace(self, axes=moved.many(self.axes))

    def for_channels(self, chosen: Channels) -> Op | None:
        return self

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        count = math.prod(inputs[0].shape[axis] for axis in self.axes)
        if self.kind == "prod":
            with np.errstate(over="ignore"):
                return float(np.float64(bounds[0]) ** count)
        return bounds[0] * (count if self.kind == "sum" else 1)

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        (x,) = xs
        if self.effect is Effect.SELECTS:
            return np.asarray(gradient * (x == y))
        if self.kind == "prod":
            return np.asarray(gradient * _product_of_others(x, tuple(a + 1 for a in self.axes)))
        share = np.float32(y.size / x.size if self.kind == "mean" else 1)
        return np.broadcast_to(gradient * share, x.shape)

    def carrying(self, dtype: DType, fills: Sequence[float]) -> Op:
        return replace(self, dtype=dtype)


def _product_of_others(x: Array, axes: tuple[int, ...]) -> Array:
    is_zero = x == 0
    factors = np.where(is_zero, 1, x)
    has_other_zero = is_zero.sum(axes, keepdims=True) > is_zero
    return np.where(has_other_zero, 0, factors.prod(axes, keepdims=True) / factors)


@stored_as("CumSum", "axis")
@dataclass(frozen=True)
class CumSum(AlongAxis):
    """Inclusive and forward."""

    def infer(self, *inputs: Type) -> list[Type]:
        reduced(inputs[0].shape, (self.axis,))
        return [inputs[0]]

    def run(self, *inputs: Array) -> list[Array]:
        return [np.cumsum(inputs[0], self.axis, inputs[0].dtype)]

    @property
    def effect(self) -> Effect:
        return Effect.LINEAR

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return bounds[0] * inputs[0].shape[self.axis]

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return np.flip(np.flip(gradient, self.axis + 1).cumsum(self.axis + 1), self.axis + 1)
