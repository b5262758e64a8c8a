"""Normalization layers."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder, broadcasts_to
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, mul, scale_and_shift, square, sub
from onnx2mcu.frontend.onnx.ops.reductions import l1_norm, l2_norm, reduce
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.expr import Expr, call, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import MeanPool, Normalize, Window
from onnx2mcu.ir.types import INT64, Shape

_MOST_DEVIATIONS = 64


def _epsilon(node: OnnxNode) -> float:
    return node.number("epsilon", 1e-5)


def _normalize(node: OnnxNode, x: Tensor, first_axis: int, center: bool = True) -> Tensor:
    epsilon = _epsilon(node)
    require(epsilon >= 0, f"epsilon is {epsilon}, but must not be negative")
    return node.builder.add(Normalize(tuple(range(first_axis, x.rank)), epsilon, center), x)


def _scaled(builder: OnnxBuilder, x: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    """Exporters write ones and zeros for a layer without parameters."""
    has_scale = scale.data is None or np.any(scale.data != 1)
    if shift is None or (shift.data is not None and not shift.data.any()):
        return builder.map(mul, x, scale) if has_scale else x
    return builder.map(scale_and_shift, x, scale, shift)


def _per_channel(node: OnnxNode, position: int, what: str, shape: Shape, rank: int) -> Tensor:
    values = node.weights(position, what)
    require(
        values.shape == shape,
        f"{what} has shape {list(values.shape)}, but needs {list(shape)}: one for each channel",
    )
    return node.builder.reshape(values, shape + (1,) * (rank - 1 - len(shape)))


def _is_far_from_zero(mean: Tensor, variance: Tensor, epsilon: float) -> bool:
    """One multiplication and one addition would then round away the values' last digits."""
    if mean.data is None or variance.data is None:
        return True
    return bool(np.any(np.abs(mean.data) > _MOST_DEVIATIONS * np.sqrt(variance.data + epsilon)))


def _on_own_statistics(node: OnnxNode, x: Tensor, scale: Tensor, bias: Tensor) -> list[Tensor]:
    """Training mode, which PyTorch also exports for a layer that keeps no running statistics."""
    builder, axes, epsilon = node.builder, (0, *range(2, x.rank)), _epsilon(node)
    require(
        x.size > scale.size and epsilon >= 0,
        "it is in training mode, which needs several values for each channel and an epsilon of 0 "
        "or more. Export the model for inference (in PyTorch, model.eval())",
    )
    node.notice(
        "it is in training mode, so it normalizes by each input's own statistics. If it should use "
        "the running ones, export the model for inference (in PyTorch, model.eval())"
    )
    spread = tuple(axis for axis in axes if x.shape[axis] > 1)
    y = _scaled(builder, builder.add(Normalize(spread, epsilon, True), x), scale, bias)
    momentum = node.number("momentum", 0.9)
    updated = [
        builder.map(
            lambda old, new: add(mul(old, momentum), mul(new, 1 - momentum)),
            node.input(position),
            builder.reshape(moment, (scale.size,)),
        )
        for position, moment in enumerate(_moments(builder, x, axes), 3)
    ]
    return [y, *updated]


