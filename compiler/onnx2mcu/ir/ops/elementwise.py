"""Operators that work on each position by itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.expr import Expr, evaluate, walk
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Channels,
    Effect,
    Kept,
    Relocation,
    RowWork,
    broadcast_axes,
)
from onnx2mcu.ir.types import (
    FLOAT,
    Array,
    DType,
    Quant,
    Shape,
    Type,
    summed_to,
)

_NUDGE = np.float32(2.0**-9)


@stored_as("Elementwise", "expr")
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
        result = evaluate(self.expr, inputs)
        if all(x.shape == result.shape for x in inputs):
            return [result]
        return [np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in inputs)))]

    @property
    def effect(self) -> Effect:
        return Effect.OTHER if self._clamps is None else Effect.CLAMPS

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        shape = tuple(
            next((n for n in sizes if n != 1), 1)
            for sizes in zip(*(x.shape for x in inputs), strict=True)
        )
        return [broadcast_axes(x.shape, shape) for x in inputs]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return self

    def for_channels(self, chosen: Channels) -> Op | None:
        return self

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        """Lowering finds a bound for any formula, from the inputs' very formats."""
        return math.inf if self._clamps is None else max([*bounds, *map(abs, self._clamps)])

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        x = xs[index]
        size = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
        nudge = _NUDGE * (size + size.mean())
        (nudged,) = self.run(*xs[:index], x + nudge, *xs[index + 1 :])
        slope = np.nan_to_num((nudged - y) / nudge, copy=False, posinf=0, neginf=0)
        return summed_to(gradient * slope, x.shape)

    @property
    def formula(self) -> Expr:
        return self.expr

    @property
    def fills(self) -> tuple[float, ...]:
        return self._clamps or ()

    @property
    def _clamps(self) -> tuple[float, ...] | None:
        """The numbers that the expression clamps its input to, if that is all it does."""
        bounds, expr = [], self.expr
        while expr.function in ("min", "max") and expr.args[1].function == "literal":
            bounds.append(expr.args[1].value)
            expr = expr.args[0]
        return tuple(bounds) if expr.function == "arg" else None


def _check_axis(quant: Quant, shape: Shape) -> None:
    if quant.axis is not None:
        require(
            quant.axis < len(shape) and shape[quant.axis] == len(quant.scale),
            f"{len(quant.scale)} scales do not fit axis {quant.axis} of shape {list(shape)}",
        )


@dataclass(frozen=True, eq=False)
class Conversion(Op):
    """Between floats, and integers that stand for them as `quant` says."""

    quant: Quant

    @property
    def effect(self) -> Effect:
        return Effect.CONVERTS

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [tuple(Kept(i, alike=i != self.quant.axis) for i in range(inputs[0].rank))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.WHOLE

    def on_axes(self, moved: Relocation) -> Op | None:
        if self.quant.axis is None:
            return self
        return replace(self, quant=replace(self.quant, axis=moved.one(self.quant.axis)))

    def for_channels(self, chosen: Channels) -> Op | None:
        return replace(self, quant=self.quant.for_channels(len(chosen.shape), chosen.outputs))

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        """Rounding may add half a step. Stored integers count as steps."""
        scale, zero = self.quant.scale, np.abs(self.quant.zero_point)
        is_real = inputs[0].dtype == FLOAT
        return float(np.max(bounds[0] + scale / 2 if is_real else (bounds[0] + zero) * scale))

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return np.zeros(xs[0].shape, FLOAT)


@stored_as("Quantize", "quant dtype")
@dataclass(frozen=True, eq=False)
class Quantize(Conversion):
    """Float to stored integers, as Quant.quantize rounds them."""

    dtype: DType

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        assert dtype == FLOAT and self.dtype.kind in "iu" and self.dtype.itemsize <= 2
        _check_axis(self.quant, shape)
        return [Type(shape, self.dtype)]

    def run(self, *inputs: Array) -> list[Array]:
        return [self.quant.quantize(inputs[0], self.dtype)]


@stored_as("Dequantize", "quant")
@dataclass(frozen=True, eq=False)
class Dequantize(Conversion):
    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        require(dtype.kind in "iu", f"only integers can be dequantized, not {dtype.name}")
        _check_axis(self.quant, shape)
        return [Type(shape, FLOAT)]

    def run(self, *inputs: Array) -> list[Array]:
        return [self.quant.dequantize(inputs[0])]
