"""Which rows of its inputs a node needs for some rows of its work.

A row is one index along axis 1 of a [1, rows, columns, channels] tensor. Kernels promise to touch
no other rows, and the memory plan rests on that promise.
"""

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import (
    Concat,
    Conv,
    Elementwise,
    FusedConv,
    MaxPool,
    MeanPool,
    Reduce,
    Slice,
    Transpose,
    Window,
)


def height(tensor: Tensor) -> int:
    """Its rows. Any other tensor is one row."""
    return tensor.shape[1] if tensor.rank == 4 and tensor.shape[0] == 1 else 1


def row_bytes(tensor: Tensor) -> int:
    return tensor.nbytes // height(tensor)


def window_of(node: Node) -> Window | None:
    """The window over the node's first input."""
    op = node.op.conv if isinstance(node.op, FusedConv) else node.op
    return op.window if isinstance(op, Conv | MaxPool | MeanPool) else None


def accumulates(node: Node) -> bool:
    """It works through its input's rows, and holds the result so far in its output."""
    return isinstance(node.op, Reduce) and 1 in node.op.axes and height(node.inputs[0]) > 1


def _keeps_rows(node: Node) -> bool:
    """Each row of its output comes from the same row of its inputs."""
    match node.op:
        case Concat(axis=axis):
            return axis > 1
        case Slice(steps=steps) if height(node.output) > 1:
            return height(node.inputs[0]) == height(node.output) and steps[1] == 1
    return isinstance(node.op, Elementwise)


def work_rows(node: Node) -> int:
    """The rows of work that calls can share out: 1 if the node runs only as a whole."""
    if accumulates(node):
        return height(node.inputs[0])
    if _keeps_rows(node) or isinstance(node.op, Transpose) or window_of(node):
        return height(node.output)
    return 1


def rows_read(node: Node, position: int, first: int, last: int) -> range:
    """The rows of one input that rows [first, last) of the work need."""
    rows, work = height(node.inputs[position]), work_rows(node)
    if work == 1 or isinstance(node.op, Transpose):
        return range(rows)
    window = window_of(node)
    if window is None or position > 0:
        return range(first, last) if rows == work else range(rows)
    top = first * window.strides[0] - window.before[0]
    bottom = (last - 1) * window.strides[0] - window.before[0] + window.span[0]
    return range(min(max(top, 0), rows), min(max(bottom, 0), rows))


def rows_written(node: Node, output: Tensor, first: int, last: int) -> range:
    whole = work_rows(node) == 1 or accumulates(node)
    return range(height(output)) if whole else range(first, last)


def reads_in_one_piece(node: Node, position: int) -> bool:
    """A call takes this input's rows as one run of bytes, so a ring must not wrap inside it."""
    window = window_of(node)
    return window is None or position > 0 or window.is_pointwise
