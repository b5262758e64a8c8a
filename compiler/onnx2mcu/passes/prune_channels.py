"""Removes the channels that no output depends on, and those that a bias can stand for."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Graph, Node, Op, Tensor
from onnx2mcu.ir.types import INT64, Array
from onnx2mcu.passes import channels
from onnx2mcu.passes.channel_ranges import ChannelRange, channel_ranges


def prune_channels(graph: Graph) -> Graph:
    ranges = channel_ranges(graph)
    convs = {
        node: _with_constants_in_bias(node.op, ranges.get(node.inputs[0]))
        for node in graph.nodes
        if isinstance(node.op, ops.Conv) and not node.op.is_depthwise
    }
    masks = _Liveness(graph, convs).masks
    if all(mask.all() for mask in masks.values()):
        return graph

    # Not a `rewrite`, which keeps the type of every tensor.
    builder = Builder()
    new = {x: builder.input(x.shape, x.dtype, x.quant) for x in graph.inputs}
    for node in graph.nodes:
        builder.origin = node.origin
        op, inputs = _narrowed(node, convs.get(node), masks)
        quants = [
            x.quant.for_channels(x.rank, np.flatnonzero(masks[x]))
            if x.quant and x in masks
            else x.quant
            for x in node.outputs
        ]
        results = builder.add_all(op, *(new.get(x, x) for x in inputs), quants=quants)
        new.update(zip(node.outputs, results, strict=True))
    return builder.graph(*(new.get(x, x) for x in graph.outputs))


def _sources(conv: ops.Conv) -> Array:
    """[output, input of its group]: the input channel that each weight is for."""
    outputs, _, _, depth = conv.weights.shape
    return np.arange(conv.groups * depth).reshape(-1, depth).repeat(outputs // conv.groups, 0)


def _with_constants_in_bias(conv: ops.Conv, given: ChannelRange | None) -> ops.Conv:
    """Zero weights for constant input channels. At a border, only the padding's own value is."""
    if given is None:
        return conv
    folded = given.is_constant
    if conv.window.is_padded:
        folded &= given.low == conv.pad_value
    wide = np.float64 if conv.rescale is None else INT64
    sources = _sources(conv)
    values = np.where(folded, given.low, 0)[sources]
    effect = (conv.real_weights.sum(axis=(1, 2), dtype=wide) * values).sum(axis=1)
    weights = conv.weights * ~folded[sources][:, None, None, :]
    return replace(conv, weights=weights, bias=(conv.bias + effect).astype(conv.bias.dtype))


def _narrowed(
    node: Node, conv: ops.Conv | None, masks: Mapping[Tensor, Array]
) -> tuple[Op, list[Tensor]]:
    inputs, mask = list(node.inputs), masks.get(node.outputs[0])
    if mask is None:
        return node.op, inputs
    input_masks = [masks.get(x, np.ones(x.shape[-1], bool)) for x in inputs]
    if isinstance(node.op, ops.Elementwise):
        inputs = [
            constant(x.data[..., mask]) if x.data is not None and x.shape[-1] > 1 else x
            for x in inputs
        ]
    return channels.narrowed(conv or node.op, node.output.shape, input_masks, mask), inputs


class _Liveness:
    """Which channels to keep, of the tensors whose channels come from a Conv.

    A kept output of a Conv keeps the inputs that it has weights for, and its groups stay of one
    size. Other operators have the same channels on both sides, so that a channel kept on one side
    is kept on the other.
    """

    def __init__(self, graph: Graph, convs: Mapping[Node, ops.Conv]) -> None:
        self.masks: dict[Tensor, Array] = {}
        self._convs = convs
        self._reads = {node: np.asarray(conv.weights.any((1, 2))) for node, conv in convs.items()}
        self._links: dict[Node, list[channels.ChannelLink]] = {}
        self._readers = graph.readers()
        for node in graph.nodes:
            if any(x in self.masks for x in node.inputs) and (links := channels.links_of(node)):
                self._links[node] = [link for link in links if _ties(node, link)]
            if node in self._links or node in convs:
                self.masks[node.output] = np.zeros(node.output.shape[-1], bool)
        self._pending = deque(reversed([node for node in graph.nodes if self._narrows(node)]))
        self._queued = set(self._pending)
        for tensor, mask in self.masks.items():
            mask[:] = not all(map(self._narrows, self._readers[tensor]))
        self._settle()
        for tensor, mask in reversed(self.masks.items()):
            if not mask.any():  # No tensor may be empty.
                self._keep(tensor, np.array([0]))
                self._settle()

    def _narrows(self, node: Node | None) -> bool:
        return node in self._links or node in self._reads

    def _settle(self) -> None:
        while self._pending:
            node = self._pending.popleft()
            self._queued.remove(node)
            kept = self.masks[node.output]
            if node in self._reads:
                conv = self._convs[node]
                self._keep(node.inputs[0], _sources(conv)[self._reads[node] & kept[:, None]])
                if conv.groups > 1:
                    self._even_out(node, conv.groups)
            for tensor, inputs, outputs, _ in self._links.get(node, ()):
                self._keep(tensor, inputs[kept[outputs]])
                mask = self.masks.get(tensor)
                self._keep(node.output, outputs if mask is None else outputs[mask[inputs]])

    def _even_out(self, node: Node, groups: int) -> None:
        """A group goes whole, or keeps as many inputs and outputs as any other."""
        tensors = node.inputs[0], node.output
        masks = [self.masks.get(x, np.ones(x.shape[-1], bool)).reshape(groups, -1) for x in tensors]
        is_live = masks[0].any(axis=1) | masks[1].any(axis=1)
        for tensor, mask in zip(tensors, masks, strict=True):
            counts = mask.sum(axis=1)
            lacking = (max(counts.max(), 1) - counts) * is_live
            self._keep(tensor, np.flatnonzero(~mask & ((~mask).cumsum(axis=1) <= lacking[:, None])))

    def _keep(self, tensor: Tensor, indices: Array) -> None:
        mask = self.masks.get(tensor)
        if mask is None or mask[indices].all():
            return
        mask[indices] = True
        for node in (tensor.producer, *self._readers[tensor]):
            if node is not None and self._narrows(node) and node not in self._queued:
                self._queued.add(node)
                self._pending.append(node)


def _ties(node: Node, link: channels.ChannelLink) -> bool:
    """An Elementwise node's constants are cut to fit, and what it broadcasts has one channel."""
    is_cut = isinstance(node.op, ops.Elementwise) and link.tensor.data is not None
    return not is_cut and not link.broadcasts
