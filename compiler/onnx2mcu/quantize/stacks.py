"""Runs the reference on many samples at once. A stack has the sample as an extra first axis."""

from collections.abc import Callable, Iterator, Sequence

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

StackWork = Callable[[Sequence[Array], Observer | None], list[Array]]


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


def _together(node: Node, count: int) -> StackWork:
    op = node.op
    if len(node.inputs) == 1 and window_of(node):
        return lambda stacks, _: [op.run(merged(stacks[0]))[0].reshape(count, *node.output.shape)]
    if (lifted := _lifted(node, count)) is not None:
        return lambda stacks, _: lifted.run(*stacks)

    def one_by_one(stacks: Sequence[Array], _: Observer | None) -> list[Array]:
        results = [op.run(*map(np.asarray, sample)) for sample in zip(*stacks, strict=True)]
        return [np.stack(column) for column in zip(*results, strict=True)]

    return one_by_one


def _step_by_step(op: ops.Scan, count: int) -> StackWork:
    body, order = StackRunner(op.body, count), slice(None, None, -1 if op.reverse else 1)

    def run(stacks: Sequence[Array], observe: Observer | None) -> list[Array]:
        states, sequences, results = list(stacks[: op.carried]), stacks[op.carried :], []
        for step in range(sequences[0].shape[1])[order]:
            outputs = body.run(states + [x[:, step] for x in sequences], observe)
            states = outputs[: op.carried]
            results.append(outputs[op.carried :])
        return states + [np.stack(column, 1) for column in zip(*results[order], strict=True)]

    return run


def _prepared(node: Node, count: int) -> StackWork:
    if isinstance(node.op, ops.Scan):
        return _step_by_step(node.op, count)
    largest = max(tensor.size for tensor in node.inputs + node.outputs)
    size = max(_ELEMENTS_AT_ONCE // max(largest, 1), 1)
    if size >= count or isinstance(node.op, ops.Reshape):
        return _together(node, count)

    def in_parts(stacks: Sequence[Array], _: Observer | None) -> list[Array]:
        outputs = [np.empty((count, *x.shape), x.dtype) for x in node.outputs]
        for start in range(0, count, size):
            part = [x[start : start + size] for x in stacks]
            results = _together(node, len(part[0]))(part, None)
            for output, result in zip(outputs, results, strict=True):
                output[start : start + size] = result
        return outputs

    return in_parts


def run_node(node: Node, stacks: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """`observe` sees the tensors of a Scan's body, once for each step."""
    with np.errstate(all="ignore"):
        return _prepared(node, len(stacks[0]))(stacks, observe)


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


class StackRunner:
    """Made once for many runs: on small tensors, preparing takes longer than the work."""

    def __init__(self, graph: Graph, count: int) -> None:
        self._graph = graph
        self._steps = [(x, _prepared(x, count), spent) for x, spent in spent_after(graph).items()]
        tensors = (*graph.outputs, *(x for node in graph.nodes for x in node.inputs))
        self._constants = {x: repeated(x.data, count) for x in tensors if x.data is not None}

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """The outputs' stacks. `observe` sees each input and each result, in Scan bodies too."""
        values = self._constants.copy()

        def record(tensors: Sequence[Tensor], stacks: Sequence[Array]) -> None:
            for tensor, stack in zip(tensors, stacks, strict=True):
                values[tensor] = stack
                if observe:
                    observe(tensor, stack)

        record(self._graph.inputs, inputs)
        with np.errstate(all="ignore"):
            for node, work, spent in self._steps:
                record(node.outputs, work([values[x] for x in node.inputs], observe))
                for tensor in spent:
                    del values[tensor]
        return [values[x] for x in self._graph.outputs]


def run_stacks(
    graph: Graph, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    return StackRunner(graph, len(inputs[0])).run(inputs, observe)
