"""What passes require of a graph and ensure, so that a wrong order is an error at once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.passes.share import share
from onnx2mcu.passes.simplify import is_idle


@dataclass(frozen=True)
class Condition:
    text: str
    holds: Callable[[Graph], bool]
    """For tests, which hold each pass to its word."""


@dataclass(frozen=True)
class Pass:
    """It keeps every condition that it does not say it spoils."""

    run: Callable[[Graph], Graph]
    requires: Collection[Condition] = ()
    ensures: Collection[Condition] = ()
    spoils: Collection[Condition] = ()

    def __call__(self, graph: Graph) -> Graph:
        return self.run(graph)

    def after(self, held: Collection[Condition]) -> set[Condition]:
        """What holds once it has run."""
        if missing := [condition.text for condition in self.requires if condition not in held]:
            raise TypeError(f"{self.run} requires that {' and that '.join(missing)}")
        return {*held}.difference(self.spoils).union(self.ensures)


def in_order(given: Collection[Condition], *passes: Pass) -> Sequence[Pass]:
    for each in passes:
        given = each.after(given)
    return passes


def _no_node(is_such: Callable[[Node], bool]) -> Callable[[Graph], bool]:
    return lambda graph: not any(map(is_such, graph.nodes))


def _transposes_again(node: Node) -> bool:
    source = node.inputs[0].producer
    if not (source and isinstance(node.op, ops.Transpose) and isinstance(source.op, ops.Transpose)):
        return False
    return [source.op.perm[axis] for axis in node.op.perm] == sorted(node.op.perm)


def _is_needless_copy(node: Node) -> bool:
    """A Reshape is a view, and may be there to give its values another label."""
    return is_idle(node) and not isinstance(node.op, ops.Reshape)


NO_IDLE_COPIES = Condition("no node copies its input as it is", _no_node(_is_needless_copy))
LAID_OUT = Condition("no Transpose undoes another", _no_node(_transposes_again))
SHARED = Condition("no two nodes are equal", lambda g: len(share(g).nodes) == len(g.nodes))
BARE_CONVS = Condition(
    "no Conv is joined to the Add behind it", _no_node(lambda n: isinstance(n.op, ops.FusedConv))
)
