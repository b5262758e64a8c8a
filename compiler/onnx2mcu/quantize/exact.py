"""What must not be rounded, because an operator such as a tree decides by exact values."""

from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.quantize.stacks import all_nodes


def exact_nodes(graph: Graph) -> set[Node]:
    """Such operators, all that feeds them, and what turns their results into labels and scores."""
    found = set(filter(_needs_exact_values, graph.nodes))
    decided = {y for node in found for y in node.outputs}
    needed = {x for node in found for x in node.inputs}
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.add(node)
            needed.update(node.inputs)
    for node in graph.nodes:
        if not node.op.has_weights and all(x in decided or x.data is not None for x in node.inputs):
            found.add(node)
            decided.update(node.outputs)
    return found | {
        inner for node in found for body in node.op.subgraphs for inner in all_nodes(body)
    }


def _needs_exact_values(node: Node) -> bool:
    inner = (x for body in node.op.subgraphs for x in body.nodes)
    return node.op.needs_exact_values or any(map(_needs_exact_values, inner))
