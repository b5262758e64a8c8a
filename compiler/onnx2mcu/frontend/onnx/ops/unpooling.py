"""MaxUnpool, turned around: each output asks the windows that cover it whether they point at it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, require_shape
from onnx2mcu.frontend.onnx.ops import windows
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, less, mul, sub
from onnx2mcu.frontend.onnx.ops.indexing import FAR_OUTSIDE, gather
from onnx2mcu.frontend.onnx.ops.windows import Slide
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, literal, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import INT8, INT32, Array, along, limits


def _output_slides(node: OnnxNode, x: Tensor) -> list[Slide]:
    """The windows of the pooling that is undone, which slide along the output."""
    slides = windows.stated_slides(node, x.shape[2:], node.ints("kernel_shape"))
    lengths = [(s.length - 1) * s.stride + s.size - s.before - s.after for s in slides]
    shape = node.known_ints(2, "output_shape") if node.has_input(2) else [*x.shape[:2], *lengths]
    require(
        len(shape) == x.rank and tuple(shape[:2]) == x.shape[:2] and min(shape) >= 1,
        f"the output's shape {shape} does not fit the input's {list(x.shape)}",
    )
    check_shape(shape)
    return [replace(slide, length=length) for slide, length in zip(slides, shape[2:], strict=True)]


def _taps(builder: OnnxBuilder, indices: Tensor, slides: Sequence[Slide]) -> Tensor:
    """Which tap of its own window each index names. Any other index gives a status."""
    pixels, rank = math.prod(slide.length for slide in slides), indices.rank
    planes = np.arange(math.prod(indices.shape[:2])).reshape(indices.shape[:2] + (1,) * (rank - 2))
    starts = [
        constant(along(np.arange(indices.shape[axis]) * s.stride - s.before, axis, rank), INT32)
        for axis, s in enumerate(slides, 2)
    ]

    def within(value: Expr, size: int) -> Expr:
        return call("and", less(-1, value), less(value, size))

    def formula(index: Expr, plane: Expr, *corner: Expr) -> Expr:
        place = sub(index, cast(plane, index.dtype))
        fits, tap, stride = within(place, pixels), literal(0, INT32), pixels
        for slide, start in zip(slides, corner, strict=True):
            stride //= slide.length
            own = sub(call("fmod", div(cast(place, INT32), stride), slide.length), start)
            fits, tap = call("and", fits, within(own, slide.size)), add(mul(tap, slide.size), own)
        return where(fits, tap, FAR_OUTSIDE)

    count = math.prod(slide.size for slide in slides)
    check_shape([count])
    numbers = constant(np.arange(count), INT8 if count <= limits(INT8)[1] else INT32)
    taps = builder.map(formula, indices, constant(planes * pixels, INT32), *starts)
    return gather(builder, numbers, 0, taps)


def _covers(slide: Slide, count: int) -> Iterator[tuple[Array, Array]]:
    """For each position, one of the `count` windows, and its tap there or -1. The last is last."""
    positions = np.arange(slide.length) + slide.before
    for back in reversed(range(min(-(-slide.size // slide.stride), count))):
        window = np.clip(np.minimum(positions // slide.stride, count - 1) - back, 0, None)
        taps = positions - window * slide.stride
        yield window, np.where(taps < slide.size, taps, -1)


@lowers("MaxUnpool", note="Constant shape. An index outside its own window gives a status")
def _max_unpool(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0, 3)
    require(x.size, f"the input of shape {list(x.shape)} has a size of zero")
    slides = _output_slides(node, x)
    taps = _taps(builder, require_shape(node.input(1), x.shape, "the indices"), slides)
    y = constant(0, x.dtype)
    for covers in itertools.product(*map(_covers, slides, x.shape[2:])):
        values, chosen, own = x, taps, np.zeros((1,) * x.rank, INT32)
        for axis, (slide, (window, tap)) in enumerate(zip(slides, covers, strict=True), 2):
            values, chosen = (builder.take(part, axis, window) for part in (values, chosen))
            tap = along(tap, axis, x.rank)
            own = np.where((own < 0) | (tap < 0), -1, own * slide.size + tap)
        y = builder.map(
            lambda a, b, value, before: where(equal(a, b), value, before),
            *(chosen, constant(own, taps.dtype), values, y),
        )
    return y
