"""Cuts a detector into the network, and the ending that picks among its boxes."""

from dataclasses import dataclass, replace

from onnx2mcu.errors import require
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import Model, Port


@dataclass(frozen=True)
class Split:
    network: Model
    """Its outputs are all that the ending reads, and the model's outputs that don't pass that."""
    ending: tuple[Node, ...]


def _behind_a_choice(graph: Graph) -> set[Node]:
    """From each suppression on, and from each ranking that no weights follow."""
    before_weights: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if node.op.has_weights or not before_weights.isdisjoint(node.outputs):
            before_weights.update(node.inputs)
    found: set[Node] = set()
    for node in graph.nodes:
        ranks = isinstance(node.op, ops.ArgReduce | ops.TopK)
        if (
            isinstance(node.op, ops.Suppress)
            or (ranks and before_weights.isdisjoint(node.outputs))
            or any(x.producer in found for x in node.inputs)
        ):
            found.add(node)
    return found


def split(model: Model) -> Split | None:
    """None if the model has no suppression."""
    graph = model.graph
    if not any(isinstance(node.op, ops.Suppress) for node in graph.nodes):
        return None
    behind, readers = _behind_a_choice(graph), graph.readers()
    # Views of one tensor are judged once.
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Rearrangement) and behind.issuperset(readers[node.output]):
            behind.add(node)
    ending = tuple(node for node in graph.nodes if node in behind)
    ends = [(p, y) for p, y in zip(model.outputs, graph.outputs, strict=True)]
    kept = [index for index, (_, y) in enumerate(ends) if y.producer not in behind]
    require(
        all(state.output in kept for state in model.states),
        "A state that comes from a NonMaxSuppression cannot be quantized. Leave out --state.",
    )
    outputs = [ends[index] for index in kept]
    names = {x: port.name for x, port in zip(graph.inputs, model.inputs, strict=True)}
    for x in dict.fromkeys(x for node in ending for x in node.inputs):
        if x.data is None and x.producer not in behind and all(x is not y for _, y in outputs):
            name = x.producer.origin.name if x.producer else names[x]
            outputs.append((Port(name, x.shape, x.dtype), x))
    network = replace(
        model,
        graph=Graph.of(graph.inputs, graph.nodes, [y for _, y in outputs]),
        outputs=tuple(replace(port, rows=None) for port, _ in outputs),
        states=tuple(replace(state, output=kept.index(state.output)) for state in model.states),
    )
    return Split(network, ending)
