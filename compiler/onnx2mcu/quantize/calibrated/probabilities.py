"""Which elements of the outputs are probabilities, whose range no sample has to show."""

import numpy as np

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.quantize.calibrated.algebra import is_function_of_one
from onnx2mcu.quantize.calibrated.origins import NOWHERE, origins

_UNIT = np.linspace(0, 1, 33, dtype=FLOAT)
_LOGITS = np.sinh(np.linspace(-12, 12, 97)).astype(FLOAT)
_COMBINING = {"mul", "div", "min", "max"}


def _gives_probabilities(node: Node, known: set[Tensor]) -> bool:
    if node.outputs[0].dtype != FLOAT:
        return False
    if node.op.output_range == (0, 1) and not node.op.has_weights:
        return True
    (first, *_), formula = node.inputs, node.op.formula
    if is_function_of_one(node) and first.dtype == FLOAT:
        (results,) = node.op.run(_UNIT if first in known else _LOGITS)
        return bool(0 <= results.min() < 0.01 and 0.99 < results.max() <= 1)
    blends = node.op.effect.keeps_values or node.op.effect is Effect.LINEAR
    combines = formula is not None and formula.function in _COMBINING
    return (blends or combines) and known.issuperset(node.operands)


def probability_masks(graph: Graph) -> list[Array]:
    """One for each output."""
    known: set[Tensor] = set()
    for node in graph.nodes:
        if _gives_probabilities(node, known):
            known.add(node.outputs[0])
    masks = [np.zeros(output.shape, bool) for output in graph.outputs]
    for mask, output in zip(masks, graph.outputs, strict=True):
        for source, places in origins(graph, output).items():
            mask |= (places != NOWHERE) & (source in known)
    return masks
