"""Operators that work on each position by itself."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.expr import Expr, evaluate, walk
from onnx2mcu.ir.graph import Op
from onnx2mcu.ir.types import FLOAT, Array, DType, Quant, Shape, Type


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """`expr` at each position. Inputs have one rank, and axes of size 1 broadcast."""

    expr: Expr

    def infer(self, *inputs: Type) -> list[Type]:
        shapes = [x.shape for x in inputs]
        assert all(e.dtype == inputs[e.value].dtype for e in walk(self.expr) if e.function == "arg")
        sizes = [set(axis) - {1} for axis in zip(*shapes, strict=True)]
        require(
            all(len(axis) <= 1 for axis in sizes),
            f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast",
        )
        return [Type(tuple(max(axis, default=1) for axis in sizes), self.expr.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        return [np.broadcast_to(evaluate(self.expr, inputs), shape)]


def _check_axis(quant: Quant, shape: Shape) -> None:
    if quant.axis is not None:
        require(
            quant.axis < len(shape) and shape[quant.axis] == len(quant.scale),
            f"{len(quant.scale)} scales do not fit axis {quant.axis} of shape {list(shape)}",
        )


@dataclass(frozen=True, eq=False)
class Quantize(Op):
    """Float to stored integers, as Quant.quantize rounds them."""

    quant: Quant
    dtype: DType

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        assert dtype == FLOAT and self.dtype.kind in "iu" and self.dtype.itemsize <= 2
        _check_axis(self.quant, shape)
        return [Type(shape, self.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [self.quant.quantize(inputs[0], self.dtype)]


@dataclass(frozen=True, eq=False)
class Dequantize(Op):
    quant: Quant

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        require(dtype.kind in "iu", f"only integers can be dequantized, not {dtype.name}")
        _check_axis(self.quant, shape)
        return [Type(shape, FLOAT)]

    def run(self, *inputs: Array) -> list[Array]:
        return [self.quant.dequantize(inputs[0])]
