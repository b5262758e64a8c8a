"""Bounds each channel over all inputs. Where the bounds meet, the channel is a constant."""

from typing import NamedTuple

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import BOOL, FLOAT, INT64, Array, limits
from onnx2mcu.passes.channels import ChannelLink, links_of, narrowed, narrowed_shape

_LARGEST_FLOAT = float(np.finfo(FLOAT).max)


class ChannelRange(NamedTuple):
    """A vector each: float64 for a float tensor, otherwise in the tensor's type."""

    low: Array
    high: Array

    @staticmethod
    def unknown(tensor: Tensor) -> "ChannelRange":
        if tensor.dtype == FLOAT:
            ends = np.array([-_LARGEST_FLOAT, _LARGEST_FLOAT])
        else:
            ends = np.array((0, 1) if tensor.dtype == BOOL else limits(tensor.dtype), tensor.dtype)
        return ChannelRange(*(np.full(tensor.shape[-1], end) for end in ends))

    @property
    def is_constant(self) -> Array:
        return np.asarray((self.low == self.high) & np.isfinite(self.low))


def channel_ranges(graph: Graph) -> dict[Tensor, ChannelRange]:
    """For each Conv's output, and wherever a constant channel is carried from there."""
    ranges: dict[Tensor, ChannelRange] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            x = node.inputs[0]
            ranges[node.output] = _conv_range(node.op, ranges.get(x) or ChannelRange.unknown(x))
        carries = any(x in ranges and ranges[x].is_constant.any() for x in node.inputs)
        if carries and (links := links_of(node)):
            ranges.setdefault(node.output, ChannelRange.unknown(node.output))
            _carry_constants(node, links, ranges)
    return ranges


def _conv_range(conv: ops.Conv, given: ChannelRange) -> ChannelRange:
    wide = np.float64 if conv.rescale is None else INT64
    low, high = (end.astype(wide) for end in given)
    if conv.window.is_padded:
        low, high = np.minimum(low, conv.pad_value), np.maximum(high, conv.pad_value)
    weights = conv.real_weights
    rising, falling = (
        part.sum(axis=(1, 2), dtype=wide).reshape(conv.groups, -1, weights.shape[3])
        for part in (np.maximum(weights, 0), np.minimum(weights, 0))
    )

    def output(where_rising: Array, where_falling: Array) -> Array:
        terms = rising * where_rising.reshape(conv.groups, 1, -1)
        terms += falling * where_falling.reshape(conv.groups, 1, -1)
        sums = terms.sum(axis=2).ravel() + conv.bias
        if conv.rescale is None:
            bounds = np.array([conv.low, conv.high], FLOAT).clip(-_LARGEST_FLOAT, _LARGEST_FLOAT)
            return np.asarray(np.clip(sums, *bounds))
        return np.clip(conv.rescale.apply(sums), *conv.bounds).astype(conv.dtype)

    with np.errstate(all="ignore"):
        return ChannelRange(output(low, high), output(high, low))


def _carry_constants(
    node: Node, links: list[ChannelLink], ranges: dict[Tensor, ChannelRange]
) -> None:
    """Runs the node on its constant channels alone. A padded border may make them uneven."""
    fixed = np.ones(node.output.shape[-1], bool)
    for link in links:
        if link.tensor.data is None:
            known = ranges.get(link.tensor) or ChannelRange.unknown(link.tensor)
            fixed[link.outputs[~known.is_constant[link.inputs]]] = False
    if not fixed.any():
        return
    masks, values = [], []
    for link in links:
        x = link.tensor
        mask = np.full(x.shape[-1], link.broadcasts)
        mask[link.inputs[fixed[link.outputs]]] = True
        data = x.data if x.data is not None else (ranges.get(x) or ChannelRange.unknown(x)).low
        masks.append(mask)
        values.append(
            np.broadcast_to(data[..., mask].astype(x.dtype), narrowed_shape(x.shape, mask))
        )
    with np.errstate(all="ignore"):
        (result,) = narrowed(node.op, node.output.shape, masks, fixed).run(*values)
    rows = result.reshape(-1, result.shape[-1])
    even = np.all(rows == rows[0], axis=0) & np.isfinite(rows[0])
    for end in ranges[node.output]:
        end[np.flatnonzero(fixed)[even]] = rows[0][even]
