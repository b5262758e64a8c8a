"""Takes labels from the logits, since integers make ties where a Sigmoid or Tanh saturates."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.quantize.calibrated.algebra import is_function_of_one

_GRID = np.sinh(np.linspace(-12, 12, 6001)).astype(FLOAT)
_FLAT = 1e-6
"""A function that is this near to one of its ends may rise in steps, as float32 rounds it."""


def _rising_part(node: Node) -> tuple[float, float] | None:
    """Where a function that levels off rises. Outside it the float model has ties too."""
    (results,) = node.op.run(_GRID)
    if not np.isfinite(results).all() or results[-1] <= results[0]:
        return None
    rises, margin = np.diff(results), _FLAT * (results[-1] - results[0])
    inside = (results[:-1] > results[0] + 100 * margin) & (results[1:] < results[-1] - 100 * margin)
    if rises[-1] > margin or (rises < -margin).any() or (rises[inside] <= 0).any():
        return None
    first, last = np.flatnonzero(rises > 0)[[0, -1]]
    return float(_GRID[first]), float(_GRID[last + 1])


def _unsquashed(builder: Builder, x: Tensor) -> Tensor | None:
    """A tensor whose elements have the order of those of `x`."""
    moves: list[Node] = []
    while (node := x.producer) and node.is_movement and len(node.operands) == 1:
        if node.op.fills:
            return None
        moves.append(node)
        x = node.inputs[0]
    if node is None or not is_function_of_one(node) or node.inputs[0].dtype != FLOAT:
        return None
    if (ends := _rising_part(node)) is None:
        return None
    builder.origin = builder.origin.merged(node.origin)
    x = builder.map(lambda value: ex.clamp(value, *ends), node.inputs[0])
    for move in reversed(moves):
        x = builder.add(move.op, x, *move.inputs[1:])
    return x


def rank_by_logits(graph: Graph) -> Graph:
    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        positions = [y for y in node.outputs if y.dtype != FLOAT]
        ranks = node.op.effect in (Effect.RANKS, Effect.SELECTS) and bool(positions)
        if not ranks or (logits := _unsquashed(builder, inputs[0])) is None:
            return None
        pairs = zip(*(builder.add_all(node.op, x) for x in (inputs[0], logits)), strict=True)
        return [value if value.dtype == FLOAT else position for value, position in pairs]

    return rewrite(graph, rule)
