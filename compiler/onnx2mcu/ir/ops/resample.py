"""Interpolation along one axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.along_axis import AlongAxis
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Effect,
    Picked,
    RowWork,
    kept_except,
)
from onnx2mcu.ir.types import (
    FLOAT,
    INT32,
    INT64,
    Array,
    Type,
    along,
    limits,
)


@stored_as("Resample", "axis indices weights shift")
@dataclass(frozen=True, eq=False)
class Resample(AlongAxis):
    """Interpolates along an axis: y[i] = sum over t of weights[i, t] * x[indices[i, t]].

    An integer input has int32 weights with `shift` fraction bits, rounds half up and saturates.
    """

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

    @property
    def effect(self) -> Effect:
        return Effect.LINEAR

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [kept_except(inputs[0].rank, Picked(self.axis, self.indices))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS if self.axis > 0 else RowWork.WHOLE

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return bounds[0] * float(np.abs(self.weights).sum(axis=1).max()) / (1 << self.shift)

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        result, given = np.zeros(xs[0].shape, FLOAT), np.moveaxis(gradient, self.axis + 1, 0)
        for taps, weights in zip(self.indices.T, self.weights.T, strict=True):
            shares = given * along(weights, 0, given.ndim)
            np.add.at(np.moveaxis(result, self.axis + 1, 0), taps, shares)
        return result
