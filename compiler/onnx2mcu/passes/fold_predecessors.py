"""Folds into a Conv what comes before it: padding, and per-channel scales and offsets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.passes.affine import Affine, affine_of, is_uniform
from onnx2mcu.passes.sole_readers import SoleReaders

_LARGEST_OFFSET = 256
"""A larger one cancels most of its input, which float32 does well only before the sum."""


def fold_predecessors(graph: Graph, *, keep_input_scalers: bool) -> Graph:
    """A scaler treats an input's features unalike. The quantizer gives each a scale from it."""
    sole = SoleReaders(graph)
    near_input: set[Tensor] = set()

    def is_scaler(x: Tensor, affine: Affine) -> bool:
        alike = is_uniform(affine.scale) and is_uniform(affine.offset)
        return not alike and (x.producer is None or x in near_input)

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        sole.visit(node, inputs)
        if isinstance(node.op, ops.Reshape | ops.Transpose | ops.Elementwise):
            variables = [x for x in inputs if x.data is None]
            result = builder.add(node.op, *inputs)
            if len(variables) == 1 and (not variables[0].producer or variables[0] in near_input):
                near_input.add(result)
            return result
        if not isinstance(conv := node.op, ops.Conv):
            return None
        x, shape = inputs[0], inputs[0].shape
        while x.producer is not None:
            source, folded = x.producer, None
            if isinstance(source.op, ops.Pad) and x.shape == shape:
                x, folded = source.inputs[0], _padded(conv, source.op)
                shape = x.shape if folded else shape
            elif sole.producer(x) and isinstance(source.op, ops.Reshape):
                x = source.inputs[0]
                continue
            elif sole.producer(x) and (found := affine_of(source.op, source.inputs)):
                x, affine = found
                if not (keep_input_scalers and is_scaler(x, affine)):
                    folded = _preceded_by(conv, affine.by_channel(x.shape, shape[3]))
            if folded is None:
                x = source.outputs[0] if len(source.outputs) == 1 else x
                break
            conv, builder.origin = folded, builder.origin.merged(source.origin)
        return None if conv is node.op else builder.add(conv, builder.reshape(x, shape))

    return rewrite(graph, rule)


def _padded(conv: ops.Conv, pad: ops.Pad) -> ops.Conv | None:
    if pad.value != conv.pad_value or any(pad.before[::3] + pad.after[::3]):
        return None
    window = conv.window
    before = (window.before[0] + pad.before[1], window.before[1] + pad.before[2])
    after = (window.after[0] + pad.after[1], window.after[1] + pad.after[2])
    return replace(conv, window=replace(window, before=before, after=after))


def _preceded_by(conv: ops.Conv, affine: Affine | None) -> ops.Conv | None:
    if affine is None or affine.clamps or conv.weights.dtype != FLOAT:
        return None
    largest = np.abs(affine.offset).max()
    if largest > _LARGEST_OFFSET or (largest and conv.window.is_padded):
        return None
    repeats = len(conv.weights) // conv.groups
    scale, offset = (
        np.repeat(values.reshape(conv.groups, 1, 1, -1), repeats, axis=0)
        for values in (affine.scale, affine.offset)
    )
    with np.errstate(over="ignore"):
        weights = (conv.weights * scale).astype(FLOAT)
        bias = (conv.bias + (conv.weights * offset).sum(axis=(1, 2, 3))).astype(FLOAT)
    if not (np.all(np.isfinite(weights)) and np.all(np.isfinite(bias))):
        return None
    return replace(conv, weights=weights, bias=bias)
