"""Convolution whose outputs each read one input channel: depthwise, and small first layers."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.isa.mac16.finish import Form, plan_finish
from onnx2mcu.backend.isa.mac16.products import HEADERS
from onnx2mcu.backend.isa.mac16.schedule import HELD_WEIGHTS, Step, schedule
from onnx2mcu.backend.isa.mac16.strip import HALF, round_up
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16

_REGISTERS = 14
_POINTERS = ("record", "tile", "out", "count")
_MOST_TAPS = 64
"""Beyond this, the unrolled outputs are out of a branch's reach."""
_FEW_TAPS = 12
_UNROLLED_PRODUCTS = 80
_LOAD_REACH = 1024
_BAND_BYTES, _MOST_ROWS = 3072, 32
"""The RAM that a tile should take, with the output rows that it holds back."""


@dataclass(frozen=True)
class Tile:
    """The padded input of one channel, as int16, for some output rows."""

    window: Window
    width: int
    """Of the output."""

    @property
    def columns(self) -> int:
        return (self.width - 1) * self.window.strides[1] + self.window.span[1]

    @property
    def pitch(self) -> int:
        """Rows start on a word. With one output in each, it is enough that every other one does."""
        return self.columns if self.width == 1 else round_up(self.columns, 2)

    @property
    def step(self) -> int:
        """From one output's window to the next."""
        return self.window.strides[0] * self.pitch if self.width == 1 else self.window.strides[1]

    def size(self, rows: int) -> int:
        return round_up(((rows - 1) * self.window.strides[0] + self.window.span[0]) * self.pitch, 2)

    def taps(self, output: int = 0) -> list[int]:
        (rows, columns), (down, across) = self.window.size, self.window.dilations
        return [
            output * self.step + row * down * self.pitch + column * across
            for row in range(rows)
            for column in range(columns)
        ]


@dataclass(frozen=True)
class Block:
    """Straight-line code for some outputs, which a row runs `times` over."""

    steps: list[Step]
    outputs: int
    times: int


def _block_sizes(tile: Tile) -> list[tuple[int, int]]:
    """The outputs and the times of each block in a row. A block that repeats moves by words."""
    taps = len(tile.taps())
    if 1 < tile.width <= _UNROLLED_PRODUCTS // taps:
        return [(tile.width, 1)]
    outputs = 4 if taps <= _FEW_TAPS else 2
    if tile.width == 1:
        return [(outputs, 1)]
    times, rest = divmod(tile.width, outputs)
    return [(outputs, times)] * (times > 0) + [(rest, 1)] * (rest > 0)


def _routine(tile: Tile, form: Form, channels: int) -> Routine:
    fixed = (*_POINTERS, *form.registers)
    free = [f"t{index}" for index in range(_REGISTERS - len(fixed))]
    blocks = [
        Block(
            schedule([tile.taps(i) for i in range(outputs)], form.head, free, 1 + form.long),
            outputs,
            times,
        )
        for outputs, times in _block_sizes(tile)
    ]
    held = min(len(tile.taps()), HELD_WEIGHTS)
    params = {"tile": tile, "form": form, "stride": channels, "held_words": math.ceil(held / 2)}
    return Routine("mac16/plane", {**params, "blocks": blocks, "registers": (*fixed, *free)})


def _band(tile: Tile, request: Request) -> int:
    """The output rows of one tile. More of them share more input rows."""
    _, height, width, channels = request.y.shape
    rows = min(request.rows, height)
    each_row = HALF * tile.window.strides[0] * tile.pitch
    if rows == height:
        each_row += width * channels * request.y.dtype.itemsize
    most = min(max(_BAND_BYTES // each_row, 2), _MOST_ROWS)
    return math.ceil(rows / math.ceil(rows / most))


def planes(conv: Conv, request: Request) -> Kernel | None:
    channels, rows, columns, depth = conv.weights.shape
    tile, taps = Tile(conv.window, request.y.shape[2]), rows * columns
    if depth > 1 or taps > (_MOST_TAPS if conv.groups > 1 else _FEW_TAPS):
        return None
    if HALF * tile.taps(_block_sizes(tile)[0][0] - 1)[-1] >= _LOAD_REACH:
        return None
    choices = [True, False] if request.x.dtype == INT8 else [False]
    finish = next(filter(None, (plan_finish(conv, request.x.dtype, c) for c in choices)), None)
    if finish is None:
        return None
    weights = np.pad(finish.weights.reshape(channels, taps), [(0, 0), (0, taps % 2)])
    records, band = finish.records(weights.astype(INT16)), _band(tile, request)
    params = {"conv": conv, "tile": tile, "band": band, "scaled": finish.scaled}
    return Kernel(
        "mac16/planes",
        {**params, "record_bytes": records.shape[1]},
        {"records": records},
        {"plane": _routine(tile, finish.form, channels)},
        HEADERS,
        work=rough_work(request, 1.5),
        needs=Needs(HALF * tile.size(band), band),
    )
