"""Convolution in integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Conv, FusedConv, Pad
from onnx2mcu.ir.types import INT16, INT32, INT64, Array, DType, Quant, limits
from onnx2mcu.lowering.formats import Format, NoIntegerForm, common
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.movement import pad
from onnx2mcu.lowering.ranged import Ranged, emit
from onnx2mcu.lowering.weighted_sum import per_tensor

_CONSTANT_RATIO = 2.0**-7
"""A constant channel's ratio: an ordinary shift, with a bias that fits every accumulator."""
_FOLDING_ERROR = 1 / 16
"""The part of a step by which a zero point may move when it is folded into a bias."""


@integer_form(Conv, gives_int32=True)
def rounded_conv(builder: Builder, conv: Conv, inputs: Sequence[Tensor], output: Format) -> Tensor:
    """Of weights that are integers already. Rounding them is a quantizer's choice."""
    if conv.weight_scale is None or inputs[0].dtype.itemsize > 2:
        raise NoIntegerForm
    x = per_tensor(builder, inputs[0])
    sum_scale = conv.weight_scale.astype(np.float64) * Format.of(x).quant.scale
    return integer_conv(builder, conv, x, conv.weights, sum_scale, output)


@integer_form(FusedConv)
def fused_conv(builder: Builder, op: FusedConv, inputs: Sequence[Tensor], output: Format) -> Tensor:
    """Its two steps each need a format, so they are lowered before they are joined."""
    raise NoIntegerForm


def integer_conv(
    builder: Builder, conv: Conv, x: Tensor, weights: Array, sum_scale: Array, output: Format
) -> Tensor:
    """`conv`, with its float bias, clamp and window, computed with the integer `weights`.

    One step of sum(weights * (x - zero point)) is worth `sum_scale`, for each output channel.
    """
    assert Format.of(x).quant.axis in (None, 3) and output.quant.axis in (None, 3)
    if conv.window.is_padded and Format.of(x).common_zero is None:
        window = conv.window
        x = pad(builder, Pad((0, *window.before, 0), (0, *window.after, 0)), [x], Format.of(x))
        conv = replace(conv, window=replace(window, before=(0, 0), after=(0, 0)))
    scales = np.broadcast_to(np.asarray(sum_scale, np.float64), len(weights))
    ratios = scales / output.quant.scale
    low, high = output.by_channel(conv.low), output.by_channel(conv.high)
    if common(low) is not None and common(high) is not None and _zeros_fold(output, ratios):
        return builder.add(_layer(conv, x, weights, scales, output), x, quant=output.quant)
    # A Conv has one zero point and one clamp, so each channel's own are applied behind it.
    wider = INT16 if output.dtype.itemsize == 1 else INT32
    centred = Format(wider, Quant.of(output.quant.scale, 0, 3))
    unclamped = replace(conv, low=-np.inf, high=np.inf)
    sums = builder.add(_layer(unclamped, x, weights, scales, centred), x, quant=centred.quant)
    zeros = output.quant.zero_point
    stored = Ranged.of(sums).clamp(low - zeros, high - zeros) + zeros
    return emit(builder, stored.as_type(output.dtype), sums.shape, output.quant)


def _shared_zero(output: Format) -> int:
    return int(np.clip(np.median(output.quant.zero_point), *limits(output.dtype)))


def _zeros_fold(output: Format, ratios: Array) -> bool:
    moves = (output.quant.zero_point - _shared_zero(output)) / ratios
    return bool(np.all(np.abs(moves - np.rint(moves)) * ratios <= _FOLDING_ERROR))


def _layer(conv: Conv, x: Tensor, weights: Array, scales: Array, output: Format) -> Conv:
    zero, ratios = _shared_zero(output), scales / output.quant.scale
    bias = np.rint(conv.bias / scales + (output.quant.zero_point - zero) / ratios)
    bias -= _zero_point_sums(weights, conv.groups, Format.of(x).quant.zero_point)
    layer = replace(
        conv,
        weights=weights,
        weight_scale=None,
        low=int(output.by_channel(conv.low).min()),
        high=int(output.by_channel(conv.high).max()),
        pad_value=Format.of(x).common_zero or 0,
        dtype=output.dtype,
    )
    is_fixed, fixed = _constant_channels(layer, x.dtype, bias, ratios, zero)
    # Without weights the float bias is all there is, and it need not be whole steps of the sum.
    alone = output.nearest(np.clip(conv.bias, conv.low, conv.high), 4).ravel()
    fixed = np.where(weights.any(axis=(1, 2, 3)), fixed, alone)
    layer = replace(
        layer,
        weights=np.where(is_fixed[:, None, None, None], 0, weights).astype(weights.dtype),
        bias=np.where(is_fixed, (fixed - zero) / _CONSTANT_RATIO, bias).astype(INT64),
    )
    largest = int(np.abs(np.array(layer.sum_range(x.dtype)) + layer.bias).max())
    bits = min(31, 62 - largest.bit_length())
    # Beyond this ratio every sum but zero saturates.
    ratios = np.minimum(ratios, 2.0 ** min(8 * output.dtype.itemsize + 1, bits - 1))
    return replace(
        layer, rescale=Rescale.by(np.where(is_fixed, _CONSTANT_RATIO, ratios), zero, bits)
    )


def _zero_point_sums(weights: Array, groups: int, zeros: Array) -> Array:
    """sum(weights * zero point) for each output channel."""
    outputs, _, _, depth = weights.shape
    by_group = np.broadcast_to(zeros, groups * depth).reshape(groups, depth)
    by_output = np.repeat(by_group, outputs // groups, axis=0)
    return np.asarray((weights.sum(axis=(1, 2), dtype=INT64) * by_output).sum(axis=1))


def _constant_channels(
    layer: Conv, dtype: DType, bias: Array, ratios: Array, zero: int
) -> tuple[Array, Array]:
    """Which channels give one value for every input, and that value.

    A channel that moves by less than a step counts too, if its bias would need 64 bits.
    """
    sums = np.array(layer.sum_range(dtype)) + bias
    steps = np.clip(sums * ratios + zero, *layer.bounds)
    least, most = np.floor(steps + 0.5)
    is_faint = (steps[1] - steps[0] < 1) & (np.abs(sums).max(axis=0) > limits(INT32)[1])
    return (least == most) | is_faint, np.floor(steps.mean(axis=0) + 0.5)
