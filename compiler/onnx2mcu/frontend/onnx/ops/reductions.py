"""Operators that look along whole axes."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axis
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, square, sub
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import call, cast, clamp
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import ArgReduce, CumSum, Reduce, Softmax, TopK
from onnx2mcu.ir.types import BOOL, FLOAT, INT64, along, limits

Kind = Literal["sum", "mean", "prod", "max", "min"]
Reducer = Callable[[OnnxBuilder, Tensor, Sequence[int]], Tensor]
_LARGEST_FLOAT = float(np.finfo(FLOAT).max)


def reduce(kind: Kind, builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Keeps the rank."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not axes:
        return x
    if not x.size:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return builder.filled(shape, _of_nothing(kind, x), x.dtype)
    if kind == "mean" and x.dtype != FLOAT:
        total = builder.add(Reduce("sum", axes, INT64), x)
        return builder.map(lambda value: cast(div(value, x.size // total.size), x.dtype), total)
    return builder.add(Reduce(kind, axes, x.dtype), x)


def _of_nothing(kind: Kind, x: Tensor) -> float:
    if kind not in ("min", "max"):
        return kind == "prod"
    if x.dtype == BOOL:
        return kind == "min"
    return ((-math.inf, math.inf) if x.dtype == FLOAT else limits(x.dtype))[kind == "min"]


def _sum_of_squares(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("sum", builder, builder.map(square, x), axes)


def l1_norm(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("sum", builder, builder.apply("abs", x), axes)


def l2_norm(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return builder.apply("sqrt", _sum_of_squares(builder, builder.cast(x, FLOAT), axes))


def _log_sum(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return builder.apply("log", builder.cast(reduce("sum", builder, x, axes), FLOAT))


def _log_sum_exp(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = builder.cast(x, FLOAT)
    # An infinite peak would turn its own term into a NaN.
    peak = reduce("max", builder, x, axes)
    peak = builder.map(lambda value: clamp(value, -_LARGEST_FLOAT, _LARGEST_FLOAT), peak)
    terms = builder.map(lambda value, top: call("exp", sub(value, top)), x, peak)
    total = reduce("sum", builder, terms, axes)
    return builder.map(lambda value, top: add(call("log", value), top), total, peak)


_REDUCERS: Mapping[str, Reducer] = {
    "ReduceSum": partial(reduce, "sum"),
    "ReduceMean": partial(reduce, "mean"),
    "ReduceProd": partial(reduce, "prod"),
    "ReduceMax": partial(reduce, "max"),
    "ReduceMin": partial(reduce, "min"),
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": l1_norm,
    "ReduceL2": l2_norm,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}


def drop_reduced(node: OnnxNode, y: Tensor, axes: Sequence[int]) -> Tensor:
    if node.flag("keepdims", True):
        return y
    return node.builder.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


@lowers(*_REDUCERS, note="Constant axes")
def _reduction(node: OnnxNode) -> Tensor:
    x = node.input(0)
    everything = range(0 if node.flag("noop_with_empty_axes") else x.rank)
    axes = sorted({checked_axis(axis, x.rank) for axis in node.moved_ints("axes", 1) or everything})
    y = _REDUCERS[node.op](node.builder, x, axes)
    return drop_reduced(node, node.builder.cast(y, x.dtype), axes)


def arg_reduce(builder: OnnxBuilder, x: Tensor, op: ArgReduce) -> Tensor:
    require(x.shape[op.axis], f"axis {op.axis} of shape {list(x.shape)} is empty")
    return builder.add(op, x)


@lowers("ArgMax", "ArgMin")
def _arg_reduction(node: OnnxNode) -> Tensor:
    x = node.input(0)
    op = ArgReduce(node.axis(x, 0), node.op == "ArgMax", node.flag("select_last_index"))
    return drop_reduced(node, arg_reduce(node.builder, x, op), [op.axis])


@lowers("TopK", note="Constant k; always sorted")
def _top_k(node: OnnxNode) -> tuple[Tensor, ...]:
    x = node.input(0)
    count = node.known_scalar(1, "k") if node.has_input(1) else node.integer("k")
    return node.builder.add_all(TopK(node.axis(x, -1), count, node.flag("largest", True)), x)


@lowers("CumSum", note="Constant axis")
def _cumulative_sum(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0)
    axis = checked_axis(node.known_scalar(1, "the axis"), x.rank)
    order = range(x.shape[axis])[:: -1 if node.flag("reverse") else 1]
    if node.flag("exclusive") and order:
        y = builder.add(CumSum(axis), builder.slice(x, {axis: order[:-1]}))
        y = builder.pad(y, [int(other == axis) for other in range(x.rank)], [0] * x.rank)
    else:
        y = builder.add(CumSum(axis), builder.slice(x, {axis: order}))
    return builder.slice(y, {axis: order})


def along_softmax_axis(
    node: OnnxNode, x: Tensor, opset: int, function: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = node.axis(x, -1 if opset >= 13 else 1)
    if opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return function(x, axis)
    flat = node.builder.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return node.builder.reshape(function(flat, axis), x.shape)


@lowers("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Tensor:
    def softmax(x: Tensor, axis: int) -> Tensor:
        return node.builder.add(Softmax(axis, log=node.op == "LogSoftmax"), x)

    return along_softmax_axis(node, node.input(0), node.opset, softmax)


@lowers("Hardmax")
def _hardmax(node: OnnxNode) -> Tensor:
    def hardmax(x: Tensor, axis: int) -> Tensor:
        positions = constant(along(np.arange(x.shape[axis]), axis, x.rank), INT64)
        best = arg_reduce(node.builder, x, ArgReduce(axis))
        return node.builder.map(lambda a, b: cast(equal(a, b), FLOAT), best, positions)

    return along_softmax_axis(node, node.input(0), node.opset, hardmax)
