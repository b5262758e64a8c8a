"""Any convolution, as tiles of some pixels by some channels whose sums stay in registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips, Tile
from onnx2mcu.backend.conv.staging import InPlace, Staging, Windows
from onnx2mcu.backend.isa.scalar.arithmetic import HEADERS, Arithmetic, Numbers
from onnx2mcu.backend.isa.scalar.compilers import compiler_for, instructions
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT32
from onnx2mcu.targets import Work

InputAccess = Literal["pixels", "taps", "copy"]
"""What a tile reads: whole input pixels, a table of each tap's place, or a copy of each window."""

_SHALLOW = 8
"""With fewer input channels, a copy of the window is cheaper than a loop for each tap."""
_MOST_JOINED_VALUES = 32
_LOOP_PRODUCTS = 96
"""The most in the inner loop; half of it for floats, where a product may be two calls."""
_CALL = instructions(40, loads=14, branches=2)


@dataclass(frozen=True)
class TileLoops:
    """What scalar/tile.c.j2 prints. The layer's own sizes are arguments, so layers share it."""

    arithmetic: Arithmetic
    tile: Tile
    unroll: int
    is_deep: bool
    """A stretch of input takes several turns."""
    has_rest: bool
    has_taps: bool
    is_depthwise: bool


@dataclass(frozen=True)
class _Tiling:
    """What scalar/products.j2 prints."""

    job: Job
    numbers: Numbers
    tile: Tile
    reading: InputAccess

    @property
    def stretches(self) -> int:
        """Of input, in a window."""
        return self.job.taps if self.reading == "taps" else 1

    @property
    def depth(self) -> int:
        """A channel's weights for each stretch."""
        return int(self.job.conv.weights[0].size) // self.stretches

    @property
    def pixel_starts(self) -> list[int]:
        """The table of taps, where it is the same for every strip."""
        pitch = self.depth if self.reading == "copy" else self.job.in_pitch
        return [p * pitch for p in range(self.tile.pixels)]

    @property
    def pads(self) -> bool:
        return self.job.down.is_padded or self.job.across.is_padded

    @property
    def scratch(self) -> int:
        """A copy of each window; or a table of offsets, and behind it one pixel of padding."""
        taps, pixel = self.tile.pixels * self.job.taps, self.job.depth * self.job.x.dtype.itemsize
        table = taps * INT32.itemsize + self.pads * pixel
        return {"pixels": 0, "copy": taps * pixel, "taps": table}[self.reading]

    @property
    def staging(self) -> Staging:
        if self.reading == "pixels":
            return InPlace()
        if self.reading == "taps":
            return Windows(instructions(3))
        depth = self.job.depth
        joins = self.job.across.size * depth <= _MOST_JOINED_VALUES
        return Windows(instructions(2 * depth, loads=depth), joins)

    def loops(self, pixels: int) -> TileLoops:
        arithmetic, depth = self.numbers.arithmetic, self.depth
        most = _LOOP_PRODUCTS // (2 if arithmetic.is_float else 1) // (pixels * self.tile.channels)
        unroll = min(depth, next((steps for steps in (8, 4) if steps <= most), 2))
        return TileLoops(
            arithmetic,
            Tile(pixels, self.tile.channels),
            unroll,
            is_deep=depth > unroll,
            has_rest=depth % unroll != 0,
            has_taps=self.stretches > 1,
            is_depthwise=self.job.conv.is_depthwise,
        )

    def _step(self, pixels: int) -> Work:
        """One value of each pixel, against a weight of each channel."""
        arithmetic, target = self.numbers.arithmetic, self.job.request.target
        sums = pixels * self.tile.channels
        inputs = sums if self.job.conv.is_depthwise else pixels
        return (
            compiler_for(target).load(arithmetic.x).unrolled(inputs)
            + arithmetic.weight_work(target).unrolled(self.tile.channels)
            + arithmetic.product_work(target).unrolled(sums)
        )

    def _outputs(self, pixels: int) -> Work:
        arithmetic, channels = self.numbers.arithmetic, self.tile.channels
        terms = channels * (len(arithmetic.terms) + 1)
        outputs = arithmetic.output_work(self.job.request.target).unrolled(pixels * channels)
        return outputs + instructions(12 + terms, loads=terms, branches=1)

    def work(self, pixels: int) -> Work:
        turns = sum(divmod(self.depth, self.loops(pixels).unroll))
        turning = turns * instructions(2 + pixels, branches=1)
        stretch = self.depth * self._step(pixels) + turning + instructions(2 * pixels + 3)
        tiles = math.ceil(self.job.channels / self.tile.channels)
        total = _CALL + tiles * (self.stretches * stretch + self._outputs(pixels))
        return replace(total, code_bytes=0)

    def routine(self, pixels: int) -> Routine:
        loops = self.loops(pixels)
        code = self._step(pixels).unrolled(loops.unroll + loops.has_rest) + self._outputs(pixels)
        return Routine("scalar/tile", {"loops": loops}, (code + _CALL).code_bytes)

    def micro(self) -> Micro:
        pixels = self.tile.pixels
        routines = {"tile": self.routine(pixels)}
        if self.job.across.outputs % pixels:
            routines["pixel"] = self.routine(1)
        return Micro(
            "scalar/conv",
            "scalar/products",
            self,
            Strips(pixels, (1,)),
            self.staging,
            self.numbers.records(self.tile.channels),
            routines,
            self.work,
            Needs(self.scratch),
            HEADERS,
        )


def _tiles(job: Job, arithmetic: Arithmetic) -> Iterator[Tile]:
    """For each count of pixels, the widest tile and each narrower one that wastes less."""
    compiler = compiler_for(job.request.target)
    largest = compiler.long_tiles if arithmetic.is_long else compiler.tiles
    largest = compiler.float_tiles if arithmetic.is_float else largest
    for pixels in range(1, min(max(largest).pixels, job.pixels) + 1):
        most = min(max(tile.channels for tile in largest if tile.pixels >= pixels), job.channels)
        wasted = math.inf
        for width in range(most, 0, -1):
            if -job.channels % width < wasted:
                wasted = -job.channels % width
                yield Tile(pixels, width)


def _reading(job: Job) -> InputAccess:
    if job.conv.window.is_pointwise:
        return "pixels"
    is_shallow = job.depth < _SHALLOW and job.taps > 1 and not job.conv.is_depthwise
    return "copy" if is_shallow else "taps"


def tiled(job: Job, numbers: Numbers) -> Iterator[Micro]:
    for tile in _tiles(job, numbers.arithmetic):
        yield _Tiling(job, numbers, tile, _reading(job)).micro()
