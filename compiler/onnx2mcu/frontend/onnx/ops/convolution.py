"""Convolution and transposed convolution along any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops import windows
from onnx2mcu.frontend.onnx.ops.layers import can_be_weights, conv_layer
from onnx2mcu.frontend.onnx.ops.products import matmul
from onnx2mcu.frontend.onnx.ops.windows import Slide
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import Array


def _convolve(
    builder: OnnxBuilder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    slides: Sequence[Slide],
    groups: int,
) -> Tensor:
    """[batch, ..., channels] by [outputs, ..., channels of a group]."""
    slides = windows.checked(x, slides)
    if can_be_weights(weights):
        known = None if bias is None else bias.data
        y = _with_known_weights(builder, x, weights, known, slides, groups)
        if known is not None:
            return y
    else:
        y = _with_run_time_weights(builder, x, weights, slides, groups)
    return y if bias is None else builder.apply("add", y, bias)


def _with_known_weights(
    builder: OnnxBuilder,
    x: Tensor,
    weights: Tensor,
    bias: Array | None,
    slides: Sequence[Slide],
    groups: int,
) -> Tensor:
    outputs, extra = weights.shape[0], len(slides) - 2
    shape = (x.shape[0], *(slide.count for slide in slides), outputs)
    rows, columns = slides[-2:] if extra >= 0 else (slides[0], Slide(1))
    if extra > 0:
        # The taps along depth become channels, so one accumulator still takes the whole sum.
        x = windows.unfold(builder, x, slides[:extra], groups)
        depth_taps = math.prod(slide.size for slide in slides[:extra])
        weights = builder.reshape(weights, (outputs, depth_taps, *weights.shape[-3:]))
        weights = builder.move_axis(weights, 1, 3)
    image = (rows.length, columns.length, x.shape[-1])
    x = builder.reshape(x, (x.size // math.prod(image), *image))
    weights = builder.reshape(weights, (outputs, rows.size, columns.size, x.shape[-1] // groups))
    window = windows.window_of(rows, columns)
    return builder.reshape(conv_layer(builder, x, weights, bias, window, groups), shape)


def _with_run_time_weights(
    builder: OnnxBuilder, x: Tensor, weights: Tensor, slides: Sequence[Slide], groups: int
) -> Tensor:
    patches, outputs = windows.unfold(builder, x, slides, groups), weights.shape[0]
    pixels, depth = patches.shape[:-1], patches.shape[-1] // groups
    left = builder.move_axis(builder.reshape(patches, (math.prod(pixels), groups, depth)), 1, 0)
    right = builder.move_axis(builder.reshape(weights, (groups, outputs // groups, depth)), 2, 1)
    y = builder.move_axis(matmul(builder, left, right), 0, 1)
    return builder.reshape(y, (*pixels, outputs))


def _kernel(node: OnnxNode, x: Tensor, weights: Tensor) -> list[int]:
    require(
        weights.rank == x.rank,
        f"weights of shape {list(weights.shape)} need as many axes as the input, {x.rank}",
    )
    require(all(weights.shape[:2]), f"weights of shape {list(weights.shape)} have zero channels")
    kernel = list(weights.shape[2:])
    stated = node.ints("kernel_shape", kernel) or kernel
    require(stated == kernel, f"kernel_shape {stated} must be the weights' {kernel}")
    return kernel


def _check_bias(bias: Tensor | None, outputs: int) -> None:
    if bias is not None:
        require(
            bias.shape == (outputs,),
            f"the bias has shape {list(bias.shape)}, but needs one value for each of the "
            f"{outputs} output channels",
        )


def convolution(node: OnnxNode, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """ONNX's Conv with the node's attributes, but channels last on the input and the output."""
    builder, groups = node.builder, node.integer("group", 1, least=1)
    kernel = _kernel(node, x, weights)
    (outputs, depth), channels = weights.shape[:2], x.shape[-1]
    require(
        depth * groups == channels,
        f"the input has {channels} channels, but weights of shape {list(weights.shape)} with "
        f"group {groups} take {depth * groups}: the two must be equal",
    )
    require(outputs % groups == 0, f"group {groups} must divide the {outputs} output channels")
    _check_bias(bias, outputs)
    slides = windows.padded_slides(node, x.shape[1:-1], kernel)
    return _convolve(builder, x, builder.move_axis(weights, 1, -1), bias, slides, groups)


def _bias(node: OnnxNode) -> Tensor | None:
    return node.weights(2, "the bias") if node.has_input(2) else None


@lowers("Conv", note="Any number of spatial axes")
def plain_conv(node: OnnxNode) -> Tensor:
    x = windows.channels_last(node.builder, node.input(0))
    return windows.channels_first(node.builder, convolution(node, x, node.weights(1), _bias(node)))


@lowers("ConvTranspose", note="Any number of spatial axes")
def _conv_transpose(node: OnnxNode) -> Tensor:
    """Each phase of the stride is an ordinary convolution, so no zeros are put into the input."""
    builder, groups = node.builder, node.integer("group", 1, least=1)
    x, weights, bias = windows.channels_last(builder, node.input(0)), node.weights(1), _bias(node)
    slides = windows.stated_slides(node, x.shape[1:-1], _kernel(node, x, weights))
    channels, width = weights.shape[:2]
    require(
        channels == x.shape[-1],
        f"the input has {x.shape[-1]} channels, but weights of shape {list(weights.shape)} "
        f"take {channels}: the two must be equal",
    )
    require(channels % groups == 0, f"group {groups} must divide the {channels} input channels")
    _check_bias(bias, groups * width)
    kept = _kept_positions(node, slides)
    strides = [slide.stride for slide in slides]
    check_shape((x.shape[0], groups * width, *map(max, map(len, kept), strides)))
    phased, tables, crops = zip(*map(_as_phases, slides, kept), strict=True)
    if bias is not None:
        each = (groups, math.prod(strides), width)
        bias = builder.expand(builder.reshape(bias, (groups, 1, width)), each)
        bias = builder.reshape(bias, (bias.size,))
    y = _convolve(
        builder, x, _phase_weights(builder, weights, tables, groups), bias, phased, groups
    )
    y = _interleave(builder, y, strides, groups)
    return windows.channels_first(builder, builder.slice(y, dict(enumerate(crops, 1))))


def _kept_positions(node: OnnxNode, slides: Sequence[Slide]) -> list[range]:
    """Along each axis, the part of the full result that is the output."""
    rank, mode = len(slides), windows.padding_mode(node)
    extras, asked = windows.per_axis(node, "output_padding", rank, 0), node.ints("output_shape", [])
    require(len(asked) in (0, rank, rank + 2), f"output_shape {asked} must have {rank} values")
    kept = []
    for axis, (slide, extra) in enumerate(zip(slides, extras, strict=True)):
        require(
            extra < max(slide.stride, slide.dilation),
            f"output_padding {extras} must be less than the stride or the dilation",
        )
        full = (slide.length - 1) * slide.stride + slide.span + extra
        start, size = slide.before, full - slide.before - slide.after
        if asked or "SAME" in mode:
            size = asked[axis - rank] if asked else min(slide.length * slide.stride, full)
            most = full - extra + max(slide.stride, slide.dilation) - 1
            require(size <= most, f"output_shape {asked} must be at most {most} on axis {axis + 2}")
            total = max(full - size, 0)
            start = total // 2 if mode == "SAME_UPPER" else total - total // 2
        require(size >= 1, f"its pads or output_shape leave a size of {size} on axis {axis + 2}")
        check_shape([max(size, full, start)])
        kept.append(range(start, start + size))
    return kept


def _as_phases(slide: Slide, kept: range) -> tuple[Slide, Array, range]:
    """The convolution's slide, its taps, and the output's place among the interleaved phases.

    The taps are [phases, taps] positions in the kernel, where its size stands for a zero.
    """
    stride = slide.stride
    spacing = slide.dilation if stride == 1 else 1
    reach = (slide.span - 1) // stride
    check_shape((stride, reach // spacing + 1))
    offsets = np.add.outer(np.arange(stride), np.arange(reach, -1, -spacing) * stride)
    is_tap = (offsets % slide.dilation == 0) & (offsets < slide.span)
    table = np.where(is_tap, offsets // slide.dilation, slide.size)
    before = max(reach - kept.start // stride, 0)
    after = max(kept[-1] // stride + 1 - slide.length, 0)
    first = (reach - before) * stride
    phased = replace(
        slide, size=table.shape[1], stride=1, dilation=spacing, before=before, after=after
    )
    return phased, table, range(kept.start - first, kept.stop - first)


def _phase_weights(
    builder: OnnxBuilder, weights: Tensor, tables: Sequence[Array], groups: int
) -> Tensor:
    """[inputs, outputs, ...] to [(group, phases, output), taps..., inputs of a group]."""
    rank, (channels, width) = len(tables), weights.shape[:2]
    weights = builder.reshape(weights, (groups, channels // groups, *weights.shape[1:]))
    weights = builder.pad(weights, [0] * (3 + rank), [0] * 3 + [1] * rank)
    for axis, table in reversed(list(enumerate(tables, 3))):
        weights = builder.take(weights, axis, table)
    phases, taps = range(3, weights.rank, 2), range(4, weights.rank, 2)
    weights = builder.transpose(weights, (0, *phases, 2, *taps, 1))
    outputs = groups * math.prod(map(len, tables)) * width
    return builder.reshape(weights, (outputs, *weights.shape[rank + 2 :]))


def _interleave(builder: OnnxBuilder, y: Tensor, strides: Sequence[int], groups: int) -> Tensor:
    """Moves each phase from the channels to its place along its axis."""
    if max(strides) == 1:
        return y
    rank, (batch, *counts, channels) = len(strides), y.shape
    outputs = channels // math.prod(strides)
    y = builder.reshape(y, (batch, *counts, groups, *strides, outputs // groups))
    pairs = [axis for index in range(1, rank + 1) for axis in (index, index + rank + 1)]
    y = builder.transpose(y, (0, *pairs, rank + 1, y.rank - 1))
    lengths = [count * stride for count, stride in zip(counts, strides, strict=True)]
    return builder.reshape(y, (batch, *lengths, outputs))
