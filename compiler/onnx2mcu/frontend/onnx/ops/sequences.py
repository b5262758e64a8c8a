"""Sequences of tensors, as exporters write for chunk, unbind and lists. None outlives lowering."""

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.limits import MOST_NODES
from onnx2mcu.frontend.onnx.node import OnnxNode, TensorList, checked_axis
from onnx2mcu.frontend.onnx.ops.layout import concatenated
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import INT64

_NOTE = "Constant length and positions"


@lowers("SequenceConstruct", "SequenceEmpty", note=_NOTE)
def _construct(node: OnnxNode) -> TensorList:
    return TensorList(tuple(map(node.input, range(len(node.inputs)))))


@lowers("SplitToSequence", note=_NOTE)
def _split_to_sequence(node: OnnxNode) -> TensorList:
    builder, x = node.builder, node.input(0)
    axis = node.axis(x, 0)
    size = x.shape[axis]
    sizes = node.known_ints(1, "split") if node.has_input(1) else [1]
    if not node.has_input(1) or node.input(1).rank == 0:
        require(sizes[0] >= 1, f"split is {sizes[0]}, but must be at least 1")
        require(size // sizes[0] <= MOST_NODES, f"its parts are over the limit of {MOST_NODES:,}")
        sizes = [min(sizes[0], size - start) for start in range(0, size, sizes[0])]
    require(
        min(sizes, default=0) >= 0 and sum(sizes) == size,
        f"split {sizes} must add up to {size}, the size of axis {axis}",
    )
    if node.has_input(1) or node.flag("keepdims", True):
        return TensorList(tuple(builder.split(x, axis, sizes)))
    return TensorList(tuple(builder.take(x, axis, np.array(index)) for index in range(size)))


def _position(node: OnnxNode, operand: int, last: int) -> int:
    count, position = len(node.sequence(0)), int(node.known_scalar(operand, "the position"))
    require(-count <= position <= last, f"position {position} is outside a sequence of {count}")
    return position


@lowers("SequenceAt", note=_NOTE)
def _at(node: OnnxNode) -> Tensor:
    items = node.sequence(0)
    return items[_position(node, 1, len(items) - 1)]


@lowers("SequenceInsert", note=_NOTE)
def _insert(node: OnnxNode) -> TensorList:
    items = node.sequence(0)
    position = _position(node, 2, len(items)) if node.has_input(2) else len(items)
    return TensorList((*items[:position], node.input(1), *items[position:]))


@lowers("SequenceLength", note=_NOTE)
def _length(node: OnnxNode) -> Tensor:
    return constant(len(node.sequence(0)), INT64)


@lowers("ConcatFromSequence", note=_NOTE)
def _concat_from_sequence(node: OnnxNode) -> Tensor:
    parts = list(node.sequence(0))
    require(parts, "the sequence is empty")
    if node.flag("new_axis"):
        axis = checked_axis(node.integer("axis"), parts[0].rank + 1)
        parts = [node.builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return concatenated(node, parts)
