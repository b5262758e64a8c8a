"""Drops operators that do nothing, and replaces others by cheaper ones with the same result."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.traits import Effect, kept_except
from onnx2mcu.ir.types import FLOAT, Array, Shape

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "shl": 0, "shr": 0}
_COMMUTING = ("add", "mul")


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    op, x = node.op, inputs[0]
    match op:
        case ops.Reshape(shape=shape):
            return builder.reshape(x, shape)
        case ops.Reduce() if x.type == node.output.type:
            return x
        case ops.Slice():
            return _slice(builder, op, x)
        case ops.Concat():
            parts = [part for part in inputs if part.size]
            return parts[0] if len(parts) == 1 else builder.add(op, *parts)
        case ops.Gather(axis=axis) if inputs[1].data is not None:
            if (stride := _progression(x.shape, axis, inputs[1].data.ravel())) is not None:
                return builder.reshape(_slice(builder, stride, x), node.output.shape)
        case ops.Elementwise():
            return _elementwise(builder, op.expr, inputs, node.output.shape)
        case ops.MaxPool() | ops.MeanPool():
            return _pool(builder, op, x)
    return x if is_idle(node) else None


def is_idle(node: Node) -> bool:
    """It copies its one input as it is."""
    if node.op.effect is not Effect.MOVES or len(node.inputs) > 1:
        return False
    (x,) = node.inputs
    return x.type == node.output.type and node.axis_maps[0] == kept_except(x.rank)


def _slice(builder: Builder, op: ops.Slice, x: Tensor) -> Tensor:
    if x.producer is not None and isinstance(first := x.producer.op, ops.Slice):
        builder.origin = builder.origin.merged(x.producer.origin)
        starts = np.add(first.starts, np.multiply(op.starts, first.steps)).tolist()
        steps = [
            a * b if count > 1 else 1
            for a, b, count in zip(first.steps, op.steps, op.shape, strict=True)
        ]
        op, x = ops.Slice(tuple(starts), tuple(steps), op.shape), x.producer.inputs[0]
    return x if op.shape == x.shape and not any(op.starts) else builder.add(op, x)


def _progression(shape: Shape, axis: int, indices: Array) -> ops.Slice | None:
    """The Slice that picks `indices`, where they are evenly spaced."""
    size = shape[axis]
    if indices.min() < -size or indices.max() >= size:
        return None
    positions = indices.astype(np.int64) % size
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step == 0 or np.any(np.diff(positions) != step):
        return None
    starts, steps, counts = [0] * len(shape), [1] * len(shape), list(shape)
    starts[axis], steps[axis], counts[axis] = int(positions[0]), step, len(positions)
    return ops.Slice(tuple(starts), tuple(steps), tuple(counts))


def _elementwise(builder: Builder, expr: ex.Expr, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
    """Reads each operand once and unexpanded. What is left to expand is expanded afterwards."""
    expr = _without_neutral_steps(expr)
    used = {step.value for step in ex.walk(expr) if step.function == "arg"} or {0}
    operands: dict[Tensor, ex.Expr] = {}
    args = []
    for position, x in enumerate(inputs):
        if x.producer is not None and isinstance(x.producer.op, ops.Expand):
            builder.origin = builder.origin.merged(x.producer.origin)
            x = x.producer.inputs[0]
        arg = ex.arg(len(operands), x.dtype)
        args.append(operands.setdefault(x, arg) if position in used else arg)
    if expr.function == "arg":
        (result,) = operands
    else:
        result = builder.add(ops.Elementwise(ex.substitute(expr, args)), *operands)
    return result if result.shape == shape else builder.add(ops.Expand(shape), result)


def _without_neutral_steps(root: ex.Expr) -> ex.Expr:
    new: dict[ex.Expr, ex.Expr] = {}
    for expr in ex.walk(root):
        args = tuple(new[operand] for operand in expr.args)
        neutral = [x.function == "literal" and x.value == _NEUTRAL.get(expr.function) for x in args]
        if expr.function in _NEUTRAL and neutral[1]:
            new[expr] = args[0]
        elif expr.function in _COMMUTING and neutral[0]:
            new[expr] = args[1]
        else:
            new[expr] = ex.Expr(expr.function, expr.dtype, args, expr.value)
    return new[root]


def _pool(builder: Builder, op: ops.MaxPool | ops.MeanPool, x: Tensor) -> Tensor | None:
    """A window over one value is nothing, and one over the whole input is a reduction."""
    window, area = op.window, x.shape[1] * x.shape[2]
    is_max = isinstance(op, ops.MaxPool)

    def divides_by(count: int) -> bool:
        return isinstance(op, ops.MaxPool) or (
            x.dtype == FLOAT and bool(np.all(op.divisors == count))
        )

    if window.is_pointwise and divides_by(1):
        return x
    covers = all(window.size[i] >= window.before[i] + x.shape[1 + i] for i in (0, 1))
    whole = covers and window.dilations == window.positions(x.shape) == (1, 1)
    if whole and divides_by(area):
        return builder.add(ops.Reduce("max" if is_max else "mean", (1, 2), x.dtype), x)
    return None
