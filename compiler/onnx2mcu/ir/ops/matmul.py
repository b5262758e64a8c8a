"""The product of two tensors that are not a layer's weights."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.types import FLOAT, Array, DType, Type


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
