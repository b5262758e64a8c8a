"""The one driver of IR -> IR rewrites."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.types import Quant

Rule = Callable[[Builder, Node, Sequence[Tensor]], Sequence[Tensor] | Tensor | None]
"""Gets an old node and its inputs in the new graph. Gives its new outputs, or None to keep it."""


def rewrite(graph: Graph, rule: Rule, origins: Mapping[Node, Origin] | None = None) -> Graph:
    """A new graph with the same input and output types. Nodes that nothing reads are dropped.

    The rule may fill `origins` with other origins for nodes that it has made earlier.
    """
    builder = Builder()
    new = {x: builder.input(x.shape, x.dtype, x.quant) for x in graph.inputs}
    quants: dict[Tensor, Quant] = {}
    for node in graph.nodes:
        builder.origin = node.origin
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        result = rule(builder, node, inputs)
        if result is None:
            result = builder.add_all(node.op, *inputs, quants=[x.quant for x in node.outputs])
        outputs = [result] if isinstance(result, Tensor) else result
        for old, fresh in zip(node.outputs, outputs, strict=True):
            assert old.type == fresh.type, (node.origin.name, old.type, fresh.type)
            if old.quant and not fresh.quant:
                quants.setdefault(fresh, old.quant)
            new[old] = fresh
    return _relabelled(
        builder.graph(*(new.get(x, x) for x in graph.outputs)), quants, origins or {}
    )


def _relabelled(
    graph: Graph, quants: Mapping[Tensor, Quant], origins: Mapping[Node, Origin]
) -> Graph:
    """A copy in which some tensors stand for other numbers, or some nodes have other origins."""
    if not quants and not origins:
        return graph
    new: dict[Tensor, Tensor] = {}

    def copies(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        new.update({x: replace(x, quant=quants.get(x, x.quant)) for x in tensors if x not in new})
        return tuple(new[x] for x in tensors)

    nodes = [
        Node(node.op, copies(node.inputs), copies(node.outputs), origins.get(node, node.origin))
        for node in graph.nodes
    ]
    return Graph(copies(graph.inputs), tuple(nodes), copies(graph.outputs))


def everywhere(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """`transform` applied to the body of each Scan, and then to the graph itself."""

    def in_body(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, Scan):
            return None
        body = everywhere(node.op.body, transform)
        return builder.add_all(replace(node.op, body=body), *inputs)

    has_body = any(isinstance(node.op, Scan) for node in graph.nodes)
    return transform(rewrite(graph, in_body) if has_body else graph)
