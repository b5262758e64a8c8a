"""Integer weights with float activations, which needs no samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.rewrite import everywhere, rewrite
from onnx2mcu.ir.types import FLOAT, Array, DType, limits
from onnx2mcu.quantize.exact import exact_nodes
from onnx2mcu.quantize.rounding import WeightRoom, least_steps
from onnx2mcu.quantize.stacks import all_nodes

_DEAD = 2.0**-40
"""A row or a column under this share of the largest becomes zero. No two units differ so much."""
_BALANCING_ROUNDS = 12
_MOST_NOISE_GAIN = 16
"""How many times the noise of even columns a layer may have before its columns are evened."""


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


def _without_dead_rows(weights: Array) -> Array:
    sizes = np.abs(weights).max(axis=(1, 2, 3), keepdims=True)
    return np.where(sizes > sizes.max() * _DEAD, weights, 0)


def _shares(energy: Array, axis: int) -> Array:
    """Of the largest along `axis`."""
    largest = energy.max(axis, keepdims=True)
    return np.asarray(energy / np.where(largest > 0, largest, 1))


def _column_scales(weights: Array, groups: int) -> Array | None:
    """[groups, inputs of a group]: powers of two that even the columns out, if they need it.

    A small column may meet a large input, as when a scaler was folded in, here or by the exporter.
    Without samples, every column has to be taken to matter as much as any other.
    """
    energy = np.square(weights, dtype=np.float64).sum(axis=(1, 2))
    energy = energy.reshape(groups, -1, weights.shape[3])
    is_live = _shares(energy, 2).max(axis=1, keepdims=True) > _DEAD**2
    energy, columns = energy * is_live, np.ones(is_live.shape)
    # Rows have steps of their own, so only what is uneven beyond those counts.
    for _ in range(_BALANCING_ROUNDS):
        columns *= np.where(is_live, _shares(energy / columns, 2).sum(axis=1, keepdims=True), 1)
    columns = np.where(is_live, _shares(columns * is_live, 2), 1)[:, 0]
    if np.mean(1 / columns) <= _MOST_NOISE_GAIN:
        return None
    return np.asarray(2.0 ** np.rint(np.log2(columns) / 2), FLOAT)


def _with_integer_weights(builder: Builder, conv: Conv, x: Tensor, dtype: DType) -> Tensor:
    real, largest = _without_dead_rows(conv.real_weights), limits(dtype)[1]
    if (scales := _column_scales(real, conv.groups)) is not None:
        real = real / np.repeat(scales, len(real) // conv.groups, axis=0)[:, None, None]
        x = builder.map(lambda a, b: ex.call("mul", a, b), x, constant(scales.ravel()))
    rows = real.reshape(len(real), -1)
    steps = least_steps(rows, WeightRoom(largest))
    steps = np.where(rows.any(axis=1), steps, steps.max())
    weights = _sum_keeping(rows / steps[:, None], largest).astype(dtype).reshape(real.shape)
    return builder.add(replace(conv, weights=weights, weight_scale=steps.astype(FLOAT)), x)


def _is_wider(node: Node, dtype: DType) -> bool:
    op = node.op
    return isinstance(op, Conv) and op.rescale is None and op.weights.itemsize > dtype.itemsize


def quantize_weights(model: Model, dtype: DType) -> Model:
    """Every float layer with int8 or int16 weights, and an exponent for each output channel."""
    exact = exact_nodes(model.graph)
    # Rewriting makes new nodes, but of the same operators.
    rounded = {x.op for x in all_nodes(model.graph) if _is_wider(x, dtype) and x not in exact}

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if not (isinstance(node.op, Conv) and node.op in rounded):
            return None
        return _with_integer_weights(builder, node.op, inputs[0], dtype)

    if not rounded:
        notice = (
            f"weights-{dtype.name} changes nothing: no layer has wider weights that it may round."
        )
        return replace(model, notices=(*model.notices, notice))
    return replace(model, graph=everywhere(model.graph, lambda graph: rewrite(graph, rule)))
