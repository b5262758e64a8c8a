"""Operators that pick elements by position."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axis, require_shape
from onnx2mcu.frontend.onnx.ops.formulas import add, equal, less, mul, sub
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, literal, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Dequantize, Gather
from onnx2mcu.ir.types import INT32, INT64, Quant, Shape, along

FAR_OUTSIDE = 1 << 30
"""An index that every Gather refuses."""


def guarded(builder: OnnxBuilder, x: Tensor, is_valid: Tensor) -> Tensor:
    """`x`, but the call ends with a status unless all of `is_valid` holds."""
    flags = builder.reshape(is_valid, (is_valid.size,))
    index = builder.map(
        lambda valid: where(valid, literal(0, INT32), FAR_OUTSIDE),
        reduce("min", builder, flags, [0]),
    )
    return builder.reshape(builder.add(Gather(0), builder.reshape(x, (1, x.size)), index), x.shape)


def gather(builder: OnnxBuilder, data: Tensor, axis: int, indices: Tensor) -> Tensor:
    if indices.data is not None:
        return builder.take(data, axis, indices.data)
    require(data.shape[axis] or not indices.size, f"axis {axis} of the data is empty")
    stored = builder.stored_integers(data, 1)
    if stored is None:
        return builder.add(Gather(axis), data, indices)
    # A quantized embedding stays in integers.
    table, scale = stored
    rows = builder.add(Gather(axis), constant(table), indices)
    return builder.add(Dequantize(Quant.of(scale)), rows)


@lowers("Gather", note="An index out of range ends the call with a status")
def _gather(node: OnnxNode) -> Tensor:
    data = node.operand(0, "the table")
    return gather(node.builder, data, node.axis(data, 0), node.input(1))


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _step_along(
    builder: OnnxBuilder, offsets: Tensor, indices: Tensor, size: int, stride: int
) -> Tensor:
    """offsets + indices * stride, or an offset that Gather refuses once an index is outside."""
    if indices.data is not None:
        outside = indices.data[(indices.data < -size) | (indices.data >= size)]
        require(
            not outside.size,
            f"indices {outside[:4].tolist()} are out of range for an axis of size {size}",
        )

    def formula(offset: Expr, index: Expr) -> Expr:
        inside = call("and", call("less_equal", -size, index), less(index, size))
        narrow = cast(index, INT32)
        moved = add(offset, mul(where(less(narrow, 0), add(narrow, size), narrow), stride))
        return where(inside, moved, FAR_OUTSIDE)

    return builder.map(formula, offsets, indices)


def _element_offsets(node: OnnxNode, data: Tensor, indices: Tensor) -> Tensor:
    """The flat position in `data` of each element that GatherElements picks."""
    axis, strides = node.axis(data, 0), _strides(data.shape)
    others = [other for other in range(data.rank) if other != axis]
    require(
        indices.rank == data.rank and all(indices.shape[i] <= data.shape[i] for i in others),
        f"indices of shape {list(indices.shape)} must lie inside the data's {list(data.shape)} "
        f"on every axis but {axis}",
    )
    base = np.zeros((1,) * data.rank, INT32)
    for other in others:
        base = base + along(np.arange(indices.shape[other]) * strides[other], other, data.rank)
    offsets = constant(base, INT32)
    return _step_along(node.builder, offsets, indices, data.shape[axis], strides[axis])


@lowers("GatherElements", note="As Gather")
def _gather_elements(node: OnnxNode) -> Tensor:
    builder, data = node.builder, node.operand(0, "the table")
    offsets = _element_offsets(node, data, node.input(1))
    return gather(builder, builder.reshape(data, (data.size,)), 0, offsets)


def _tuple_offsets(node: OnnxNode, batch: int) -> tuple[Tensor, Tensor]:
    """The data with its indexed axes made one, and each index tuple's position along that."""
    builder, data, indices = node.builder, node.input(0, 1), node.input(1, 1)
    end = batch + indices.shape[-1]
    require(
        batch < min(indices.rank, end)
        and end <= data.rank
        and data.shape[:batch] == indices.shape[:batch],
        f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)} "
        f"with batch_dims {batch}",
    )
    strides, outer = _strides(data.shape[:end]), indices.shape[:-1]
    starts = np.arange(math.prod(outer[:batch])) * math.prod(data.shape[batch:end])
    offsets = constant(starts.reshape(outer[:batch] + (1,) * (len(outer) - batch)), INT32)
    for axis in range(batch, end):
        part = builder.take(indices, indices.rank - 1, np.array(axis - batch))
        offsets = _step_along(builder, offsets, part, data.shape[axis], strides[axis])
    return builder.reshape(data, (math.prod(data.shape[:end]), *data.shape[end:])), offsets


