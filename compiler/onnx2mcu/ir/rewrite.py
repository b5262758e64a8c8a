"""The one driver of IR -> IR rewrites."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Scan

Rule = Callable[[Builder, Node, Sequence[Tensor]], Sequence[Tensor] | Tensor | None]
"""Gets an old node and its inputs in the new graph. Gives its new outputs, or None to keep it."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A new graph with the same input and output types. Nodes that nothing reads are dropped."""
    builder = Builder()
    new = {x: builder.input(x.shape, x.dtype, x.quant) for x in graph.inputs}
    for node in graph.nodes:
        builder.origin = node.origin
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        result = rule(builder, node, inputs)
        if result is None:
            result = builder.add_all(node.op, *inputs)
        outputs = [result] if isinstance(result, Tensor) else result
        for old, fresh in zip(node.outputs, outputs, strict=True):
            assert old.type == fresh.type, (node.origin.name, old.type, fresh.type)
            fresh.quant = fresh.quant or old.quant
            new[old] = fresh
    return builder.graph(*(new.get(tensor, tensor) for tensor in graph.outputs))


def everywhere(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """`transform` applied to the body of each Scan, and then to the graph itself."""

    def in_body(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, Scan):
            return None
        body = everywhere(node.op.body, transform)
        return builder.add_all(replace(node.op, body=body), *inputs)

    has_body = any(isinstance(node.op, Scan) for node in graph.nodes)
    return transform(rewrite(graph, in_body) if has_body else graph)
