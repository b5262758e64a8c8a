"""Which tensors float rounding can reach, so that the C need not give the reference's bits."""

from collections.abc import Iterable

import numpy as np

from onnx2mcu.ir import expr
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT, Array

# Shares of a tensor's range. A float's last bit can move an integer behind it by a step.
_FLOAT_TOLERANCE = 1e-3
_INTEGER_TOLERANCE = 2e-2
_EXACT_FUNCTIONS = {"arg", "literal", "cast", "where", "lookup", "min", "max", "neg", "abs", "sign"}


def rounds(node: Node) -> bool:
    """Whether it does float arithmetic, whose last bits are the C compiler's to choose."""
    op = node.op
    if op.subgraphs:
        return any(rounds(inner) for body in op.subgraphs for inner in body.nodes)
    if op.formula is not None and any(
        step.dtype == FLOAT and step.function not in _EXACT_FUNCTIONS
        for step in expr.walk(op.formula)
    ):
        return True
    is_only_formula = op.formula is not None and not node.macs
    exact = is_only_formula or op.effect.keeps_values or op.effect is Effect.CONVERTS
    return not exact and any(tensor.dtype == FLOAT for tensor in node.outputs)


def behind(graph: Graph, tensors: Iterable[Tensor]) -> set[Tensor]:
    """These tensors, and all that are computed from them."""
    found = set(tensors)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def rounded_tensors(graph: Graph) -> set[Tensor]:
    return behind(graph, (y for node in graph.nodes if rounds(node) for y in node.outputs))


def tolerance(values: Array, is_stepped: bool = False) -> float:
    """How far a chip's value may stray. `is_stepped` floats are behind an integer that may."""
    reach = float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=1e-2))
    if values.dtype == FLOAT:
        return reach * (_INTEGER_TOLERANCE if is_stepped else _FLOAT_TOLERANCE)
    return max(1.0, _INTEGER_TOLERANCE * reach)
