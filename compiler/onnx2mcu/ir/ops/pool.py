"""Pooling, channels last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.window import Window, merged
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import AxisMap, Channels, Cut, Effect, Kept, Relocation, RowWork
from onnx2mcu.ir.types import FLOAT, INT64, Array, DType, Type, limits


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """A window over each channel by itself."""

    window: Window

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [self.window.axis_map(Kept(3))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_positions(self, cut: Cut) -> Op | None:
        return replace(self, window=self.window.for_positions(cut))

    def for_channels(self, chosen: Channels) -> Op | None:
        return self


@stored_as("MaxPool", "window")
@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    """Padding never wins. Integers keep their scale."""

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        return [Type((shape[0], *self.window.positions(shape), shape[3]), dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        lowest = -np.inf if x.dtype == FLOAT else limits(x.dtype)[0]
        return [self.window.taps(x, lowest).max(axis=(3, 4))]

    @property
    def effect(self) -> Effect:
        return Effect.SELECTS

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return bounds[0]

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        taps, best, given = self.window.taps(merged(xs[0]), -np.inf), merged(y), merged(gradient)
        return self.window.handed_back(
            xs[0].shape, lambda r, c: given * (taps[:, :, :, r, c] == best)
        )


@stored_as("MeanPool", "window divisors rescale zero_point dtype")
@dataclass(frozen=True, eq=False)
class MeanPool(Pool):
    """Float: the sum inside the input, over the divisor.

    Integer: saturate(rescale(sum(x - zero_point))), where `rescale` holds the division.
    """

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

    def for_positions(self, cut: Cut) -> Op | None:
        def part(values: Array) -> Array:
            axis = cut.window.to
            return values.take(cut.positions, axis - 1) if axis in (1, 2) else values

        rescale = self.rescale and replace(
            self.rescale, multiplier=part(self.rescale.multiplier), shift=part(self.rescale.shift)
        )
        window = self.window.for_positions(cut)
        return replace(self, window=window, divisors=part(self.divisors), rescale=rescale)

    @property
    def effect(self) -> Effect:
        return Effect.LINEAR

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        inside = self.window.taps(np.ones((1, *inputs[0].shape[1:3], 1), bool), False)
        return bounds[0] * max(float(np.max(inside.sum((0, 3, 4, 5)) / self.divisors)), 1)

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        share = merged(gradient) / self.divisors[..., None].astype(FLOAT)
        return self.window.handed_back(xs[0].shape, lambda *_: share)