def _moments(builder: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = reduce("mean", builder, x, axes)
    return mean, reduce("mean", builder, builder.map(lambda v, m: square(sub(v, m)), x, mean), axes)


@lowers("BatchNormalization", note="Training mode, from opset 14, uses the input's own statistics")
def _batch_normalization(node: OnnxNode) -> Tensor | list[Tensor]:
    builder, x, epsilon = node.builder, node.input(0, 1), _epsilon(node)
    require(
        node.flag("training_mode") or not any(node.wanted[1:]),
        "it is in training mode. Export the model for inference (in PyTorch, model.eval())",
    )
    shape = (x.shape[1:2] if node.flag("spatial", True) else x.shape[1:]) or (1,)
    scale, bias, mean, variance = (
        _per_channel(node, position, what, shape, x.rank)
        for position, what in enumerate(("the scale", "the bias", "the mean", "the variance"), 1)
    )
    if node.flag("training_mode"):
        return _on_own_statistics(node, x, scale, bias)
    if variance.data is not None and variance.size:
        least = variance.data.min()
        require(least + epsilon > 0, f"variance {least} plus epsilon {epsilon} must be positive")
    factor = builder.map(lambda s, v: div(s, call("sqrt", add(v, epsilon))), scale, variance)
    if _is_far_from_zero(mean, variance, epsilon):
        return builder.map(
            lambda value, m, f, b: scale_and_shift(sub(value, m), f, b), x, mean, factor, bias
        )
    shift = builder.map(lambda b, m, f: sub(b, mul(m, f)), bias, mean, factor)
    return builder.map(scale_and_shift, x, factor, shift)


@lowers("InstanceNormalization")
def _instance_normalization(node: OnnxNode) -> Tensor:
    x = node.input(0, 3)
    scale = _per_channel(node, 1, "the scale", x.shape[1:2], x.rank)
    bias = _per_channel(node, 2, "the bias", x.shape[1:2], x.rank)
    return _scaled(node.builder, _normalize(node, x, 2), scale, bias)


@lowers("GroupNormalization")
def _group_normalization(node: OnnxNode) -> Tensor:
    builder, x, groups = node.builder, node.input(0, 2), node.integer("num_groups", least=1)
    batch, channels = x.shape[:2]
    require(channels % groups == 0, f"num_groups {groups} must divide the {channels} channels")
    grouped = builder.reshape(x, (batch, groups, math.prod(x.shape[1:]) // groups))
    y = _normalize(node, grouped, 2)
    # Opset 18 has parameters for each group, and opset 21 for each channel.
    if node.opset >= 21 or node.input(1).size != groups:
        y = builder.reshape(y, x.shape)
    scale = _per_channel(node, 1, "the scale", y.shape[1:2], y.rank)
    bias = _per_channel(node, 2, "the bias", y.shape[1:2], y.rank)
    return builder.reshape(_scaled(builder, y, scale, bias), x.shape)


def _broadcast_weights(node: OnnxNode, position: int, what: str, x: Tensor) -> Tensor:
    values = node.weights(position, what)
    require(
        broadcasts_to(values.shape, x.shape),
        f"{what} of shape {list(values.shape)} does not broadcast to the input's {list(x.shape)}",
    )
    return values


@lowers("LayerNormalization")
def _layer_normalization(node: OnnxNode) -> list[Tensor]:
    builder, x = node.builder, node.input(0)
    axis = node.axis(x, -1)
    scale = _broadcast_weights(node, 1, "the scale", x)
    bias = _broadcast_weights(node, 2, "the bias", x) if node.has_input(2) else None
    y = _scaled(builder, _normalize(node, x, axis), scale, bias)
    if not any(node.wanted[1:]):
        return [y]
    mean, variance = _moments(builder, x, range(axis, x.rank))
    inverse = builder.map(lambda v: div(1, call("sqrt", add(v, _epsilon(node)))), variance)
    return [y, mean, inverse]


@lowers("RMSNormalization")
def _rms_normalization(node: OnnxNode) -> Tensor:
    x = node.input(0)
    y = _normalize(node, x, node.axis(x, -1), center=False)
    return _scaled(node.builder, y, _broadcast_weights(node, 1, "the scale", x), None)


def divide_unless_zero(x: Expr, norm: Expr) -> Expr:
    return div(x, where(equal(norm, 0), 1, norm))


@lowers("LpNormalization")
def _lp_normalization(node: OnnxNode) -> Tensor:
    x, order = node.input(0), node.integer("p", 2)
    require(order in (1, 2), f"p is {order}, but must be 1 or 2")
    norm = (l1_norm if order == 1 else l2_norm)(node.builder, x, [node.axis(x, -1)])
    return node.builder.map(divide_unless_zero, x, norm)


@lowers("LRN")
def _local_response_normalization(node: OnnxNode) -> Tensor:
    builder, x, size = node.builder, node.input(0, 2), node.integer("size", least=1)
    alpha, beta = node.number("alpha", 1e-4), node.number("beta", 0.75)
    bias = node.number("bias", 1)
    batch, channels, pixels = *x.shape[:2], math.prod(x.shape[2:])
    check_shape((batch, channels + size, pixels))
    squares = builder.reshape(builder.map(square, x), (batch, channels, 1, pixels))
    window = Window((size, 1), before=((size - 1) // 2, 0), after=(size // 2, 0))
    means = builder.add(MeanPool(window, np.full((channels, 1), size, INT64)), squares)
    return builder.map(
        lambda value, mean: mul(value, call("pow", scale_and_shift(mean, alpha, bias), -beta)),
        x,
        builder.reshape(means, x.shape),
    )
