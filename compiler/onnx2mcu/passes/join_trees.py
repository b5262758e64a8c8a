"""Makes one forest of trees that are added up one by one, as those of an isolation forest are.

A function of one tree's leaf is worked out for each leaf here, and so never on the chip.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.types import FLOAT, Array


@dataclass(frozen=True)
class _Tree:
    """A tensor of one element that depends only on the leaf that a node of one tree reaches."""

    source: Node
    values: Array
    """For each leaf."""
    origin: Origin


def join_trees(graph: Graph) -> Graph:
    trees = _functions_of_trees(graph)
    readers = graph.readers()
    sums = {
        x: [tree]
        for x, tree in trees.items()
        if x.dtype == FLOAT and len(readers[x]) == 1 and np.isfinite(tree.values).all()
    }
    for node in filter(_is_sum, graph.nodes):
        a, b = (sums.get(x) if len(readers[x]) == 1 else None for x in node.inputs)
        if a and b and a[0].source.inputs == b[0].source.inputs and node.output not in trees:
            sums[node.output] = sums.pop(node.inputs[0]) + sums.pop(node.inputs[1])
    new: dict[Tensor, Tensor] = {}

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        new.update(zip(node.inputs, inputs, strict=True))
        if len(terms := sums.get(node.outputs[0], [])) < 2:
            return None
        names = dict.fromkeys(name for term in terms for name in term.origin.onnx_nodes)
        builder.origin = node.origin.merged(Origin("", tuple(names)))
        joined = builder.add(_joined(terms), new[terms[0].source.inputs[0]])
        return builder.reshape(joined, node.output.shape)

    return rewrite(graph, rule) if sums else graph


def _functions_of_trees(graph: Graph) -> dict[Tensor, _Tree]:
    trees: dict[Tensor, _Tree] = {}
    for node in graph.nodes:
        if node.outputs[0].size == 1 and (tree := _tree_of(node, trees)):
            trees[node.output] = tree
    return trees


def _tree_of(node: Node, trees: Mapping[Tensor, _Tree]) -> _Tree | None:
    op = node.op
    if isinstance(op, ops.Forest):
        return _Tree(node, op.leaves.ravel(), node.origin) if len(op.roots) == 1 else None
    read = [trees[x] for x in node.inputs if x in trees]
    if len(read) < len(node.inputs) or len({tree.source for tree in read}) != 1:
        return None
    origin = node.origin
    for tree in read:
        origin = origin.merged(tree.origin)
    if isinstance(op, ops.Elementwise):
        return _Tree(read[0].source, op.run(*(tree.values for tree in read))[0], origin)
    return replace(read[0], origin=origin) if isinstance(op, ops.Reshape) else None


def _is_sum(node: Node) -> bool:
    formula = node.op.formula if isinstance(node.op, ops.Elementwise) else None
    if formula is None or formula.function != "add" or len(node.inputs) != 2:
        return False
    return {x.value if x.function == "arg" else None for x in formula.args} == {0, 1}


def _joined(terms: Sequence[_Tree]) -> ops.Forest:
    parts, splits, leaves = [], 0, 0
    for term in terms:
        tree = term.source.op
        assert isinstance(tree, ops.Forest)
        links = (np.where(x < 0, x - leaves, x + splits) for x in (tree.children, tree.roots))
        parts.append((tree.features, tree.limits, tree.nan_is_low, *links, term.values[:, None]))
        splits, leaves = splits + len(tree.children), leaves + len(term.values)
    features, limits, nan_is_low, children, roots, values = map(
        np.concatenate, zip(*parts, strict=True)
    )
    return ops.Forest(
        features, limits, nan_is_low, children, roots, values, np.zeros_like(roots), 1
    )
