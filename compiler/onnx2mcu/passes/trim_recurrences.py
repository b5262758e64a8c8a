"""Stores a recurrence's result for every step only where more than the last one is read."""

from collections.abc import Sequence
from dataclasses import replace

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite


def trim_recurrences(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Scan) for node in graph.nodes):
        return graph
    graph = rewrite(graph, _last_step_from_state)
    readers = graph.readers()

    def without_unread(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
        results = list(builder.add_all(node.op, *inputs))
        if isinstance(scan := node.op, ops.Scan):
            kept = [i for i, x in enumerate(node.outputs) if i < scan.carried or readers[x]]
            body = Graph.of(scan.body.inputs, scan.body.nodes, [scan.body.outputs[i] for i in kept])
            trimmed = builder.add_all(replace(scan, body=body), *inputs)
            for index, tensor in zip(kept, trimmed, strict=True):
                results[index] = tensor
        return results

    return rewrite(graph, without_unread)


def _last_step_from_state(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    part, sequence = node.op, inputs[0]
    source = sequence.producer
    if not isinstance(part, ops.Slice) or not source or not isinstance(source.op, ops.Scan):
        return None
    scan, position = source.op, source.outputs.index(sequence)
    last_step = 0 if scan.reverse else sequence.shape[0] - 1
    if position < scan.carried or (part.starts[0], part.shape[0]) != (last_step, 1):
        return None
    values = [_behind_view(x) for x in scan.body.outputs]
    if (state := values.index(values[position])) >= scan.carried:
        return None
    step = builder.reshape(source.outputs[state], (1, *sequence.shape[1:]))
    return builder.add(replace(part, starts=(0, *part.starts[1:])), step)


def _behind_view(x: Tensor) -> Tensor:
    return x.producer.inputs[0] if x.producer and isinstance(x.producer.op, ops.Reshape) else x
