"""Folds into a float Conv what follows it: bias, BatchNormalization, scales, clamps and crops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.rows import window_of
from onnx2mcu.ir.traits import Effect, Kept
from onnx2mcu.ir.types import FLOAT, limits
from onnx2mcu.passes.affine import Affine, affine_of
from onnx2mcu.passes.digits import LARGEST_OFFSET, picks_inputs
from onnx2mcu.passes.sole_readers import SoleReaders

_LONGEST_PATH = 4


def fold_successors(graph: Graph) -> Graph:
    sole = SoleReaders(graph)

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        sole.visit(node, inputs)
        if isinstance(node.op, ops.Slice):
            return _fold_crop(builder, node.op, sole.producer(inputs[0]))
        found = affine_of(node.op, inputs)
        return _fold_affine(builder, sole, *found) if found else None

    return rewrite(graph, rule)


def _fold_affine(builder: Builder, sole: SoleReaders, x: Tensor, affine: Affine) -> Tensor | None:
    between: list[Node] = []
    source = sole.producer(x)
    while source and len(between) < _LONGEST_PATH and _commutes(source, affine):
        between.append(source)
        source = sole.producer(source.inputs[0])
    if source is None or not isinstance(source.op, ops.Conv):
        return None
    channels = len(source.op.weights)
    if any(not _keeps_channels(node, channels) for node in between):
        return None
    by_channel = affine.by_channel(x.shape, channels)
    if by_channel is None or (conv := _followed_by(source.op, by_channel)) is None:
        return None
    builder.origin = source.origin.merged(builder.origin)
    result = builder.add(conv, *source.inputs)
    for node in reversed(between):
        sole.add(result)
        builder.origin = node.origin
        result = builder.add(node.op, result)
    return result


def _commutes(node: Node, affine: Affine) -> bool:
    """Whether `affine` gives the same before the node. A rising function keeps a maximum."""
    if isinstance(node.op, ops.Reshape):
        return True
    selects = node.op.effect is Effect.SELECTS and len(node.inputs) == len(node.outputs) == 1
    if not (selects and np.all(affine.scale > 0)):
        return False
    if (window := window_of(node)) is None:
        return True
    inside = np.ones((1, *node.inputs[0].shape[1:3], 1), bool)
    return bool(window.taps(inside, False).any(axis=(3, 4)).all())


def _keeps_channels(node: Node, channels: int) -> bool:
    if isinstance(node.op, ops.Reshape):
        return True
    is_kept = node.axis_maps[0][-1:] == (Kept(node.output.rank - 1),) or channels == 1
    return is_kept and node.inputs[0].shape[-1:] == node.output.shape[-1:] == (channels,)


def _followed_by(conv: ops.Conv, after: Affine) -> ops.Conv | None:
    own = Affine(np.ones(len(conv.bias)), conv.bias.astype(np.float64), conv.low, conv.high)
    if conv.rescale is not None or (both := own.then(after)) is None:
        return None
    if (
        np.any(both.scale != 1)
        and np.abs(both.offset).max() > LARGEST_OFFSET
        and picks_inputs(conv)
    ):
        return None
    weights, weight_scale = conv.weights, conv.weight_scale
    with np.errstate(over="ignore"):
        bias = both.offset.astype(FLOAT)
        if weight_scale is None:
            weights = scaled = (weights * both.scale[:, None, None, None]).astype(FLOAT)
        else:
            signs = np.sign(both.scale).astype(weights.dtype)
            if np.any(weights[signs < 0] == limits(weights.dtype)[0]):
                return None
            weights = weights * signs[:, None, None, None]
            factors = np.where(signs == 0, 1, np.abs(both.scale))
            weight_scale = scaled = (weight_scale * factors).astype(weight_scale.dtype)
            if not np.all(weight_scale > 0):
                return None
    if not (np.all(np.isfinite(scaled)) and np.all(np.isfinite(bias))):
        return None
    return replace(
        conv, weights=weights, weight_scale=weight_scale, bias=bias, low=both.low, high=both.high
    )


def _fold_crop(builder: Builder, crop: ops.Slice, source: Node | None) -> Tensor | None:
    """Cutting off outputs that only padding made, as causal layers do, is less padding."""
    if source is None or not isinstance(conv := source.op, ops.Conv):
        return None
    shape, window = source.output.shape, conv.window
    if set(crop.steps) != {1} or (crop.shape[0], crop.shape[3]) != (shape[0], shape[3]):
        return None
    before, after = [], []
    for i in (0, 1):
        before.append(window.before[i] - crop.starts[1 + i] * window.strides[i])
        reach = (crop.shape[1 + i] - 1) * window.strides[i] + window.span[i]
        after.append(max(reach - before[i] - source.inputs[0].shape[1 + i], 0))
    if min(before) < 0:
        return None
    window = replace(window, before=(before[0], before[1]), after=(after[0], after[1]))
    if window.positions(source.inputs[0].shape) != crop.shape[1:3]:
        return None
    builder.origin = source.origin.merged(builder.origin)
    return builder.add(replace(conv, window=window), *source.inputs)
