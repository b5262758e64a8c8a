"""Fits one Conv's integer weights and its bias to the inputs that it will really get."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir.bands import is_banded
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.ops.window import merged
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Array, DType
from onnx2mcu.lowering import Format
from onnx2mcu.quantize.calibrated.scales import Scales, by_input
from onnx2mcu.quantize.rounding import WeightRoom, best_rounding, least_steps, nearest

_MOST_ROWS = 8192
_MOST_PATCH_ELEMENTS = 1 << 22
_SPARE_SHIFT = 8
"""Weights may be this many bits finer than what moves the output by a step at full input."""


@dataclass(frozen=True)
class Weights:
    """How a layer's weights are stored."""

    dtype: DType
    room: WeightRoom


BYTES = Weights(INT8, WeightRoom(127))
SHORT_SUMS = Weights(INT16, WeightRoom(32767, total=7 << 13))
"""Sums of int16 inputs fit 32 bits, with an eighth left for the bias."""
LONG_SUMS = Weights(INT16, WeightRoom(32767, total=7 << 21))
"""They fit 40 bits, as the ESP32's accumulator does."""


def equalized_conv(node: Node, scales: Scales) -> Conv:
    """The float layer from the equalized input to the equalized output."""
    conv, (x,) = node.op, node.inputs
    assert isinstance(conv, Conv)
    gains, weights = scales.gain(node.output).ravel(), conv.real_weights
    bias = conv.bias + (weights * by_input(conv, scales.offset(x))).sum((1, 2, 3))
    weights = weights * by_input(conv, scales.gain(x)) / gains[:, None, None, None]
    return replace(
        conv,
        weights=weights.astype(FLOAT),
        weight_scale=None,
        bias=((bias - scales.offset(node.output).ravel()) / gains).astype(FLOAT),
        low=conv.low / float(gains[0]),
        # Where the gains differ, they were chosen so that saturation does the clamp's work.
        high=conv.high / float(gains.min()),
    )


def _patches(conv: Conv, stack: Array, places: Array, fill: int) -> Array:
    """[groups, places, taps and inputs of a group]"""
    taps = conv.window.taps(merged(stack), fill)
    chosen = taps[np.unravel_index(places, taps.shape[:3])].astype(FLOAT)
    by_group = chosen.reshape(len(places), -1, conv.groups, conv.weights.shape[3])
    return by_group.transpose(2, 0, 1, 3).reshape(conv.groups, len(places), -1)


def _places(conv: Conv, stack: Array) -> Array:
    """Which of all the samples' output positions the fit looks at."""
    count = math.prod(stack.shape[:2]) * math.prod(conv.window.positions(stack.shape[1:]))
    most = min(_MOST_ROWS, max(_MOST_PATCH_ELEMENTS // (conv.weights[0].size * conv.groups), 256))
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def fit(
    conv: Conv, real: Array, stored: Array, formats: tuple[Format, Format], kind: Weights
) -> tuple[Conv, Array, Array]:
    """The layer with its corrected bias, its integer weights, and what a step of their sum is.

    `real` is the input in the float model, and `stored` what the integer layers made of it.
    """
    source, target = formats
    scale, zero = float(source.quant.scale), int(source.quant.zero_point)
    places = _places(conv, real)
    rows = _patches(conv, stored, places, zero) - np.float32(zero)
    drift = _patches(conv, real, places, 0) / np.float32(scale) - rows
    # Saturated or undefined inputs are no error that weights could undo.
    drift[~(np.abs(drift) < 1 << 8 * source.dtype.itemsize)] = 0
    weights = conv.weights.reshape(conv.groups, -1, rows.shape[2]) * scale
    misses = drift @ weights.swapaxes(1, 2)
    means, mean_misses = (x.mean(1, np.float64, keepdims=True) for x in (rows, misses))
    rows -= means.astype(FLOAT)

    finest = float(target.quant.scale) / 2 ** (8 * source.dtype.itemsize + _SPARE_SHIFT)
    room = replace(kind.room, finest=finest)
    if is_banded(conv.weights):  # Making up for errors would fill in the zeros.
        steps = least_steps(weights, room)
        whole = nearest(weights, steps, room.largest)
    else:
        whole, steps = best_rounding(weights, rows, misses, len(real), room)
    lost = (weights - whole * steps[..., None]) @ means.swapaxes(1, 2)
    bias = conv.bias + lost.ravel() + mean_misses.ravel()
    integers = whole.reshape(conv.weights.shape).astype(kind.dtype)
    return replace(conv, bias=bias.astype(FLOAT)), integers, steps.ravel()
