"""Any convolution, as tiles of some pixels by some channels whose sums stay in registers."""

import math
from dataclasses import dataclass
from typing import Literal

from onnx2mcu.backend.kernel import Kernel, Request, Routine
from onnx2mcu.backend.kernels.tiles import layout
from onnx2mcu.backend.kernels.tiles.arithmetic import Arithmetic, Numbers
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT32

Source = Literal["pixels", "taps", "copy"]
"""Where a tile reads: whole input pixels, a table of each tap's place, or a copy of each window."""

_SHALLOW = 8
"""With fewer input channels, a copy of the window is cheaper than a loop for each tap."""
_MOST_STREAMED_SCRATCH = 1200
_MOST_SCRATCH = 8192


@dataclass(frozen=True)
class _Budget:
    """Tiles that fit a core's registers."""

    pixels: int
    channels: int
    lone_channels: int
    """Where there is only one pixel."""
    products: int
    """In the unrolled body of the inner loop."""


def _budget(isa: str, arithmetic: Arithmetic) -> _Budget:
    if arithmetic.is_float:
        return _Budget(4, 2, 8, 32) if isa == "xtensa" else _Budget(4, 4, 8, 32)
    if isa == "rv32imc":
        return _Budget(2, 4, 8, 32) if arithmetic.is_long else _Budget(4, 4, 8, 64)
    return _Budget(1, 3, 3, 24) if arithmetic.is_long else _Budget(2, 2, 4, 32)


def _source(conv: Conv) -> Source:
    if conv.window.is_pointwise:
        return "pixels"
    is_shallow = conv.weights.shape[3] < _SHALLOW and math.prod(conv.window.size) > 1
    return "copy" if is_shallow and conv.groups == 1 else "taps"


def _scratch(conv: Conv, request: Request, pixels: int) -> int:
    """A copy of each window; or a table of offsets, and behind it one pixel of padding."""
    taps, pixel = math.prod(conv.window.size), request.x.shape[3] * request.x.dtype.itemsize
    return {
        "pixels": 0,
        "copy": pixels * taps * pixel,
        "taps": pixels * taps * INT32.itemsize + conv.window.is_padded * pixel,
    }[_source(conv)]


def _tile_pixels(conv: Conv, request: Request, most: int) -> int:
    limit = _MOST_STREAMED_SCRATCH if layout.is_streamed(request) else _MOST_SCRATCH
    pixels = min(most, layout.pixels_of(request))
    while pixels > 1 and _scratch(conv, request, pixels) > limit:
        pixels //= 2
    return pixels


def _tile_channels(channels: int, most: int) -> int:
    """The width of least work: a tile pays one load for each value, and 3 steps for a product."""
    widths = range(min(channels, most), 0, -1)
    return min(widths, key=lambda width: math.ceil(channels / width) * (3 * width + 2))


def tiled(conv: Conv, numbers: Numbers, request: Request) -> Kernel:
    arithmetic, source, outputs = numbers.arithmetic, _source(conv), len(conv.weights)
    budget = _budget(request.target.isa, arithmetic)
    groups = 1 if conv.is_depthwise else conv.groups
    taps = math.prod(conv.window.size) if source == "taps" else 1
    depth = conv.weights[0].size // taps
    # The layout is the same for any rows in a call, but a dense layer only ever has one pixel.
    most_channels = budget.lone_channels if request.y.size == outputs else budget.channels
    width = _tile_channels(outputs // groups, most_channels)
    pixels = _tile_pixels(conv, request, budget.pixels)

    def routine(count: int) -> Routine:
        unroll = min(depth, 8, max(arithmetic.run, budget.products // (count * width)))
        params = {
            "a": arithmetic,
            "pixels": count,
            "channels": width,
            "unroll": unroll,
            "is_deep": depth > unroll,
            "has_rest": depth % unroll != 0,
            "has_taps": taps > 1,
            "is_depthwise": conv.is_depthwise,
        }
        return Routine("tiles/tile", params)

    routines = {"tile": routine(pixels)}
    if request.y.shape[2] % pixels:
        routines["pixel"] = routine(1)
    tiles = layout.tiled_channels(outputs, groups, width)
    weights = layout.in_reading_order(numbers.weights, tiles)
    params = {
        "a": arithmetic,
        "window": conv.window,
        "pad": conv.pad_value,
        "source": source,
        "pixels": pixels,
        "taps": taps,
        "depth": depth,
        "groups": groups,
        "group_weights": weights.size // groups,
        "group_channels": tiles.size // groups,
        "zero_point": numbers.zero_point,
    }
    return Kernel(
        "tiles/conv",
        params,
        {"weights": weights.ravel(), **numbers.constants(tiles.ravel())},
        routines,
        ("onnx2mcu_tiles.h",),
        _scratch(conv, request, pixels),
        layout.rows_for(request, pixels),
    )
