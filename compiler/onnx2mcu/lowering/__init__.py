"""Float nodes as integer nodes. docs/arithmetic.md describes each operator's form.

An integer activation is an int8 or int16 Tensor whose `quant` is set.
"""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.lowering import movement, sums
from onnx2mcu.lowering.affine import per_tensor, requantize
from onnx2mcu.lowering.conv import integer_conv
from onnx2mcu.lowering.elementwise import lower_elementwise
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.movement import keeps_format, kept_format
from onnx2mcu.lowering.normalize import normalize
from onnx2mcu.lowering.softmax import softmax

__all__ = [
    "Format", "integer_conv", "keeps_format", "kept_format", "lower", "lower_top_k", "per_tensor",
    "requantize",
]  # fmt: skip


def lower(builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format) -> Tensor | None:
    """The float `node` on quantized `inputs`, in exactly that format; None if it has no such form.

    Float constants, and integers that stand for themselves, are passed as they are. An output that
    is not a float, such as a comparison's, keeps its own type.
    """
    if any(x.dtype == FLOAT and x.data is None for x in inputs):
        return None
    before = len(builder.nodes)
    try:
        with np.errstate(all="ignore"):
            return _lower(builder, node, inputs, output)
    except NoIntegerForm:
        del builder.nodes[before:]
        return None


def _lower(builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format) -> Tensor:
    op, x = node.op, inputs[0]
    if isinstance(op, ops.Elementwise):
        return lower_elementwise(builder, op.expr, inputs, node.output.shape, output)
    if node.inputs[0].dtype != FLOAT:
        raise NoIntegerForm
    match op:
        case ops.Concat():
            return movement.concat(builder, op, inputs, output)
        case ops.Pad():
            return movement.pad(builder, op, x, output)
        case ops.Resample():
            return movement.resample(builder, node, x, output)
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Expand() | ops.Gather():
            return movement.move(builder, node, inputs, output)
        case ops.MaxPool() | ops.Reduce(kind="max" | "min"):
            return movement.move(builder, node, inputs, output)
        case ops.Reduce(kind="sum" | "mean"):
            return sums.reduce_sum(builder, op, x, output)
        case ops.MeanPool():
            return sums.mean_pool(builder, op, x, output)
        case ops.CumSum():
            return sums.cumulative_sum(builder, op, x, output)
        case ops.MatMul():
            return sums.matmul(builder, x, inputs[1], output)
        case ops.Softmax():
            return softmax(builder, op, x, output)
        case ops.Normalize():
            return normalize(builder, op, x, output)
        case ops.ArgReduce():
            return builder.add(op, per_tensor(builder, x))
    raise NoIntegerForm


def lower_top_k(builder: Builder, op: ops.TopK, x: Tensor) -> tuple[Tensor, Tensor]:
    """The values, in the format of `x` if that is per tensor, and their positions."""
    x = per_tensor(builder, x)
    values, positions = builder.add_all(op, x)
    values.quant = x.quant
    return values, positions
