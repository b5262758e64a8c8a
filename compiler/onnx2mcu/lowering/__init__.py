"""Float nodes as integer nodes. docs/arithmetic.md describes each operator's form.

An integer activation is an int8 or int16 Tensor whose `quant` is set.
"""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.lowering import (  # noqa: F401
    elementwise,
    forest,
    movement,
    normalize,
    ranking,
    softmax,
    spectrum,
    sums,
    suppression,
)
from onnx2mcu.lowering.conv import integer_conv
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import FORMS
from onnx2mcu.lowering.movement import keeps_format, kept_format
from onnx2mcu.lowering.weighted_sum import per_tensor, requantize

__all__ = [
    "Format", "integer_conv", "keeps_format", "kept_format", "lower", "lower_all", "per_tensor",
    "requantize",
]  # fmt: skip


def lower_all(
    builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format
) -> Sequence[Tensor] | None:
    """The float `node` on quantized `inputs`, in exactly that format; None if it has no such form.

    Float constants, and integers that stand for themselves, are passed as they are. An output that
    is not a float, such as a comparison's, keeps its own type.
    """
    if any(x.dtype == FLOAT and x.data is None for x in inputs):
        return None
    before = len(builder.nodes)
    try:
        with np.errstate(all="ignore"):
            result = _lower(builder, node, inputs, output)
    except NoIntegerForm:
        del builder.nodes[before:]
        return None
    return [result] if isinstance(result, Tensor) else result


def lower(builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format) -> Tensor | None:
    """For a node of one output."""
    results = lower_all(builder, node, inputs, output)
    return None if results is None else results[0]


def _lower(
    builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format
) -> Tensor | Sequence[Tensor]:
    op, form = node.op, FORMS.get(type(node.op))
    takes_integers = op.formula is not None or op.effect is Effect.CONVERTS
    # A subgraph is lowered node by node, with formats that only the caller can choose.
    if op.subgraphs or not (node.inputs[0].dtype == FLOAT or takes_integers):
        raise NoIntegerForm
    picks = op.effect in (Effect.MOVES, Effect.SELECTS) and not op.fills
    if picks and len(node.operands) == len(node.outputs) == 1:
        return movement.move(builder, node, inputs, output)
    if form is None:
        raise TypeError(
            f"{op.label} has no integer form. To stay in float, it needs one that says so"
        )
    return form.write(builder, op, inputs, output)
