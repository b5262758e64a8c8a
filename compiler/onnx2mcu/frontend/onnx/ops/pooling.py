"""Pooling along any number of axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops import windows
from onnx2mcu.frontend.onnx.ops.formulas import square
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.frontend.onnx.ops.windows import Slide
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import call
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops import ArgReduce, Gather, MaxPool, MeanPool
from onnx2mcu.ir.types import INT64, Array


def _slides(node: OnnxNode, x: Tensor) -> tuple[list[Slide], list[Slide]]:
    """As the attributes state them, and with the overhang of ceil_mode as more padding."""
    stated = windows.padded_slides(node, x.shape[1:-1], node.ints("kernel_shape"))
    slides = list(map(_with_overhang, stated)) if node.flag("ceil_mode") else stated
    return stated, windows.checked(x, slides)


def _with_overhang(slide: Slide) -> Slide:
    last = -((slide.span - slide.padded) // slide.stride)
    if last < 0:
        return slide
    # No window starts in the padding behind the input.
    if last * slide.stride >= slide.before + slide.length:
        last -= 1
    needed = last * slide.stride + slide.span - slide.before - slide.length
    return replace(slide, after=max(needed, 0))


def _taps_within(slide: Slide, start: int, stop: int) -> Array:
    """For each window, how many of its taps lie from `start` up to `stop`."""
    first = np.arange(slide.count) * slide.stride - slide.before
    low, high = (
        np.clip(-((first - end) // slide.dilation), 0, slide.size) for end in (start, stop)
    )
    counts = np.asarray(high - low, INT64)
    require(
        counts.all(),
        f"pads {[slide.before, slide.after]} leave a window of the kernel (size {slide.size}) "
        "with nothing but padding: pads must be smaller than the kernel",
    )
    return counts


def _separably(
    builder: OnnxBuilder, x: Tensor, slides: Sequence[Slide], pool: Callable[[int, int], Op]
) -> Tensor:
    """Pools two axes at a time, from the last. `pool` gets their numbers, or -1 for no axis."""
    for stop in range(len(slides), 0, -2):
        start = max(stop - 2, 0)
        outer, inner = x.shape[: start + 1], x.shape[stop + 1 :]
        image = (*x.shape[start + 1 : stop + 1], 1)[:2]
        x = builder.reshape(x, (math.prod(outer), *image, math.prod(inner)))
        x = builder.add(pool(start, start + 1 if stop > 1 else -1), x)
        x = builder.reshape(x, (*outer, *(slide.count for slide in slides[start:stop]), *inner))
    return x


def _mean_pool(
    builder: OnnxBuilder, x: Tensor, slides: Sequence[Slide], counts: Sequence[Array]
) -> Tensor:
    axes, divisors = [*slides, Slide(1)], [*counts, np.ones(1, INT64)]

    def pool(rows: int, columns: int) -> Op:
        window = windows.window_of(axes[rows], axes[columns])
        return MeanPool(window, np.outer(divisors[rows], divisors[columns]))

    return _separably(builder, x, slides, pool)


def average_pool(node: OnnxNode, x: Tensor) -> Tensor:
    """Channels last. As in ONNX Runtime, the overhang of ceil_mode never counts."""
    stated, slides = _slides(node, x)
    counts = [
        _taps_within(slide, -pads.before, pads.length + pads.after)
        if node.flag("count_include_pad")
        else _taps_within(slide, 0, slide.length)
        for slide, pads in zip(slides, stated, strict=True)
    ]
    return _mean_pool(node.builder, x, slides, counts)


@lowers("AveragePool", note="Any number of spatial axes")
def _average_pool(node: OnnxNode) -> Tensor:
    x = windows.channels_last(node.builder, node.input(0))
    return windows.channels_first(node.builder, average_pool(node, x))


@lowers("MaxPool", note="Any number of spatial axes")
def _max_pool(node: OnnxNode) -> list[Tensor | None]:
    builder = node.builder
    x = windows.channels_last(builder, node.input(0))
    _, slides = _slides(node, x)
    for slide in slides:
        _taps_within(slide, 0, slide.length)
    axes = [*slides, Slide(1)]
    y = _separably(builder, x, slides, lambda i, j: MaxPool(windows.window_of(axes[i], axes[j])))
    indices = _positions_of_maxima(node, slides) if node.wants(1) else None
    return [windows.channels_first(builder, y), indices]


def _tap_table(slides: Sequence[Slide], column_major: bool) -> Array:
    """[windows, taps] flat positions. A tap in the padding repeats the nearest one inside."""
    rank, lengths = len(slides), [slide.length for slide in slides]
    table = np.zeros((1,) * 2 * rank, INT64)
    for axis, slide in enumerate(slides):
        taps = slide.positions()
        inside = (taps >= 0) & (taps < slide.length)
        first = np.where(inside, taps, slide.length).min(axis=1, keepdims=True)
        last = np.where(inside, taps, 0).max(axis=1, keepdims=True)
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = taps.shape
        stride = math.prod(lengths[:axis] if column_major else lengths[axis + 1 :])
        table = table + np.clip(taps, first, last).reshape(shape) * stride
    return table.reshape(math.prod(table.shape[:rank]), -1)


def _positions_of_maxima(node: OnnxNode, slides: Sequence[Slide]) -> Tensor:
    builder, x = node.builder, node.input(0)
    planes, pixels = math.prod(x.shape[:2]), math.prod(x.shape[2:])
    check_shape([slide.count * slide.size for slide in slides])
    table = _tap_table(slides, column_major=False)
    taps = builder.take(builder.reshape(x, (planes, pixels)), 1, table)
    starts = constant(np.arange(0, table.size, table.shape[1])[:, None], INT64)
    best = builder.apply("add", builder.add(ArgReduce(2), taps), starts)
    names = constant(_tap_table(slides, node.flag("storage_order")).ravel())
    offsets = constant(np.arange(planes)[:, None, None] * pixels, INT64)
    found = builder.apply("add", builder.add(Gather(0), names, best), offsets)
    return builder.reshape(found, (*x.shape[:2], *(slide.count for slide in slides)))


def _p_norm(node: OnnxNode, total: Callable[[Tensor], Tensor]) -> Tensor:
    builder, p = node.builder, node.integer("p", 2, least=1)
    x = windows.channels_last(builder, node.input(0))
    if p == 2:
        y = builder.apply("sqrt", total(builder.map(square, x)))
    else:
        powers = builder.map(lambda value: call("pow", call("abs", value), p), x)
        y = builder.map(lambda value: call("pow", value, 1 / p), total(powers))
    return windows.channels_first(builder, y)


@lowers("LpPool")
def _lp_pool(node: OnnxNode) -> Tensor:
    def window_sums(x: Tensor) -> Tensor:
        _, slides = _slides(node, x)
        return _mean_pool(node.builder, x, slides, [np.ones(s.count, INT64) for s in slides])

    return _p_norm(node, window_sums)


@lowers("GlobalLpPool")
def _global_lp_pool(node: OnnxNode) -> Tensor:
    return _p_norm(node, lambda x: reduce("sum", node.builder, x, range(1, x.rank - 1)))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Tensor:
    x = node.input(0, 2)
    require(x.size, f"the input of shape {list(x.shape)} has zero channels or a size of zero")
    is_max = node.op == "GlobalMaxPool"
    return reduce("max" if is_max else "mean", node.builder, x, range(2, x.rank))
