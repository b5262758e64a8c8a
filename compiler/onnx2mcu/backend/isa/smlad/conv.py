"""Convolution and dense layers: a few pixels are staged in a strip, and a tile runs over it."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.c_syntax import narrowest
from onnx2mcu.backend.isa.smlad.finish import Finish, plan_finish
from onnx2mcu.backend.isa.smlad.packing import FOLDED_GAIN, can_fold, pack
from onnx2mcu.backend.isa.smlad.tile import Packing, Tile, Unrolling, tiles
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT32, INT64, DType

_SMALL_STRIP = 4096
"""Bytes that any layer's strip may take. A larger one must be small beside the layer's tensors."""
_RAW_CHANNELS = 12
"""Of one call, where the sums wait in scratch for C to rescale them."""
_MOST_SPELLED_WORDS = 36
_MOST_ROWS = 12
_LAYER_CALL_COST = 80
_NEAR_ENOUGH = 1.03


@dataclass(frozen=True)
class Strip:
    """The windows of a tile's pixels: for each step, one word of each pixel."""

    conv: Conv
    dtype: DType
    tile: Tile

    @property
    def tap_bytes(self) -> int:
        return int(self.conv.weights.shape[3]) * self.dtype.itemsize

    @property
    def window_bytes(self) -> int:
        return math.prod(self.conv.window.size) * self.tap_bytes

    @property
    def _input_words(self) -> int:
        return -(-self.window_bytes // 4)

    @property
    def steps(self) -> int:
        return self._input_words * 2 // self.dtype.itemsize

    @property
    def mode(self) -> str:
        """What becomes of an input word, as onnx2mcu_smlad.h names it."""
        if self.dtype != INT8 or self.tile.widens_input:
            return "O2M_COPY"
        return "O2M_FOLD" if self.tile.packing == "folded" else "O2M_WIDEN"

    @property
    def spacing(self) -> int:
        """The strip's words for each input word."""
        return self.tile.pixels * (1 if self.mode == "O2M_COPY" else 2)

    @property
    def is_aligned(self) -> bool:
        return self.tap_bytes % 4 == 0

    @property
    def is_the_input(self) -> bool:
        return self.spacing == 1 and self.is_aligned and self.conv.window.is_pointwise

    @property
    def nbytes(self) -> int:
        return 0 if self.is_the_input else 4 * self._input_words * self.spacing

    @property
    def has_patch(self) -> bool:
        """Taps that are not whole words are first gathered into one run of bytes."""
        return not self.is_aligned and not self.conv.window.is_pointwise

    @property
    def is_small(self) -> bool:
        """Its staging is worth spelling out, without loops, for windows clear of the padding."""
        return self._input_words <= _MOST_SPELLED_WORDS

    @property
    def window_words(self) -> list[list[tuple[int, int]]]:
        """The elements of each input word, as a kernel row and an offset in that row."""
        _, rows, columns, depth = self.conv.weights.shape
        step = self.conv.window.dilations[1] * depth * self.conv.groups
        count = 4 // self.dtype.itemsize
        elements = [(y, x * step + c) for y, x, c in np.ndindex(rows, columns, depth)]
        return [elements[start : start + count] for start in range(0, len(elements), count)]

    @property
    def patch_offset(self) -> int:
        return 0 if self.spacing == 1 else self.nbytes

    @property
    def end(self) -> int:
        return self.patch_offset + 4 * self._input_words if self.has_patch else self.nbytes


def _arithmetic(conv: Conv, dtype: DType) -> tuple[Packing, Finish]:
    if dtype == conv.weights.dtype == INT8 and can_fold(conv.weights):
        finish = plan_finish(conv, dtype, (FOLDED_GAIN, FOLDED_GAIN))
        if finish.form in ("shift", "high"):
            return "folded", finish
    return "bytes" if conv.weights.dtype == INT8 else "halves", plan_finish(conv, dtype)


def _cost(strip: Strip, request: Request, rows: int) -> float:
    """Of the whole layer, in calls of so many rows."""
    _, height, width, channels = request.y.shape
    calls = [rows] * (height // rows) + [height % rows] * (height % rows > 0)
    runs = sum(-(-count * width // strip.tile.pixels) for count in calls)
    staging = height * width * strip.nbytes / strip.tile.pixels
    tiling = runs * strip.tile.cost(strip.steps, channels // strip.conv.groups)
    return len(calls) * _LAYER_CALL_COST + strip.conv.groups * (staging + tiling)


def _choose(strips: list[Strip], request: Request) -> tuple[Strip, int]:
    """The fewest rows and then the least scratch that come near the best speed."""
    room = max(_SMALL_STRIP, (request.x.nbytes + request.y.nbytes) // 4)
    costs = {
        (strip, rows): _cost(strip, request, rows)
        for strip in strips
        if strip.tile.pixels == 1 or strip.nbytes <= room
        for rows in range(1, min(request.rows, _MOST_ROWS) + 1)
    }
    enough = _NEAR_ENOUGH * min(costs.values())
    near = (choice for choice, cost in costs.items() if cost <= enough)
    return min(near, key=lambda choice: (choice[1], choice[0].end, costs[choice]))


def conv_kernel(conv: Conv, request: Request) -> Kernel:
    dtype, channels = request.x.dtype, len(conv.weights) // conv.groups
    packing, finish = _arithmetic(conv, dtype)
    strips = [Strip(conv, dtype, tile) for tile in tiles(packing, finish.sum_words, dtype.itemsize)]
    strip, rows = _choose(strips, request)
    tile, scratch = strip.tile, strip.end
    stored, count, stride, multiple = conv.dtype, channels, len(conv.weights), tile.channels
    constants, sums_offset = {}, -(-scratch // 8) * 8
    if finish.form == "raw":
        stored = INT64 if finish.is_wide else INT32
        count = stride = multiple = -(-min(channels, _RAW_CHANNELS) // multiple) * multiple
        scratch = sums_offset + tile.pixels * count * stored.itemsize
        constants["multiplier"] = narrowest(finish.sums.multiplier)
        constants["shift"] = narrowest(finish.sums.shift + 32 * (finish.sums.form == "high"))
    constants["weights"] = pack(finish, tile, dtype, conv.groups, multiple)
    shape = {"tile": tile, "finish": finish, "stored": stored, "count": count}
    loops = {"steps": strip.steps, "unrolling": Unrolling.of(strip.steps), "stride": stride}
    params = {
        **shape,
        "conv": conv,
        "strip": strip,
        "sums_offset": sums_offset,
        "call_words": constants["weights"].shape[1] // -(-channels // count),
    }
    routines = {"tile": Routine("smlad/tile", shape | loops)}
    return Kernel(
        "smlad/conv",
        params,
        constants,
        routines,
        ("onnx2mcu_smlad.h",),
        work=rough_work(request, 1.5),
        needs=Needs(scratch, rows),
    )
