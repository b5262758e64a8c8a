"""Fills the channels of inner tensors up to whole vectors: the inverse of pruning."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Graph, Node, Op, Tensor
from onnx2mcu.ir.traits import Channels, Kept
from onnx2mcu.ir.types import Array
from onnx2mcu.passes import channels

_GROWTH = 4 / 3
"""No tensor is padded beyond so many times the largest that there was."""


def pad_channels(graph: Graph, lanes: int, least_ram: bool) -> Graph:
    """To half of `lanes`, or a multiple, between integer convolutions.

    The last channel is repeated, so every value is one that the graph had, and the convolutions
    that read the copies give them weights of zero.
    """
    growth = 1 if least_ram else _GROWTH
    most = growth * max((y.nbytes for node in graph.nodes for y in node.outputs), default=0)
    picks: dict[Tensor, Array] = {}
    for group in _groups(graph):
        count = group[0].shape[-1]
        padded = count + -count % (lanes // 2 if count <= lanes // 2 else lanes)
        if 1 < count < padded and all(x.nbytes * padded <= most * count for x in group):
            picks |= dict.fromkeys(group, np.minimum(np.arange(padded), count - 1))
    if not picks:
        return graph

    builder = Builder()
    builder.inputs += graph.inputs
    new: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        builder.origin = node.origin
        op, inputs = _padded(node, picks)
        quants = [
            y.quant.for_channels(y.rank, picks[y]) if y.quant and y in picks else y.quant
            for y in node.outputs
        ]
        results = builder.add_all(op, *(new.get(x, x) for x in inputs), quants=quants)
        new.update(zip(node.outputs, results, strict=True))
    return builder.graph(*(new.get(y, y) for y in graph.outputs))


def _mixing_conv(node: Node) -> ops.Conv | None:
    conv = node.op.conv if isinstance(node.op, ops.FusedConv) else node.op
    is_mixing = isinstance(conv, ops.Conv) and conv.groups == 1 and conv.rescale is not None
    return conv if isinstance(conv, ops.Conv) and is_mixing else None


def _tied(node: Node) -> list[Tensor] | None:
    """The inputs that have the output's very channels, or None if the operator cannot be padded."""
    if _mixing_conv(node):
        return list(node.inputs[1:])
    if isinstance(node.op, ops.FusedConv):
        return list(node.inputs) if node.op.conv.is_depthwise else None
    if (links := channels.links_of(node)) is None:
        return None
    count, tied = node.output.shape[-1], []
    for (x, inputs, outputs, broadcasts), axes in zip(links, node.axis_maps, strict=True):
        if broadcasts or (isinstance(node.op, ops.Elementwise) and x.data is not None):
            continue
        is_kept = isinstance(axes[-1], Kept) or isinstance(node.op, ops.Reshape)
        if not (is_kept and x.shape[-1] == count and np.array_equal(inputs, outputs)):
            return None
        tied.append(x)
    return tied


def _groups(graph: Graph) -> Iterator[list[Tensor]]:
    """Tensors that can be padded, if all of a group are."""
    group_of: dict[Tensor, list[Tensor]] = {}
    fixed = {*graph.inputs, *graph.outputs}
    for node in graph.nodes:
        if (tied := _tied(node)) is None:
            fixed.update(node.inputs, node.outputs)
            continue
        parts = {id(part): part for part in (group_of.setdefault(x, [x]) for x in tied)}
        group = max(parts.values(), key=len, default=[])
        joining = [node.output, *(x for part in parts.values() if part is not group for x in part)]
        group += joining
        group_of |= dict.fromkeys(joining, group)
    for group in {id(group): group for group in group_of.values()}.values():
        if all(x not in fixed and x.data is None for x in group):
            yield group


def _padded(node: Node, picks: dict[Tensor, Array]) -> tuple[Op, list[Tensor]]:
    inputs = list(node.inputs)
    if not any(x in picks for x in (*inputs, *node.outputs)):
        return node.op, inputs
    y = node.output
    *of_inputs, of_output = (picks.get(x, np.arange(x.shape[-1])) for x in (*inputs, y))
    chosen = Channels(of_inputs, of_output, (*y.shape[:-1], len(of_output)))
    op = (node.op.conv if isinstance(node.op, ops.FusedConv) else node.op).for_channels(chosen)
    assert op is not None
    if isinstance(op, ops.Conv) and _mixing_conv(node):
        is_real = np.arange(len(of_inputs[0])) < inputs[0].shape[-1]
        op = replace(op, weights=op.weights * is_real)
    if isinstance(node.op, ops.FusedConv):
        assert isinstance(op, ops.Conv)
        op = replace(node.op, conv=op)
    if isinstance(op, ops.Elementwise):
        inputs = [
            constant(x.data[..., of_output]) if x.data is not None and x.shape[-1] > 1 else x
            for x in inputs
        ]
    return op, inputs
