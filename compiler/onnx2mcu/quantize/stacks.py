"""Runs the reference on many samples at once. A stack has the sample as an extra first axis."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Op, Tensor
from onnx2mcu.ir.ops.window import merged
from onnx2mcu.ir.reference import Observer
from onnx2mcu.ir.rows import window_of
from onnx2mcu.ir.traits import Relocation
from onnx2mcu.ir.types import Array

_ELEMENTS_AT_ONCE = 1 << 16
"""Small enough for an operator's temporaries to stay in the cache."""


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes in order, each Scan after those of its body."""
    for node in graph.nodes:
        for body in node.op.subgraphs:
            yield from all_nodes(body)
        yield node


def repeated(data: Array, count: int) -> Array:
    return np.broadcast_to(data, (count, *data.shape))


def _lifted(node: Node, count: int) -> Op | None:
    """The operator that does to stacks what the node does to a sample."""
    match op := node.op:
        case ops.MatMul():
            return op
        case ops.Reshape():
            return ops.Reshape((count, *op.shape))
        case ops.Transpose():
            return ops.Transpose((0, *(axis + 1 for axis in op.perm)))
    if len(node.operands) < len(node.inputs):
        return None
    places = {axis: (axis + 1,) for axis in range(node.inputs[0].rank)}
    return op.on_axes(Relocation(places, (count, *node.outputs[0].shape)))


def _run_together(node: Node, stacks: Sequence[Array]) -> list[Array]:
    op, count = node.op, len(stacks[0])
    if len(stacks) == 1 and window_of(node):
        (output,) = op.run(merged(stacks[0]))
        return [output.reshape(count, -1, *output.shape[1:])]
    if lifted := _lifted(node, count):
        return lifted.run(*stacks)
    results = [op.run(*map(np.asarray, sample)) for sample in zip(*stacks, strict=True)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def _run_scan(op: ops.Scan, stacks: Sequence[Array], observe: Observer | None) -> list[Array]:
    states, sequences = list(stacks[: op.carried]), stacks[op.carried :]
    order = slice(None, None, -1 if op.reverse else 1)
    results = []
    for step in range(sequences[0].shape[1])[order]:
        outputs = run_stacks(op.body, states + [x[:, step] for x in sequences], observe)
        states = outputs[: op.carried]
        results.append(outputs[op.carried :])
    return states + [np.stack(column, 1) for column in zip(*results[order], strict=True)]


def run_node(node: Node, stacks: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """`observe` sees the tensors of a Scan's body, once for each step."""
    if isinstance(node.op, ops.Scan):
        return _run_scan(node.op, stacks, observe)
    largest = max(tensor.size for tensor in node.inputs + node.outputs)
    count, size = len(stacks[0]), max(_ELEMENTS_AT_ONCE // largest, 1)
    with np.errstate(all="ignore"):
        if size >= count or isinstance(node.op, ops.Reshape):
            return _run_together(node, stacks)
        outputs = [np.empty((count, *x.shape), x.dtype) for x in node.outputs]
        for start in range(0, count, size):
            part = slice(start, start + size)
            results = _run_together(node, [x[part] for x in stacks])
            for output, result in zip(outputs, results, strict=True):
                output[part] = result
    return outputs


def spent_after(graph: Graph) -> dict[Node, list[Tensor]]:
    """For each node, the tensors that nothing needs once it has run."""
    last = {tensor: node for node in graph.nodes for tensor in node.inputs + node.outputs}
    spent: dict[Node, list[Tensor]] = {node: [] for node in graph.nodes}
    outputs = set(graph.outputs)
    for tensor, node in last.items():
        if tensor not in outputs:
            spent[node].append(tensor)
    return spent


def read(values: dict[Tensor, Array], tensors: Sequence[Tensor], count: int) -> list[Array]:
    return [values[x] if x.data is None else repeated(x.data, count) for x in tensors]


def run_stacks(
    graph: Graph, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """The outputs' stacks. `observe` sees each input and each result, in Scan bodies too."""
    values: dict[Tensor, Array] = {}
    count = len(inputs[0])

    def record(tensors: Sequence[Tensor], stacks: Sequence[Array]) -> None:
        for tensor, stack in zip(tensors, stacks, strict=True):
            values[tensor] = stack
            if observe:
                observe(tensor, stack)

    record(graph.inputs, inputs)
    for node, spent in spent_after(graph).items():
        record(node.outputs, run_node(node, read(values, node.inputs, count), observe))
        for tensor in spent:
            values.pop(tensor, None)
    return read(values, graph.outputs, count)
