"""Which nodes need not move a byte."""

import math
from collections.abc import Sequence

from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.model import State
from onnx2mcu.ir.ops import Concat, Expand, Reshape, Slice
from onnx2mcu.ir.plan import WORD


def alignment(tensor: Tensor) -> int:
    return max(WORD, tensor.dtype.itemsize)


def slice_offset(node: Node) -> int | None:
    """Where a Slice starts in its input, if it takes one aligned run of bytes."""
    if not isinstance(node.op, Slice):
        return None
    x, op, offset = node.inputs[0], node.op, 0
    for axis, count in enumerate(op.shape):
        stride = math.prod(x.shape[axis + 1 :])
        if count > 1 and op.steps[axis] * stride != math.prod(op.shape[axis + 1 :]):
            return None
        offset += op.starts[axis] * stride * x.dtype.itemsize
    return offset if offset % alignment(x) == 0 else None


def lies_end_to_end(node: Node) -> bool:
    """It is a Concat whose inputs would each start aligned inside its output."""
    return (
        isinstance(node.op, Concat)
        and math.prod(node.output.shape[: node.op.axis]) == 1
        and all(x.nbytes % alignment(x) == 0 for x in node.inputs[:-1])
    )


def origin_of(tensor: Tensor, through: type | tuple[type, ...] = Reshape) -> Tensor:
    """The tensor that this one is a view of."""
    while tensor.producer is not None and isinstance(tensor.producer.op, through):
        tensor = tensor.producer.inputs[0]
    return tensor


def with_own_outputs(graph: Graph, states: Sequence[State]) -> Graph:
    """Copies each output that would lie in flash, or in a state that the call's end overwrites."""
    held = {graph.inputs[state.input] for state in states}
    nodes = list(graph.nodes)
    outputs: list[Tensor] = []
    for tensor in graph.outputs:
        if tensor.size and (tensor.data is not None or origin_of(tensor, (Reshape, Slice)) in held):
            copy = Tensor(tensor.shape, tensor.dtype, quant=tensor.quant)
            origin = Origin(f"output {len(outputs)}")
            producer = Node(Expand(tensor.shape), (tensor,), (copy,), origin)
            nodes.append(producer)
            tensor = copy
        outputs.append(tensor)
    return Graph(graph.inputs, tuple(nodes), tuple(outputs))
