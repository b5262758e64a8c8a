"""Tensors that share one format, so that nothing is rescaled between them."""

from dataclasses import dataclass, field

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Readers, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.lowering import keeps_format
from onnx2mcu.quantize.calibrated.ties import FIXED, Sets, Ties
from onnx2mcu.quantize.stacks import all_nodes


@dataclass(eq=False)
class Group:
    members: list[Tensor] = field(default_factory=list)
    sources: list[Tensor] = field(default_factory=list)
    """The members whose values are rounded. The others only select from them."""
    is_input: bool = False
    is_recurrent: bool = False
    """It is fed back, or lies inside a loop, where errors add up from step to step."""

    @property
    def size(self) -> int:
        return max(x.size for x in self.members)


def all_readers(graph: Graph) -> Readers:
    """Graph.readers, for Scan bodies too."""
    readers = graph.readers()
    for node in all_nodes(graph):
        for body in node.op.subgraphs:
            readers |= body.readers()
    return readers


class _Grouper:
    def __init__(self, graph: Graph, ties: Ties, readers: Readers) -> None:
        self.ties, self.readers, self.sets = ties, readers, Sets()
        self.places = dict(
            zip(ties.numbers, self.sets.new(len(ties.numbers)).tolist(), strict=True)
        )
        self.copies: set[Tensor] = set()
        self.recurrent: set[Tensor] = set()
        self.inputs = set(graph.inputs)
        """The graph's inputs and their copies."""
        self.shared: set[Tensor] = set()
        """Copies of a tensor that has other readers too."""

    def join(self, one: Tensor, other: Tensor) -> None:
        if one in self.places and other in self.places:
            self.sets.join(self.places[one], self.places[other])

    def is_shared(self, tensor: Tensor) -> bool:
        return tensor in self.shared or len(self.readers[tensor]) > 1

    def copy(self, source: Tensor, output: Tensor) -> None:
        self.join(source, output)
        if source in self.inputs:
            self.inputs.add(output)
        if self.is_shared(source):
            self.shared.add(output)

    def concat(self, node: Node) -> None:
        """A part takes the whole's format if that costs its other readers nothing."""
        parts = [x for x in dict.fromkeys(node.inputs) if x in self.places]
        own = [np.unique(self.ties.numbers[x]) for x in parts]
        numbers, uses = np.unique(np.concatenate([[FIXED], *own]), return_counts=True)
        joining = [
            part
            for part, its in zip(parts, own, strict=True)
            if part not in self.inputs
            and not (self.is_shared(part) and np.isin(its, numbers[uses > 1]).any())
        ]
        for part in joining:
            self.copy(part, node.output)
        if set(joining) == set(node.inputs):
            self.copies.add(node.output)

    def scan(self, node: Node, op: ops.Scan) -> None:
        body, carried = op.body, op.carried
        for one, other in [
            *zip(body.inputs[:carried], body.outputs[:carried], strict=True),
            *zip(body.inputs[carried:], node.inputs[carried:], strict=True),
            *zip(body.outputs, node.outputs, strict=True),
        ]:
            self.join(one, other)
        self.recurrent.update(body.inputs[:carried], *(inner.outputs for inner in body.nodes))

    def visit(self, node: Node) -> None:
        if keeps_format(node):
            self.copy(node.inputs[0], node.output)
            self.copies.add(node.output)
        elif isinstance(node.op, ops.Concat):
            self.concat(node)
        elif isinstance(node.op, ops.Scan):
            self.scan(node, node.op)


def find_groups(model: Model, ties: Ties, readers: Readers) -> dict[Tensor, Group]:
    """The group of each float tensor, in the order of the graph."""
    graph = model.graph
    grouper = _Grouper(graph, ties, readers)
    for node in all_nodes(graph):
        grouper.visit(node)
    for state in model.states:
        grouper.join(graph.inputs[state.input], graph.outputs[state.output])
        grouper.recurrent.add(graph.inputs[state.input])
    named: dict[int, Group] = {}
    groups = {}
    for tensor, place in grouper.places.items():
        group = groups[tensor] = named.setdefault(grouper.sets.find(place), Group())
        group.members.append(tensor)
        if tensor not in grouper.copies:
            group.sources.append(tensor)
        group.is_input |= tensor in grouper.inputs
        group.is_recurrent |= tensor in grouper.recurrent
    return groups