@lowers("GatherND", note="As Gather")
def _gather_nd(node: OnnxNode) -> Tensor:
    node.operand(0, "the table")
    rows, offsets = _tuple_offsets(node, node.integer("batch_dims", 0, least=0))
    return gather(node.builder, rows, 0, offsets)


def _replace_rows(node: OnnxNode, rows: Tensor, offsets: Tensor) -> Tensor:
    """A scatter to known places is a gather from the data and the updates, joined."""
    node.choice("reduction", "none")
    node.known(1, "the indices")
    builder, count = node.builder, rows.shape[0]
    updates = require_shape(node.input(2), offsets.shape + rows.shape[1:], "updates")
    updates = builder.reshape(updates, (offsets.size, *rows.shape[1:]))
    sources = np.arange(count)
    sources[np.ravel(np.asarray(offsets.data))] = count + np.arange(offsets.size)
    merged = builder.take(builder.concat([rows, updates], 0), 0, sources)
    return builder.reshape(merged, node.input(0).shape)


@lowers("ScatterND", note="Constant indices; no reduction")
def _scatter_nd(node: OnnxNode) -> Tensor:
    return _replace_rows(node, *_tuple_offsets(node, 0))


@lowers("ScatterElements", note="Constant indices; no reduction")
def _scatter_elements(node: OnnxNode) -> Tensor:
    data = node.input(0)
    offsets = _element_offsets(node, data, node.input(1))
    return _replace_rows(node, node.builder.reshape(data, (data.size,)), offsets)


@lowers("Trilu")
def _trilu(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0, 2)
    k = node.optional(1) or constant(0, INT64)
    require(k.size == 1, f"k must be one value, not shape {list(k.shape)}")
    is_upper = node.flag("upper", True)

    def is_kept(row: Expr, column: Expr, k: Expr) -> Expr:
        diagonal = sub(column, row)
        return call("less_equal", *((k, diagonal) if is_upper else (diagonal, k)))

    rows, columns = (constant(along(np.arange(x.shape[i - 2]), i, 2), INT64) for i in (0, 1))
    mask = builder.map(is_kept, rows, columns, builder.reshape(k, ()))
    return builder.map(lambda keep, value: where(keep, value, 0), mask, x)


@lowers("OneHot", note="Constant depth")
def _one_hot(node: OnnxNode) -> Tensor:
    builder, indices, depth = node.builder, node.input(0), node.known_scalar(1, "depth")
    require(1 <= depth < math.inf, f"depth is {depth}, but must be at least 1")
    depth, axis = int(depth), checked_axis(node.integer("axis", -1), indices.rank + 1)
    check_shape([depth])
    off, on = builder.split(require_shape(node.input(2), (2,), "values"), 0, [1, 1])

    def formula(index: Expr, position: Expr, off: Expr, on: Expr) -> Expr:
        index = cast(index, INT64)
        return where(equal(where(less(index, 0), add(index, depth), index), position), on, off)

    indices = builder.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    positions = constant(along(np.arange(depth), axis, indices.rank), INT64)
    return builder.map(formula, indices, positions, off, on)
