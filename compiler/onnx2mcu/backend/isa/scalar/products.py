"""Any convolution, as tiles of some pixels by some channels whose sums stay in registers."""

import math
from typing import Literal, NamedTuple

from onnx2mcu.backend.isa.scalar import layout
from onnx2mcu.backend.isa.scalar.arithmetic import Arithmetic, Numbers
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT32

Source = Literal["pixels", "taps", "copy"]
"""Where a tile reads: whole input pixels, a table of each tap's place, or a copy of each window."""

_SHALLOW = 8
"""With fewer input channels, a copy of the window is cheaper than a loop for each tap."""
_LOOP_PRODUCTS = 96
"""The most in the inner loop; half of it for floats, where a product may be two calls."""
_MOST_STREAMED_SCRATCH = 1200
_MOST_SCRATCH = 8192


class _Tile(NamedTuple):
    pixels: int
    channels: int


def _largest_tiles(isa: str, arithmetic: Arithmetic) -> list[_Tile]:
    """What compilers keep in a core's registers without spills."""
    if arithmetic.is_float:
        sizes = [(4, 2), (2, 4), (1, 8)] if isa == "xtensa" else [(4, 4), (2, 8)]
    elif isa == "rv32imc":
        sizes = [(2, 3), (1, 8)] if arithmetic.is_long else [(3, 4), (4, 2), (2, 6), (1, 8)]
    else:
        sizes = [(1, 3)] if arithmetic.is_long else [(2, 3), (1, 6)]
    return [_Tile(*size) for size in sizes]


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


def _best_tile(conv: Conv, arithmetic: Arithmetic, request: Request, channels: int) -> _Tile:
    """For a group of so many channels."""
    limit = _MOST_STREAMED_SCRATCH if layout.is_streamed(request) else _MOST_SCRATCH
    call = layout.pixels_of(request)

    def cost(tile: _Tile) -> int:
        def step(pixels: int) -> int:
            """Loads, products and pointers, for one value of each pixel."""
            inputs = pixels * tile.channels if conv.is_depthwise else pixels
            pointers = 3 * pixels + 2 if conv.is_depthwise else 1
            return inputs + tile.channels + 2 * pixels * tile.channels + pointers

        whole, lone = divmod(call, tile.pixels)
        return math.ceil(channels / tile.channels) * (whole * step(tile.pixels) + lone * step(1))

    tiles = (
        _Tile(pixels, width)
        for largest in _largest_tiles(request.target.isa, arithmetic)
        for pixels in range(1, largest.pixels + 1)
        for width in range(1, min(largest.channels, channels) + 1)
        if pixels == 1 or _scratch(conv, request, pixels) <= limit
    )
    return min(tiles, key=cost)


def tiled(conv: Conv, numbers: Numbers, request: Request) -> Kernel:
    arithmetic, source, outputs = numbers.arithmetic, _source(conv), len(conv.weights)
    groups = 1 if conv.is_depthwise else conv.groups
    taps = math.prod(conv.window.size) if source == "taps" else 1
    depth = conv.weights[0].size // taps
    pixels, width = _best_tile(conv, arithmetic, request, outputs // groups)

    def routine(count: int) -> Routine:
        products = _LOOP_PRODUCTS // (2 if arithmetic.is_float else 1)
        unroll = min(depth, next((n for n in (8, 4) if n * count * width <= products), 2))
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
        work=rough_work(request, 3.5),
        needs=Needs(_scratch(conv, request, pixels), layout.rows_for(request, pixels)),
    )
