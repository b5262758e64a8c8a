"""Operators that move, select or blend stored values."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.traits import Effect, Kept, Picked, Shifted
from onnx2mcu.ir.types import FLOAT, INT32, Array, Quant, Shape
from onnx2mcu.lowering.formats import Format, common
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.weighted_sum import per_tensor, requantize

_WEIGHT_BITS = 15


def keeps_format(node: Node) -> bool:
    """The first input's format, if it is per tensor, holds the output with no further loss."""
    if len(node.outputs) != 1 or node.output.dtype != FLOAT or node.inputs[0].data is not None:
        return False
    if isinstance(node.op, ops.Resample):
        return _is_convex(node.op.weights)
    picks = node.op.effect in (Effect.MOVES, Effect.SELECTS)
    return picks and len(node.operands) == 1 and not any(node.op.fills)


def kept_format(node: Node, held: Format) -> Format | None:
    """Where the first input's scales end up in the output, or None if the node mixes them."""
    if held.quant.axis is None:
        return held
    before, after = node.inputs[0].shape, node.output.shape
    if isinstance(node.op, ops.Reshape):
        return _reshaped(held, before, after)
    match axis := node.axis_maps[0][held.quant.axis]:
        case Kept() | Shifted():
            channels = axis.sources(after[axis.to])
        case Picked() if node.op.effect is Effect.MOVES:
            channels = axis.table[:, 0]
        case _:
            return None
    is_inside = np.all((channels >= 0) & (channels < before[held.quant.axis]))
    return _of_channels(held, channels, axis.to) if is_inside else None


def _of_channels(held: Format, channels: Array, axis: int) -> Format:
    quant = Quant.of(held.quant.scale[channels], held.quant.zero_point[channels], axis)
    return Format(held.dtype, quant)


def _reshaped(held: Format, before: Shape, after: Shape) -> Format | None:
    """The scales follow into an axis that takes in all of theirs, as when flattening."""
    assert held.quant.axis is not None
    count, stride = before[held.quant.axis], math.prod(before[held.quant.axis + 1 :])
    for axis, size in enumerate(after):
        inner = math.prod(after[axis + 1 :])
        if stride % inner == 0 and (inner * size) % (stride * count) == 0:
            return _of_channels(held, np.arange(size) * inner // stride % count, axis)
    return None


def move(builder: Builder, node: Node, inputs: Sequence[Tensor], output: Format) -> Tensor:
    """A node that only selects values of its first input."""
    x, *indices = inputs
    if x.quant is None:
        x = requantize(builder, x, _table_format(node, output))
    held = kept_format(node, Format.of(x))
    if held is None:
        x = requantize(builder, x, output) if output.quant.axis is None else per_tensor(builder, x)
        held = Format.of(x)
    op = node.op.carrying(x.dtype, ())
    return requantize(builder, builder.add(op, x, *indices, quant=held.quant), output)


def _table_format(node: Node, output: Format) -> Format:
    """For a constant operand: the output's own format, unless that varies with the index."""
    if output.quant.axis is None:
        return output
    for place, axis in enumerate(node.axis_maps[0]):
        if axis == Kept(output.quant.axis):
            return Format(output.dtype, replace(output.quant, axis=place))
    return Format.covering(output.magnitude)


@integer_form(ops.Concat)
def concat(builder: Builder, op: ops.Concat, inputs: Sequence[Tensor], output: Format) -> Tensor:
    parts, start = [], 0
    for x in inputs:
        channels = np.arange(start, start := start + x.shape[op.axis])
        if channels.size:
            is_split = output.quant.axis == op.axis
            own = _of_channels(output, channels, op.axis) if is_split else output
            parts.append(requantize(builder, x, own))
    return builder.add(op, *parts, quant=output.quant)


@integer_form(ops.Pad)
def pad(builder: Builder, op: ops.Pad, inputs: Sequence[Tensor], output: Format) -> Tensor:
    (x,) = inputs
    axis = output.quant.axis
    inner = output
    if axis is not None:
        inner = _of_channels(output, op.before[axis] + np.arange(x.shape[axis]), axis)
    x, fill = requantize(builder, x, inner), output.nearest(op.value, x.rank)
    if (value := common(fill)) is not None:
        return builder.add(replace(op, value=value), x, quant=output.quant)
    # Each channel stores the value in its own way, so the borders are constants. The channels'
    # own axis goes first, which gives the other borders the output's channels.
    for side in sorted(range(x.rank), key=lambda side: side != axis):
        if op.before[side] or op.after[side]:
            before, after = (
                _border(op.value, x.shape, side, count)
                for count in (op.before[side], op.after[side])
            )
            x = concat(builder, ops.Concat(side), [before, x, after], output)
    return x


def _border(value: float, shape: Shape, axis: int, count: int) -> Tensor:
    data = np.full((*shape[:axis], count, *shape[axis + 1 :]), value, FLOAT)
    return Tensor(data.shape, FLOAT, data)


def _sums_to_one(weights: Array) -> bool:
    return bool(np.allclose(weights.sum(axis=1), 1, rtol=0, atol=1e-5))


def _is_convex(weights: Array) -> bool:
    return _sums_to_one(weights) and bool(np.all(weights >= 0))


@integer_form(ops.Resample)
def resample(
    builder: Builder, op: ops.Resample, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    (x,) = inputs
    gain = max(float(np.abs(op.weights).sum(axis=1).max()), 1.0)
    if not _is_convex(op.weights) or Format.of(x).quant.axis == op.axis:
        # Room for overshoot, and no zero point, which only weights that sum to one would keep.
        x = requantize(builder, x, Format.covering(Format.of(x).magnitude * gain))
    elif output.dtype.itemsize > x.dtype.itemsize and output.quant.axis is None:
        x = requantize(builder, x, Format.covering(Format.of(x).magnitude))
    shift = max(_WEIGHT_BITS - math.floor(math.log2(gain)), 0)
    # Rounding the running totals keeps each row's sum, and with it the zero point.
    totals = np.cumsum(op.weights, axis=1, dtype=np.float64)
    if _sums_to_one(op.weights):
        totals[:, -1] = 1
    weights = np.diff(np.rint(totals * 2**shift), axis=1, prepend=0).astype(INT32)
    blended = builder.add(replace(op, weights=weights, shift=shift), x, quant=x.quant)
    return requantize(builder, blended, output)
