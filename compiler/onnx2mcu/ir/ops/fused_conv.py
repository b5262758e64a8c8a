"""A convolution and the arithmetic behind it, with no tensor between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx2mcu.ir.expr import Expr, evaluate
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.conv import Conv
from onnx2mcu.ir.ops.elementwise import Elementwise
from onnx2mcu.ir.ops.window import merged
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Channels,
    Cut,
    Effect,
    Relocation,
    RowWork,
    kept_except,
)
from onnx2mcu.ir.types import (
    Array,
    Type,
)


@stored_as("FusedConv", "conv expr")
@dataclass(frozen=True, eq=False)
class FusedConv(Op):
    """A Conv that finishes its rows with `expr`, as for a residual Add.

    Arg 0 is the Conv's result and has the output's type. Further inputs have the output's shape.
    """

    conv: Conv
    expr: Expr

    @property
    def label(self) -> str:
        return f"{self.conv.label}+Add"

    def infer(self, *inputs: Type) -> list[Type]:
        (output,) = self.conv.infer(inputs[0])
        assert self.expr.dtype == output.dtype
        assert all(other.shape == output.shape for other in inputs[1:])
        return [output]

    def macs(self, *inputs: Type) -> int:
        return self.conv.macs(inputs[0])

    def run(self, *inputs: Array) -> list[Array]:
        return [evaluate(self.expr, [*self.conv.run(inputs[0]), *inputs[1:]])]

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [*self.conv.axis_maps(inputs[0]), *(kept_except(x.rank) for x in inputs[1:])]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_positions(self, cut: Cut) -> Op | None:
        return replace(self, conv=self.conv.for_positions(cut))

    def for_channels(self, chosen: Channels) -> Op | None:
        return None

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return math.inf

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        sums = self.conv.run(merged(xs[0]))[0].reshape(y.shape)
        inner = Elementwise(self.expr).gradient(index, [sums, *xs[1:]], y, gradient)
        return inner if index else self.conv.gradient(0, xs[:1], sums, inner)

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def formula(self) -> Expr:
        return self.expr
