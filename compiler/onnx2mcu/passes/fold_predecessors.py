"""Folds into a Conv what comes before it: padding, and per-channel scales and offsets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.types import FLOAT, Array, Shape
from onnx2mcu.passes.affine import Affine, affine_of, is_uniform
from onnx2mcu.passes.digits import LARGEST_OFFSET, measurements
from onnx2mcu.passes.sole_readers import SoleReaders


class _Reader(NamedTuple):
    """A Conv that reads `x` as `shape`, and has taken `gain` into its weights so far."""

    conv: ops.Conv
    x: Tensor
    shape: Shape
    gain: Array


def fold_predecessors(graph: Graph, *, keep_input_scalers: bool) -> Graph:
    """A scaler treats an input's features unalike. The quantizer gives each a scale from it."""
    sole = SoleReaders(graph)
    kept = _input_scalers(graph) if keep_input_scalers else set()
    old_measurements = measurements(graph)
    scaled: set[Tensor] = set()
    measured: set[Tensor] = set()

    def absorbed(reader: _Reader) -> _Reader | None:
        """One step back."""
        conv, x, shape, gain = reader
        source = x.producer
        if source and isinstance(source.op, ops.Pad) and x.shape == shape:
            padded, inner = _padded(conv, source.op), source.inputs[0]
            return _Reader(padded, inner, inner.shape, gain) if padded else None
        if source is None or sole.producer(x) is None or x in scaled:
            return None
        if isinstance(source.op, ops.Reshape):
            return reader._replace(x=source.inputs[0])
        found = affine_of(source.op, source.inputs)
        if found is None or (affine := found[1].by_channel(x.shape, shape[3])) is None:
            return None
        if np.abs(affine.offset * gain).max() > (0 if x in measured else LARGEST_OFFSET):
            return None
        folded = _preceded_by(conv, affine)
        return _Reader(folded, found[0], shape, gain * affine.scale) if folded else None

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        sole.visit(node, inputs)
        pairs = list(zip(node.inputs, inputs, strict=True))
        scaled.update(new for old, new in pairs if old in kept)
        measured.update(new for old, new in pairs if old in old_measurements)
        if not isinstance(node.op, ops.Conv):
            return None
        reader = _Reader(node.op, inputs[0], inputs[0].shape, np.ones(()))
        while (source := reader.x.producer) and (earlier := absorbed(reader)):
            if earlier.conv is not reader.conv:
                builder.origin = builder.origin.merged(source.origin)
            reader = earlier
        if reader.conv is node.op:
            return None
        return builder.add(reader.conv, builder.reshape(reader.x, reader.shape))

    return rewrite(graph, rule)


def _input_scalers(graph: Graph) -> set[Tensor]:
    """The outputs of per-feature affine nodes that nothing but such steps parts from an input."""
    near_input, scalers = set(graph.inputs), set()
    for node in graph.nodes:
        variables = {x for x in node.inputs if x.data is None}
        is_light = isinstance(node.op, ops.Rearrangement | ops.Elementwise)
        if is_light and len(variables) == 1 and variables <= near_input:
            near_input.add(node.output)
            found = affine_of(node.op, node.inputs)
            if found and not (is_uniform(found[1].scale) and is_uniform(found[1].offset)):
                scalers.add(node.output)
    return scalers


def _padded(conv: ops.Conv, pad: ops.Pad) -> ops.Conv | None:
    if pad.value != conv.pad_value or any(pad.before[::3] + pad.after[::3]):
        return None
    window = conv.window
    before = (window.before[0] + pad.before[1], window.before[1] + pad.before[2])
    after = (window.after[0] + pad.after[1], window.after[1] + pad.after[2])
    return replace(conv, window=replace(window, before=before, after=after))


def _preceded_by(conv: ops.Conv, affine: Affine) -> ops.Conv | None:
    if affine.clamps or conv.weights.dtype != FLOAT:
        return None
    if affine.offset.any() and conv.window.is_padded:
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
