"""Where folding an offset into a bias would lose digits.

x - mean is exact in float32 when x is near the mean. weight * x + bias is not: it rounds at the
size of the mean, which for a coordinate or a timestamp is more than the whole spread.
"""

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Op, Tensor

LARGEST_OFFSET = 256
"""In the units of a standardized value. It costs up to 8 of float32's 24 bits."""


def picks_inputs(op: Op) -> bool:
    """A Conv that rounds no product and no sum, as one that only subtracts a mean."""
    if not isinstance(op, ops.Conv):
        return False
    rows = op.real_weights.reshape(len(op.weights), -1)
    is_sparse = np.all(np.count_nonzero(rows, axis=1) <= 1)
    return bool(is_sparse and np.all(np.abs(np.frexp(rows[rows != 0])[0]) == 0.5))


def measurements(graph: Graph) -> set[Tensor]:
    """The tensors that hold an input's own digits, of which any may matter.

    A layer's sums are already rounded at their own size, and a byte has only eight bits.
    """
    found = {x for x in graph.inputs if x.dtype.itemsize > 1}
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) and (
            not isinstance(node.op, ops.Conv) or picks_inputs(node.op)
        ):
            found.update(x for x in node.outputs if x.dtype.itemsize > 1)
    return found
