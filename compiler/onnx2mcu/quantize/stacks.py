"""Runs the reference on many samples at once. A stack has the sample as an extra first axis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Op, Tensor
from onnx2mcu.ir.reference import Observer
from onnx2mcu.ir.types import Array

_ELEMENTS_AT_ONCE = 1 << 16
"""Small enough for an operator's temporaries to stay in the cache."""


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes in order, each Scan after those of its body."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan):
            yield from all_nodes(node.op.body)
        yield node


def repeated(data: Array, count: int) -> Array:
    return np.broadcast_to(data, (count, *data.shape))


def merged(stack: Array) -> Array:
    """The samples joined to the next axis, such as a Conv's batch."""
    return stack.reshape(len(stack) * stack.shape[1], *stack.shape[2:])


def _lifted(op: Op, count: int) -> Op | None:
    """The operator that does to a stack what `op` does to a sample."""
    match op:
        case ops.Elementwise() | ops.MatMul():
            return op
        case ops.Reshape():
            return ops.Reshape((count, *op.shape))
        case ops.Transpose():
            return ops.Transpose((0, *(axis + 1 for axis in op.perm)))
        case ops.Slice():
            return ops.Slice((0, *op.starts), (1, *op.steps), (count, *op.shape))
        case ops.Concat() | ops.Softmax() | ops.Resample():
            return replace(op, axis=op.axis + 1)
        case ops.Reduce() | ops.Normalize():
            return replace(op, axes=tuple(axis + 1 for axis in op.axes))
    return None


def _run_together(op: Op, stacks: Sequence[Array]) -> list[Array]:
    count = len(stacks[0])
    if isinstance(op, ops.Conv | ops.MaxPool | ops.MeanPool):
        (output,) = op.run(merged(stacks[0]))
        return [output.reshape(count, -1, *output.shape[1:])]
    if lifted := _lifted(op, count):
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
            return _run_together(node.op, stacks)
        outputs = [np.empty((count, *x.shape), x.dtype) for x in node.outputs]
        for start in range(0, count, size):
            part = slice(start, start + size)
            results = _run_together(node.op, [x[part] for x in stacks])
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
