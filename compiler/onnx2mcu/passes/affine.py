"""Recognises float Elementwise nodes that only scale, shift and clamp one tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.types import FLOAT, Array, Shape


@dataclass(frozen=True, eq=False)
class Affine:
    """clamp(x * scale + offset, low, high). The float64 arrays broadcast against x."""

    scale: Array = field(default_factory=lambda: np.ones(()))
    offset: Array = field(default_factory=lambda: np.zeros(()))
    low: float = -math.inf
    high: float = math.inf

    @property
    def clamps(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def only_clamps(self) -> bool:
        return bool(np.all(self.scale == 1) and np.all(self.offset == 0))

    def then(self, after: "Affine") -> "Affine | None":
        """Both in turn, or None where the bounds would differ from element to element."""
        low, high = -math.inf, math.inf
        with np.errstate(all="ignore"):
            if self.clamps:
                ends = [end * after.scale + after.offset for end in (self.low, self.high)]
                lows, highs = np.minimum(*ends), np.maximum(*ends)
                if not (is_uniform(lows) and is_uniform(highs)):
                    return None
                low, high = float(lows.flat[0]), float(highs.flat[0])
            scale, offset = self.scale * after.scale, self.offset * after.scale + after.offset
        if not (np.all(np.isfinite(scale)) and np.all(np.isfinite(offset))):
            return None
        low, high = (min(max(end, after.low), after.high) for end in (low, high))
        return Affine(np.asarray(scale), np.asarray(offset), low, high)

    def by_channel(self, shape: Shape, channels: int) -> "Affine | None":
        """With a vector each, if x of `shape`, seen as [rows, channels], is alike in all rows."""
        vectors = []
        for values in (self.scale, self.offset):
            if values.size == 1 or values.size == values.shape[-1] == channels:
                rows = np.broadcast_to(values.reshape(1, -1), (1, channels))
            else:
                rows = np.broadcast_to(values, shape).reshape(-1, channels)
            if np.any(rows != rows[0]):
                return None
            vectors.append(rows[0])
        return replace(self, scale=vectors[0], offset=vectors[1])


def is_uniform(values: Array) -> bool:
    return bool(np.all(values == values.flat[0]))


def affine_of(op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, Affine] | None:
    """The one run-time input, which has the output's shape, and what is done to it."""
    variables = {x for x in inputs if x.data is None}
    if not isinstance(op, Elementwise) or len(variables) != 1:
        return None
    (x,) = variables
    if any(step.dtype != FLOAT for step in ex.walk(op.expr)):
        return None
    if np.broadcast_shapes(*(other.shape for other in inputs)) != x.shape:
        return None
    values: dict[ex.Expr, Affine | Array] = {}
    for step in ex.walk(op.expr):
        value = _step(step, [values[operand] for operand in step.args], inputs)
        if value is None:
            return None
        values[step] = value
    result = values[op.expr]
    return (x, result) if isinstance(result, Affine) else None


def _step(
    step: ex.Expr, operands: list[Affine | Array], inputs: Sequence[Tensor]
) -> Affine | Array | None:
    if step.function == "arg" and inputs[step.value].data is None:
        return Affine()
    if not any(isinstance(operand, Affine) for operand in operands):
        return ex.evaluate(step, [np.zeros(()) if x.data is None else x.data for x in inputs])
    match operands:
        case [Affine() as x] if step.function == "neg":
            return x.then(Affine(scale=-np.ones(())))
        case [Affine() as x, np.ndarray() as number]:
            after = _with_constant(step.function, number.astype(np.float64))
        case [np.ndarray() as number, Affine() as x] if step.function == "sub":
            after = Affine(-np.ones(()), number.astype(np.float64))
        case [np.ndarray() as number, Affine() as x] if step.function != "div":
            after = _with_constant(step.function, number.astype(np.float64))
        case _:
            return None
    return x.then(after) if after else None


def _with_constant(function: str, number: Array) -> Affine | None:
    match function:
        case "add":
            return Affine(offset=number)
        case "sub":
            return Affine(offset=np.asarray(-number))
        case "mul":
            return Affine(scale=number)
        case "div" if np.all(number != 0):
            return Affine(scale=np.asarray(1 / number))
        case "max" if is_uniform(number) and number.flat[0] < math.inf:
            return Affine(low=float(number.flat[0]))
        case "min" if is_uniform(number) and number.flat[0] > -math.inf:
            return Affine(high=float(number.flat[0]))
    return None
