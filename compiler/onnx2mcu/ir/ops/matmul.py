"""The product of two tensors that are not a layer's weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Channels,
    Cut,
    Effect,
    Kept,
    Mixed,
    Relocation,
    RowWork,
    broadcast_axes,
)
from onnx2mcu.ir.types import (
    FLOAT,
    Array,
    DType,
    Type,
    summed_to,
)


@stored_as("MatMul", "dtype zero_points")
@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] by [..., K, N], of one rank; leading axes of size 1 broadcast.

    Integer operands lose their zero points and are summed in `dtype`, which wraps.
    """

    dtype: DType = FLOAT
    zero_points: tuple[int, int] = (0, 0)

    def infer(self, *inputs: Type) -> list[Type]:
        a, b = inputs
        assert len(a.shape) == len(b.shape) >= 2
        both = f"{list(a.shape)} and {list(b.shape)}"
        require(a.shape[-1] == b.shape[-2], f"the inner sizes of {both} must be equal")
        leading = list(zip(a.shape[:-2], b.shape[:-2], strict=True))
        require(all(m == n or 1 in (m, n) for m, n in leading), f"{both} do not broadcast")
        require(
            (a.dtype == FLOAT) == (b.dtype == FLOAT) == (self.dtype == FLOAT),
            f"cannot multiply {a.dtype.name} by {b.dtype.name}",
        )
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [Type((*batch, a.shape[-2], b.shape[-1]), self.dtype)]

    def macs(self, *inputs: Type) -> int:
        return math.prod(self.infer(*inputs)[0].shape) * inputs[0].shape[-1]

    def run(self, *inputs: Array) -> list[Array]:
        a, b = (
            x.astype(self.dtype) - self.dtype.type(zero)
            for x, zero in zip(inputs, self.zero_points, strict=True)
        )
        return [a @ b]

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        a, b = inputs
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [
            (*broadcast_axes(a.shape[:-2], batch), Kept(a.rank - 2), Mixed()),
            (*broadcast_axes(b.shape[:-2], batch), Mixed(), Kept(b.rank - 1)),
        ]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_positions(self, cut: Cut) -> Op | None:
        return self

    def for_channels(self, chosen: Channels) -> Op | None:
        return None

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return inputs[0].shape[-1] * math.prod(bounds)

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        other = xs[1 - index].swapaxes(-1, -2)
        return summed_to(other @ gradient if index else gradient @ other, xs[index].shape)
