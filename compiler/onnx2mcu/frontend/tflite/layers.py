"""Operators with weights or windows. ONNX has them channels first, which the passes undo."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.step import Step, translates

_SAME = 0
_POOLS = {"AVERAGE_POOL_2D": "AveragePool", "MAX_POOL_2D": "MaxPool", "L2_POOL_2D": "AveragePool"}


def _image(step: Step, position: int = 0) -> str:
    return step.writer.transpose(step.writer.real(step.input(position, rank=4)), 0, 3, 1, 2)


def _finished(step: Step, image: str) -> str:
    return step.activated(step.writer.transpose(image, 0, 2, 3, 1))


def _bias(step: Step, position: int) -> list[str]:
    return [] if step.optional(position) is None else [step.real(position)]


def _pair(step: Step, pattern: str, default: int = 0) -> list[int]:
    values = [step.option(pattern.format(side), default) for side in "HW"]
    require(min(values) >= 1, f"its {pattern.format('')} must be at least 1, not {values}")
    return values


def _padding(step: Step, sizes: Sequence[int], spans: Sequence[int]) -> list[int]:
    """For each axis, in all. The odd one goes behind."""
    if step.option("Padding") != _SAME:
        return [0, 0]
    sides = zip(sizes, spans, _pair(step, "Stride{}"), strict=True)
    return [max((-(-size // stride) - 1) * stride + span - size, 0) for size, span, stride in sides]


def _window(step: Step, size: Sequence[int], dilations: Sequence[int]) -> dict[str, Any]:
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilations, strict=True)]
    totals = _padding(step, step.input(rank=4).shape[1:3], spans)
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": list(size), "strides": _pair(step, "Stride{}"), "pads": pads}


@translates("CONV_2D", "DEPTHWISE_CONV_2D")
def convolve(step: Step) -> str:
    kernel, channels = step.input(1, rank=4), step.input(rank=4).shape[3]
    is_depthwise, dilations = step.operator.name != "CONV_2D", _pair(step, "Dilation{}Factor", 1)
    weights = step.writer.weights(kernel, *((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2)))
    groups = channels if is_depthwise else channels // max(kernel.shape[3], 1)
    window = _window(step, kernel.shape[1:3], dilations) | {"dilations": dilations, "group": groups}
    return _finished(
        step, step.writer.node("Conv", _image(step), weights, *_bias(step, 2), **window)
    )


@translates("TRANSPOSE_CONV")
def convolve_transposed(step: Step) -> str:
    kernel, strides = step.input(1, rank=4), _pair(step, "Stride{}")
    size, wanted = kernel.shape[1:3], step.output.shape[1:3]
    require(step.output.rank == 4, "its output must have 4 axes")
    before = np.array(_padding(step, wanted, size)) // 2
    whole = (np.array(step.input(2, rank=4).shape[1:3]) - 1) * strides + size
    after = whole - before - wanted
    operands = _image(step, 2), step.writer.weights(kernel, 3, 0, 1, 2), *_bias(step, 3)
    edges = {"pads": [*before, *after.clip(0)], "output_padding": list((-after).clip(0))}
    return _finished(step, step.writer.node("ConvTranspose", *operands, strides=strides, **edges))


@translates(*_POOLS)
def pool(step: Step) -> str:
    node, x, is_l2 = step.writer.node, _image(step), step.operator.name == "L2_POOL_2D"
    window = _window(step, [step.option("FilterHeight"), step.option("FilterWidth")], (1, 1))
    x = node(_POOLS[step.operator.name], node("Mul", x, x) if is_l2 else x, **window)
    return _finished(step, node("Sqrt", x) if is_l2 else x)


@translates("FULLY_CONNECTED")
def dense(step: Step) -> str:
    writer, matrix = step.writer, step.input(1, rank=2)
    require(not step.option("WeightsFormat"), "shuffled weights are not supported")
    count = math.prod(step.input().shape) // max(matrix.shape[1], 1)
    rows = writer.reshape(step.real(), (count, matrix.shape[1]))
    sums = writer.node("Gemm", rows, step.real(1), *_bias(step, 2), transB=1)
    return writer.reshape(step.activated(sums), step.output.shape)


@translates("BATCH_MATMUL")
def multiply(step: Step) -> str:
    def operand(position: int, is_turned: bool) -> str:
        axes = list(range(step.input(position).rank))
        if not is_turned:
            return step.real(position)
        return step.writer.weights(step.input(position), *axes[:-2], *axes[:-3:-1])

    factors = operand(0, step.option("AdjX")), operand(1, step.option("AdjY"))
    return step.writer.node("MatMul", *factors)


def _new_size(step: Step) -> list[int]:
    require(step.output.rank == 4 and min(step.output.shape) > 0, "its output must be an image")
    return list(step.output.shape[1:3])


@translates("RESIZE_BILINEAR")
def resize_bilinear(step: Step) -> str:
    batch, _, _, channels = step.input(rank=4).shape
    way = "half_pixel" if step.option("HalfPixelCenters") else "asymmetric"
    way = "align_corners" if step.option("AlignCorners") else way
    operands = _image(step), "", "", step.writer.constant([batch, channels, *_new_size(step)])
    image = step.writer.node("Resize", *operands, mode="linear", coordinate_transformation_mode=way)
    return _finished(step, image)


@translates("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(step: Step) -> str:
    """No mode of ONNX's Resize rounds as all of these do, so the places are worked out here."""
    x, aligns = step.real(), step.option("AlignCorners")
    for axis, new in enumerate(_new_size(step), 1):
        old, ends = step.input(rank=4).shape[axis], int(aligns and new > 1)
        ratio = np.float32(old - ends) / np.float32(new - ends)
        places = (np.arange(new, dtype=np.float32) + step.option("HalfPixelCenters") / 2) * ratio
        picks = np.minimum(np.floor(places + aligns / 2), old - 1)
        x = step.writer.node("Gather", x, step.writer.constant(picks), axis=axis)
    return x
