"""Convolution and dense layers: a few pixels are staged in a strip, and a tile runs over it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from onnx2mcu.backend.conv.epilogue import Epilogue, plan_epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.conv.staging import InPlace, Staging, Windows
from onnx2mcu.backend.isa.smlad.rescaling import (
    ThumbRescaling,
    any_epilogue,
    one_word_methods,
    record_fields,
)
from onnx2mcu.backend.isa.smlad.thumb import HEADERS
from onnx2mcu.backend.isa.smlad.tile import DualTile, Pairing, TileCode
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16, INT64, UINT32, Array, limits
from onnx2mcu.targets import Work

_SHAPES = ((1, 2), (1, 3), (1, 4), (1, 5), (2, 2), (2, 3), (3, 1), (3, 2))
_MOST_SPELLED_WORDS = 36
_FOLDED_GAIN = 8
_FOLDED_OFFSET = 127
"""What o2m_folded_bytes adds to an input."""

_tile_code = lru_cache(maxsize=512)(TileCode)


@dataclass(frozen=True)
class DualStrip:
    """The windows of a tile's pixels: for each step, one word of each pixel."""

    job: Job
    tile: DualTile

    @property
    def tap_bytes(self) -> int:
        return self.job.depth * self.tile.dtype.itemsize

    @property
    def words(self) -> int:
        """Of a window in the input."""
        return -(-self.job.taps * self.tap_bytes // 4)

    @property
    def mode(self) -> str:
        """What becomes of an input word, as onnx2mcu_smlad.h names it."""
        if self.tile.dtype != INT8 or self.tile.widens_input:
            return "O2M_COPY"
        return "O2M_FOLD" if self.tile.pairing == "folded" else "O2M_WIDEN"

    @property
    def spacing(self) -> int:
        """The strip's words for each input word."""
        return self.tile.pixels * (1 if self.mode == "O2M_COPY" else 2)

    @property
    def is_the_input(self) -> bool:
        return self.spacing == 1 and self.tap_bytes % 4 == 0 and self.job.conv.window.is_pointwise

    @property
    def patch(self) -> int | None:
        """The word at which taps that are not whole words are first gathered into one run."""
        if self.tap_bytes % 4 == 0 or self.job.conv.window.is_pointwise:
            return None
        return self.words * self.spacing * (self.spacing > 1)

    @property
    def scratch(self) -> int:
        end = self.words * self.spacing if self.patch is None else self.patch + self.words
        return 0 if self.is_the_input else 4 * end

    @property
    def is_small(self) -> bool:
        return self.words <= _MOST_SPELLED_WORDS

    @property
    def is_one_run(self) -> bool:
        """The window of a 1-D layer covers whole rows, one after another."""
        down, across = self.job.axes
        return (
            across.inputs == across.size
            and down.dilation == 1
            and self.job.depth == self.job.in_pitch
        )

    @property
    def window_words(self) -> list[list[tuple[int, int]]]:
        """The values of each input word, as a kernel row and an offset in that row."""
        job, count = self.job, 4 // self.tile.dtype.itemsize
        step, places = job.across.dilation * job.in_pitch, np.ndindex(*job.conv.weights.shape[1:])
        values = [(row, column * step + channel) for row, column, channel in places]
        return [values[start : start + count] for start in range(0, len(values), count)]

    @property
    def staging(self) -> Staging:
        if self.is_the_input:
            return InPlace()
        word = Work(2.3 if self.mode == "O2M_COPY" else 5, loads=1, code_bytes=16)
        gathered = (self.patch is not None) * Work(2, loads=1)
        spells = self.is_small and (self.patch is not None or self.job.has_whole_rows)
        tap = self.tap_bytes / 4 * (word + gathered)
        return Windows(
            tap, joins=True, spells=spells or self.is_one_run, pads_first=self.tap_bytes == 1
        )


def _paired(job: Job) -> tuple[Pairing, Epilogue, tuple[Field, ...]] | None:
    """The best pairing that is exact, and a record's fields for it."""

    def rows_of(epilogue: Epilogue) -> Array:
        rows = epilogue.weights.reshape(len(epilogue.weights), -1)
        return np.pad(rows, [(0, 0), (0, -rows.shape[1] % (4 // job.x.dtype.itemsize))])

    methods = one_word_methods(range(_FOLDED_GAIN, _FOLDED_GAIN + 1))
    has_bytes = job.conv.weights.dtype == INT8
    if has_bytes and job.x.dtype == INT8 and (epilogue := plan_epilogue(job.conv, INT8, methods)):
        rows = rows_of(epilogue)
        folded = (rows[:, ::2].astype(INT64) << _FOLDED_GAIN) + rows[:, 1::2]
        if folded.min() >= limits(INT16)[0]:  # Only -128 before a negative weight is less.
            weights = Field("(256 * weight + the next)", folded.astype(INT16), step=2)
            correction = -_FOLDED_OFFSET * rows[:, 1::2].sum(axis=1, dtype=INT64)
            return "folded", epilogue, record_fields(weights, epilogue, correction)
    if (epilogue := any_epilogue(job)) is None:
        return None
    rows, name = rows_of(epilogue), "weights"
    if job.x.dtype == INT8:  # SXTB16 takes every other byte of the input.
        rows, name = rows.reshape(len(rows), -1, 2, 2).swapaxes(2, 3), "(weights 0, 2, 1, 3)"
    weights = Field(name, rows, step=2, woven=1 + has_bytes)
    return "bytes" if has_bytes else "halves", epilogue, record_fields(weights, epilogue)


def _micro(strip: DualStrip, fields: tuple[Field, ...]) -> Micro:
    job, tile = strip.job, strip.tile
    steps = strip.words * 2 // tile.dtype.itemsize
    code = _tile_code(tile, steps, job.channels, job.out_pitch, job.y.dtype)
    packing = Packing(fields, UINT32, tile.channels, last="padded")
    params = {"code": code, "packing": packing, "job": job}
    return Micro(
        f"smlad/conv {tile.pixels}x{tile.channels}",
        "smlad/conv",
        strip,
        Strips(tile.pixels),
        strip.staging,
        {"weights": packing},
        {"tile": Routine("smlad/tile", params, code.code_bytes)},
        lambda _: code.work(job.request.target) + Work(3),
        Needs(strip.scratch),
        HEADERS,
    )


def tile_micros(job: Job) -> Iterator[Micro]:
    """A tile of more pixels is faster, and one of fewer takes less scratch."""
    if paired := _paired(job):
        pairing, epilogue, fields = paired
        rescaling = ThumbRescaling.of(epilogue)
        tiles = (DualTile(*shape, pairing, rescaling, job.x.dtype) for shape in _SHAPES)
        yield from (_micro(DualStrip(job, tile), fields) for tile in tiles if tile.is_possible)
