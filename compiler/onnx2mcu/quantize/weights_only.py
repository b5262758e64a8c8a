"""Integer weights with float activations, which needs no samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.rewrite import everywhere, rewrite
from onnx2mcu.ir.types import FLOAT, Array, DType, limits
from onnx2mcu.quantize.rounding import Room, least_steps
from onnx2mcu.quantize.stacks import all_nodes

_DEAD = 2.0**-20
"""No row's step is finer than this share of the layer's coarsest, so dead rows become zero."""


def _sum_keeping(exact: Array, largest: int) -> Array:
    """Rounds so that each row keeps its sum, by turning the weights that are nearest a tie.

    Most inputs have a mean, as after Relu, and the error of the sum is what multiplies it.
    """
    whole = np.clip(np.rint(exact), -largest, largest)
    owed = np.rint((exact - whole).sum(-1, keepdims=True))
    way = np.sign(owed)
    leaning = np.where(np.abs(whole + way) <= largest, (exact - whole) * way, 0)
    ranks = np.argsort(np.argsort(-leaning, kind="stable"), kind="stable")
    return np.asarray(whole + way * ((ranks < np.abs(owed)) & (leaning > 0)))


def _with_integer_weights(conv: Conv, dtype: DType) -> Conv:
    rows, largest = conv.real_weights.reshape(len(conv.weights), -1), limits(dtype)[1]
    coarsest = float(least_steps(rows, Room(largest)).max())
    steps = least_steps(rows, Room(largest, finest=coarsest * _DEAD))
    weights = _sum_keeping(rows / steps[:, None], largest).astype(dtype)
    return replace(
        conv, weights=weights.reshape(conv.weights.shape), weight_scale=steps.astype(FLOAT)
    )


def _is_wider(node: Node, dtype: DType) -> bool:
    op = node.op
    return isinstance(op, Conv) and op.rescale is None and op.weights.itemsize > dtype.itemsize


def quantize_weights(model: Model, dtype: DType) -> Model:
    """Every float layer with int8 or int16 weights, and an exponent for each output channel."""

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not (isinstance(node.op, Conv) and _is_wider(node, dtype)):
            return None
        return builder.add(_with_integer_weights(node.op, dtype), *inputs)

    if not any(_is_wider(node, dtype) for node in all_nodes(model.graph)):
        notice = f"weights-{dtype.name} changes nothing: no layer has wider float weights."
        return replace(model, notices=(*model.notices, notice))
    return replace(model, graph=everywhere(model.graph, lambda graph: rewrite(graph, rule)))
