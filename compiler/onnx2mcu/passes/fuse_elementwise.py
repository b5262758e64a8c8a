"""Joins Elementwise nodes whose results nothing else reads."""

from collections.abc import Callable, Sequence

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.passes.affine import affine_of

MOST_STEPS = 96
MOST_OPERANDS = 8

Fusion = list[Node]
"""In running order. Only the last node's output is read outside the group."""


def fuse_functions(graph: Graph) -> Graph:
    """Each function of one float tensor becomes one node, and so one table once quantized."""
    root: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Elementwise):
            first, *others = {root.get(x, x) for x in node.inputs}
            if not others and first.dtype == FLOAT:
                root[node.output] = first

    def joins(node: Node, last: Node) -> bool:
        return node.output in root and root[node.output] is root.get(last.output)

    return _fused(graph, [group for group in _groups(graph, joins) if len(_operands(group)) == 1])


def fuse_clamped_sums(graph: Graph) -> Graph:
    """A Relu or Clip joins the Add before it, so that the sum is rounded once, to its range."""

    def joins(node: Node, last: Node) -> bool:
        expr = _expr(node)
        if expr.function != "add" or any(x.function != "arg" for x in expr.args):
            return False
        found = affine_of(last.op, last.inputs)
        is_clamp = found is not None and found[0] is node.output and found[1].only_clamps
        return is_clamp and all(x.data is None for x in node.inputs)

    return _fused(graph, _groups(graph, joins))


def fuse_chains(graph: Graph) -> Graph:
    """Any arithmetic of one shape becomes one loop."""
    return _fused(graph, _groups(graph, lambda node, last: True))


def _expr(node: Node) -> ex.Expr:
    assert isinstance(node.op, Elementwise)
    return node.op.expr


def _operands(group: Sequence[Node]) -> list[Tensor]:
    inside = {node.output for node in group}
    return list(dict.fromkeys(x for node in group for x in node.inputs if x not in inside))


def _groups(graph: Graph, joins: Callable[[Node, Node], bool]) -> list[Fusion]:
    """From the outputs back, a node joins the group that holds all its readers."""
    readers = graph.readers()
    last_of: dict[Node | None, Node] = {}
    groups: dict[Node, Fusion] = {}
    steps: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        if not isinstance(node.op, Elementwise):
            continue
        size = sum(bool(step.args) for step in ex.walk(node.op.expr))
        last, *others = {last_of.get(reader) for reader in readers[node.output]} or {None}
        if (
            last is None
            or others
            or node.output.shape != last.output.shape
            or steps[last] + size > MOST_STEPS
            or len(_operands([node, *groups[last]])) > MOST_OPERANDS
            or not joins(node, last)
        ):
            last = node
        last_of[node] = last
        groups.setdefault(last, []).insert(0, node)
        steps[last] = steps.get(last, 0) + max(size, 1)
    return [group for group in groups.values() if len(group) > 1]


def _fused(graph: Graph, groups: Sequence[Fusion]) -> Graph:
    ending_at = {group[-1]: group for group in groups}
    new: dict[Tensor, Tensor] = {}

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        new.update(zip(node.inputs, inputs, strict=True))
        if (group := ending_at.get(node)) is None:
            return None
        operands = _operands(group)
        values = {x: ex.arg(position, x.dtype) for position, x in enumerate(operands)}
        # The first node that combines tensors says most about the layer.
        main = next((m for m in group if sum(x.data is None for x in m.inputs) > 1), group[0])
        builder.origin = main.origin
        for member in group:
            values[member.output] = ex.substitute(_expr(member), [values[x] for x in member.inputs])
            builder.origin = builder.origin.merged(member.origin)
        return builder.add(Elementwise(values[node.output]), *(new[x] for x in operands))

    return rewrite(graph, rule) if groups else graph
