"""Finds where a model asks for an input's exact value: NaN, a sentinel, a whole number, a tree.

Rounding the input would change the answer, and the samples need not show it. So these nodes, and
those between them and the input, stay in float.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.quantize.calibrated.algebra import is_function_of_one, variables
from onnx2mcu.quantize.calibrated.origins import NOWHERE, origins
from onnx2mcu.quantize.exact import exact_nodes

_ROUNDINGS = {"floor", "ceil", "round"}
_MOST_SENTINELS = 2
_BEYOND = 0.11
"""How far past a threshold a sentinel is assumed, so that `x < -900` is tried with -999."""


@dataclass(frozen=True, eq=False)
class Special:
    """Values that the model treats apart, in some cells of one input."""

    input: Tensor
    cells: Array
    """Flat indices."""
    values: Array


@dataclass(frozen=True)
class Decisions:
    nodes: frozenset[Node]
    inputs: frozenset[Tensor]
    specials: tuple[Special, ...]


def _maps_one(node: Node) -> bool:
    """An elementwise float function of one variable, and of any constants."""
    is_float = all(x.dtype == FLOAT for x in (*variables(node), *node.outputs))
    return node.op.formula is not None and len(variables(node)) == 1 and is_float


def _constant(expr: ex.Expr, node: Node) -> Array | None:
    if any(x.function == "arg" and node.inputs[x.value].data is None for x in ex.walk(expr)):
        return None
    return ex.evaluate(expr, [np.zeros(()) if x.data is None else x.data for x in node.inputs])


def _jumps(node: Node, threshold: Array) -> bool:
    """A formula such as Softplus compares too, but gives the same on both sides."""
    if not is_function_of_one(node):
        return True
    nudge = 1e-4 * max(abs(threshold.item()), 1)
    (results,) = node.op.run((threshold.item() + nudge * np.arange(-3, 4, 2)).astype(FLOAT))
    before, across, after = np.abs(np.diff(results.astype(np.float64)))
    return not across <= 4 * (before + after) + 1e-6


class _Finder:
    def __init__(self, graph: Graph, stacks: Mapping[Tensor, Array]) -> None:
        self.graph, self.stacks = graph, stacks
        self.specials: list[Special] = []

    def decides(self, node: Node) -> bool:
        assert node.op.formula is not None
        steps = [x for x in ex.walk(node.op.formula) if x.args and x.args[0].dtype == FLOAT]
        return any([self._is_exact(node, step) for step in steps])  # noqa: C419

    def _is_exact(self, node: Node, step: ex.Expr) -> bool:
        if step.function in _ROUNDINGS or step.function == "cast":
            return True
        if step.function not in ("equal", "less", "less_equal"):
            return False
        subject, other = sorted(step.args, key=lambda x: _constant(x, node) is not None)
        value = _constant(other, node)
        if subject.function == other.function == "arg" and subject.value == other.value:
            value = np.array(np.nan, FLOAT)
        if value is None:
            return False
        if subject.function == "abs" and not np.isfinite(value).any():
            subject = subject.args[0]
        found = list(self._cells(node, subject, value))
        if step.function != "equal":
            found = [x for x in map(self._beyond_samples, found) if x.cells.size]
            if not (found and _jumps(node, value)):
                return False
        self.specials += found
        return True

    def _cells(self, node: Node, subject: ex.Expr, value: Array) -> Iterator[Special]:
        if subject.function != "arg":
            return
        survives = not np.isfinite(value).any()
        sources = origins(
            self.graph, node.inputs[subject.value], lambda x: survives and _maps_one(x)
        )
        for source, places in sources.items():
            if source in self.stacks:
                cells, values = np.broadcast_arrays(places, value)
                yield Special(source, cells[cells != NOWHERE], values[cells != NOWHERE])

    def _beyond_samples(self, edge: Special) -> Special:
        """A value on the far side of each threshold that only sentinels cross, if anything does."""
        stack = self.stacks[edge.input]
        seen = stack.reshape(len(stack), -1)[:, edge.cells]
        for side in (1, -1):
            is_across = side * seen >= side * edge.values
            marks, others = np.unique(seen[is_across]), np.unique(seen[~is_across])
            if len(marks) <= _MOST_SENTINELS and (len(others) > _MOST_SENTINELS or not marks.size):
                past = edge.values + side * np.maximum(_BEYOND * np.abs(edge.values), 1)
                return replace(edge, values=past)
        return Special(edge.input, edge.cells[:0], edge.values[:0])


def find_decisions(graph: Graph, stacks: Mapping[Tensor, Array]) -> Decisions:
    """`stacks` has samples of the float inputs that the caller gives."""
    finder, raw, decided = _Finder(graph, stacks), set(stacks), set[Tensor]()
    nodes: set[Node] = set()
    for node in graph.nodes:
        read, is_formula = set(variables(node)), node.op.formula is not None
        if is_formula and read <= raw and finder.decides(node):
            nodes.add(node)
            decided.update(node.outputs)
        elif read <= raw and (node.is_movement or _maps_one(node)):
            raw.update(node.outputs)
        elif is_formula and read <= raw | decided and read & raw and read & decided:
            nodes.add(node)  # It picks between the raw value and what stands in for it.
        elif read <= decided and all(
            y.dtype != FLOAT or x.dtype != FLOAT for x in read for y in node.outputs
        ):
            decided.update(node.outputs)
    nodes |= exact_nodes(graph)
    needed = {x for node in nodes for x in node.inputs}
    for node in reversed(graph.nodes):
        if node.outputs[0] in needed and node.outputs[0] in raw:
            nodes.add(node)
            needed.update(node.inputs)
    return Decisions(frozenset(nodes), frozenset(needed & set(stacks)), tuple(finder.specials))
