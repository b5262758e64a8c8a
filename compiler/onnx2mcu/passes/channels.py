"""Operators that carry channels through unmixed, and their form for fewer channels.

A tensor's channels are its last axis. A mask says which of them are meant.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node, Op, Tensor
from onnx2mcu.ir.types import Array, Quant, Shape


class Link(NamedTuple):
    """Output channel `outputs[i]` is computed from channel `inputs[i]` of `tensor`."""

    tensor: Tensor
    inputs: Array
    outputs: Array


def links_of(node: Node) -> list[Link] | None:
    """One for each input, or None where the operator cannot lose channels this way."""
    if len(node.outputs) != 1 or any(x.rank == 0 or x.size == 0 for x in node.inputs):
        return None
    op, x, last = node.op, node.inputs[0], node.output.rank - 1
    if last < 0:
        return None
    count = node.output.shape[-1]
    match op:
        case ops.Concat(axis=axis) if axis == last:
            starts = np.cumsum([0, *(part.shape[-1] for part in node.inputs)])
            return [
                Link(part, np.arange(part.shape[-1]), start + np.arange(part.shape[-1]))
                for part, start in zip(node.inputs, starts, strict=False)
            ]
        case ops.Slice() if op.steps[-1] == 1:
            return [Link(x, op.starts[-1] + np.arange(count), np.arange(count))]
        case ops.Reshape() if count % x.shape[-1] == 0 or x.shape[-1] % count == 0:
            both = np.arange(max(count, x.shape[-1]))
            return [Link(x, both % x.shape[-1], both % count)]
    if not _works_by_channel(op, last):
        return None
    return [Link(x, np.arange(count) % x.shape[-1], np.arange(count)) for x in node.inputs]


def _works_by_channel(op: Op, last: int) -> bool:
    match op:
        case ops.Conv():
            return op.is_depthwise
        case ops.Reduce():
            return last not in op.axes
        case ops.Resample() | ops.Concat():
            return op.axis != last
        case ops.Pad():
            return op.before[-1] == op.after[-1] == 0
        case ops.Transpose():
            return op.perm[-1] == last
    return isinstance(
        op, ops.MaxPool | ops.MeanPool | ops.Elementwise | ops.Quantize | ops.Dequantize
    )


def broadcasts(node: Node, link: Link) -> bool:
    """Whether an Elementwise reads one value for all channels. It ties none to another."""
    return isinstance(node.op, ops.Elementwise) and link.tensor.shape[-1] < node.output.shape[-1]


def narrowed(node: Node, input_masks: Sequence[Array], mask: Array) -> Op:
    """The node's operator for the channels in the masks, which agree with its links."""
    op, shape = node.op, narrowed_shape(node.output.shape, mask)
    match op:
        case ops.Conv():
            return replace(with_outputs(op, mask), groups=shape[-1])
        case ops.Reshape():
            return ops.Reshape(shape)
        case ops.Slice(starts=starts):
            start = int(input_masks[0][: starts[-1]].sum())
            return replace(op, starts=(*starts[:-1], start), shape=shape)
        case ops.Quantize() | ops.Dequantize():
            return replace(op, quant=narrowed_quant(op.quant, len(shape), mask))
    return op


def narrowed_shape(shape: Shape, mask: Array) -> Shape:
    return (*shape[:-1], int(mask.sum()))


def narrowed_quant(quant: Quant, rank: int, mask: Array) -> Quant:
    if quant.axis != rank - 1:
        return quant
    return Quant.of(quant.scale[mask], quant.zero_point[mask], quant.axis)


def with_outputs(conv: ops.Conv, mask: Array) -> ops.Conv:
    rescale, scale = conv.rescale, conv.weight_scale
    if rescale is not None:
        rescale = replace(rescale, multiplier=rescale.multiplier[mask], shift=rescale.shift[mask])
    return replace(
        conv,
        weights=conv.weights[mask],
        bias=conv.bias[mask],
        rescale=rescale,
        weight_scale=None if scale is None else scale[mask],
    )
