"""Pooling, channels last."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.ops.window import Window
from onnx2mcu.ir.types import FLOAT, INT64, Array, DType, Type, limits


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    """Padding never wins. Integers keep their scale."""

    window: Window

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        return [Type((shape[0], *self.window.positions(shape), shape[3]), dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        lowest = -np.inf if x.dtype == FLOAT else limits(x.dtype)[0]
        return [self.window.taps(x, lowest).max(axis=(3, 4))]


@dataclass(frozen=True, eq=False)
class MeanPool(Op):
    """Float: the sum inside the input, over the divisor.

    Integer: saturate(rescale(sum(x - zero_point))), where `rescale` holds the division.
    """

    window: Window
    divisors: Array
    """[output rows, output columns], int64: how many values each window counts."""
    rescale: Rescale | None = None
    """Shaped like `divisors`."""
    zero_point: int = 0
    dtype: DType = FLOAT

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        positions = self.window.positions(shape)
        assert self.divisors.shape == positions and self.divisors.min() >= 1
        assert (self.rescale is None) == (dtype == FLOAT) == (self.dtype == FLOAT)
        if self.rescale is not None:
            assert dtype.itemsize <= 2
            assert self.rescale.multiplier.shape == self.rescale.shift.shape == positions
            self.rescale.check(self.window.size[0] * self.window.size[1] << 8 * dtype.itemsize)
        return [Type((shape[0], *positions, shape[3]), self.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        if self.rescale is None:
            sums = self.window.taps(x, 0).sum(axis=(3, 4))
            return [sums / self.divisors[..., None].astype(FLOAT)]
        sums = self.window.taps(x.astype(INT64) - self.zero_point, 0).sum(axis=(3, 4))
        means = np.moveaxis(self.rescale.apply(np.moveaxis(sums, 3, 1)), 1, 3)
        return [np.clip(means, *limits(self.dtype)).astype(self.dtype)]
