"""Operators that carry channels through unmixed.

A tensor's channels are its last axis. A mask says which of them are meant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node, Op, Tensor
from onnx2mcu.ir.traits import Channels, Kept, Shifted
from onnx2mcu.ir.types import Array, Shape


class ChannelLink(NamedTuple):
    """Output channel `outputs[i]` is computed from channel `inputs[i]` of `tensor`."""

    tensor: Tensor
    inputs: Array
    outputs: Array
    broadcasts: bool = False
    """Its one channel serves all outputs, and ties none to another."""


def links_of(node: Node) -> list[ChannelLink] | None:
    """One for each input, or None where the operator cannot lose channels this way."""
    if len(node.outputs) != 1 or any(x.rank == 0 or x.size == 0 for x in node.inputs):
        return None
    if node.output.rank == 0:
        return None
    links = [_link(node, position) for position in range(len(node.inputs))]
    found = [link for link in links if link is not None]
    if len(found) < len(links):
        return None
    inputs = [np.arange(x.shape[-1]) for x in node.inputs]
    everything = Channels(inputs, np.arange(node.output.shape[-1]), node.output.shape)
    return found if node.op.for_channels(everything) else None


def _link(node: Node, position: int) -> ChannelLink | None:
    x, count = node.inputs[position], node.output.shape[-1]
    size, axis = x.shape[-1], node.axis_maps[position][-1]
    if isinstance(node.op, ops.Reshape) and (count % size == 0 or size % count == 0):
        both = np.arange(max(count, size))
        return ChannelLink(x, both % size, both % count)
    if not isinstance(axis, Kept | Shifted) or axis.to != node.output.rank - 1:
        return None
    sources = axis.sources(count)
    inside = np.flatnonzero((sources >= 0) & (sources < size))
    return ChannelLink(x, sources[inside], inside, isinstance(axis, Shifted) and axis.step == 0)


def narrowed(op: Op, shape: Shape, input_masks: Sequence[Array], mask: Array) -> Op:
    """An operator, whose output has `shape`, for the channels in the masks."""
    inputs = [np.flatnonzero(input_mask) for input_mask in input_masks]
    result = op.for_channels(Channels(inputs, np.flatnonzero(mask), narrowed_shape(shape, mask)))
    assert result is not None
    return result


def narrowed_shape(shape: Shape, mask: Array) -> Shape:
    return (*shape[:-1], int(mask.sum()))
