"""Which rows of its inputs a node needs for some rows of its work.

A row is one index along axis 1 of a [1, rows, columns, channels] tensor. Kernels promise to touch
no other rows, and the memory plan rests on that promise.
"""

import math

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import Transpose, Window
from onnx2mcu.ir.traits import Picked, RowWork, Shifted, Windowed


def _has_rows(tensor: Tensor) -> bool:
    return tensor.rank == 4 and tensor.shape[0] == 1


def height(tensor: Tensor) -> int:
    """Its rows. Any other tensor is one row."""
    return tensor.shape[1] if _has_rows(tensor) else 1


def row_bytes(tensor: Tensor) -> int:
    return tensor.nbytes // height(tensor)


def window_of(node: Node) -> Window | None:
    """The window over the node's first input."""
    match node.axis_maps[0]:
        case (_, Windowed() as rows, Windowed() as columns, _):
            return Window.of(rows, columns)
    return None


def accumulates(node: Node) -> bool:
    """It works through its input's rows, and holds the result so far in its output."""
    return node.row_work is RowWork.ACCUMULATES and height(node.inputs[0]) > 1


def work_rows(node: Node) -> int:
    """The rows of work that calls can share out: 1 if the node runs only as a whole."""
    if node.row_work is RowWork.WHOLE:
        return 1
    return height(node.inputs[0] if node.row_work is RowWork.ACCUMULATES else node.output)


def rows_read(node: Node, position: int, first: int, last: int) -> range:
    """The rows of one input that rows [first, last) of the work need."""
    x = node.inputs[position]
    if work_rows(node) == 1 or node.row_work is RowWork.FROM_WHOLE or not _has_rows(x):
        return range(height(x))
    if accumulates(node):
        return range(first, last)
    axis = node.axis_maps[position][1]
    return axis.reads(first, last, height(x)) if axis.to == 1 else range(height(x))


def bytes_passed(node: Node, first: int) -> int:
    """The bytes at the start of its input that a Transpose has no use for from row `first` on."""
    if not isinstance(node.op, Transpose) or not first:
        return 0
    x = node.inputs[0]
    return first * math.prod(x.shape[node.op.perm[1] + 1 :]) * x.dtype.itemsize


def rows_written(node: Node, output: Tensor, first: int, last: int) -> range:
    whole = work_rows(node) == 1 or accumulates(node)
    return range(height(output)) if whole else range(first, last)


def reads_in_one_piece(node: Node, position: int) -> bool:
    """A call takes this input's rows as one run of bytes, so a ring must not wrap inside it."""
    if window := window_of(node):
        return position > 0 or window.is_pointwise
    if node.row_work is not RowWork.BY_ROWS or not _has_rows(node.inputs[position]):
        return True
    return not isinstance(node.axis_maps[position][1], Picked | Shifted)
