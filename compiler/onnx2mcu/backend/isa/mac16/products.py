"""Convolution and dense layers as dot products of a strip's windows with rows of weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnx2mcu.backend.conv.cells import Cells
from onnx2mcu.backend.conv.epilogue import Epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.packer import Field, Packing, round_up
from onnx2mcu.backend.conv.staging import InPlace, Staging, Windows
from onnx2mcu.backend.conv.strip_sizes import even_strips
from onnx2mcu.backend.isa.mac16.accumulator import (
    BYTE_GAIN,
    HEADERS,
    Mac16,
    Readout,
    epilogue_of,
    records_of,
)
from onnx2mcu.backend.isa.mac16.dots import QUAD, Widening, dense, dots
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16, INT64, UINT8, Array
from onnx2mcu.targets import Work

_STORED_WIDE = 512
"""So few weights take less flash as int16 than the code that would widen them."""
_MOST_PIXELS = 64
"""More save next to nothing."""
_FEWEST_PIXELS = 4
"""For fewer, widening the weights takes more instructions than `dense` does."""
_LONG_WINDOW = 256
"""From so many values on, `dense` spends little on each output, and is the lean way."""


@dataclass(frozen=True)
class Strip:
    """Windows as int16, each in one run of `cells` cells. Sizes count values."""

    job: Job
    cells: int = 1
    step: int = 1
    """The cells from one window to the next."""

    @property
    def word(self) -> int:
        """The inputs that one load stages: 1, unless each pixel's are whole words."""
        each = 4 // self.job.x.dtype.itemsize
        return 1 if self.job.depth % each else each

    @property
    def offset(self) -> int:
        """Added to each value: it is quicker to widen a word of bytes without signs."""
        return 128 * (self.word == 4)

    @property
    def cell(self) -> int:
        return round_up(self.job.taps // self.cells * self.job.depth, 2 if self.cells > 1 else QUAD)

    @property
    def length(self) -> int:
        """Of a dot product. Zero weights meet whatever lies between and after the cells."""
        return round_up(self.cells * self.cell, QUAD)

    @property
    def copies(self) -> tuple[int, int, int]:
        """A pixel is staged in so many turns of so many values, and a rest."""
        depth, unrolled = self.job.depth, 8 * self.word
        turns = depth // unrolled if depth > 2 * unrolled else 0
        return turns, unrolled, depth - turns * unrolled

    @property
    def is_input(self) -> bool:
        """The input is a strip already."""
        job = self.job
        is_whole = self.length == job.depth == job.in_pitch
        return is_whole and job.conv.window.is_pointwise and job.x.dtype == INT16

    @property
    def staging(self) -> Staging:
        if self.is_input:
            return InPlace()
        loads, each = self.job.depth // self.word, {1: 3, 2: 2, 4: 7}[self.word]
        tap = Work(each * loads, loads, code_bytes=3 * each * min(loads, 16))
        return Cells(tap) if self.cells > 1 else Windows(tap)

    def size(self, pixels: int) -> int:
        """In scratch. A dot product loads one quad more than it uses."""
        return 0 if self.is_input else (pixels - 1) * self.step * self.cell + self.length + QUAD

    def arrange(self, weights: Array) -> Array:
        """[outputs, length]: each weight at the place of its input."""
        if self.offset:  # A word's even bytes come out first, then its odd ones.
            weights = weights.reshape(*weights.shape[:3], -1, 2, 2).swapaxes(-1, -2)
        cells = Cells.of_weights(self.job, weights) if self.cells > 1 else weights[:, None]
        rows = np.zeros((len(weights), self.length), weights.dtype)
        in_cells = rows[:, : self.cells * self.cell].reshape(len(rows), self.cells, -1)
        in_cells[..., : cells[0, 0].size] = cells.reshape(len(rows), self.cells, -1)
        return rows

    def bias(self, epilogue: Epilogue) -> Array:
        offsets = self.offset * epilogue.weights.sum((1, 2, 3), INT64)
        return np.asarray(epilogue.bias - (offsets << epilogue.gain))


def _odd_bytes_first(rows: Array) -> Array:
    """Masks take a word apart into its bytes 1 and 3, and then 0 and 2."""
    return rows.reshape(len(rows), -1, QUAD)[..., [2, 0, 3, 1]].reshape(rows.shape)


def _micro(
    name: str, strip: Strip, strips: Strips, records: Packing, code: Mac16, row: int, **twin: object
) -> Micro:
    """`row` is the values of scratch after the strip, and `twin` what the C twin has to know."""
    params = {"code": code, "strip": strip, "record_bytes": records.record_bytes, **twin}
    return Micro(
        f"mac16/{name}",
        "mac16/strip",
        strip,
        strips,
        strip.staging,
        {"records": records},
        {name: Routine(f"mac16/{name}", params, code.code_bytes)},
        partial(code.work, strip.job.request.target),
        Needs(2 * (strip.size(strips.most) + row), overread=2 * QUAD * strip.is_input),
        HEADERS,
    )


def _dense(strip: Strip, epilogue: Epilogue) -> Micro:
    job, readout = strip.job, Readout.of(epilogue, strip.job.y.dtype)
    rows, bias = _odd_bytes_first(strip.arrange(epilogue.weights)), strip.bias(epilogue)
    cancels, centre = job.x.dtype == INT8 and not epilogue.is_long, 127 - 255 * strip.offset
    if cancels:
        rows[:, ::2] ^= -128
        bias = bias - centre * rows[:, ::2].view(UINT8).sum(1, INT64)
    code = dense(readout, cancels, job.taps * job.depth, strip.offset, job.channels)
    records = records_of(epilogue, bias, Field("weights", rows), overread=4)
    return _micro("dense", strip, Strips(1), records, code, 0, cancels=cancels, centre=centre)


def _dots(strip: Strip, epilogue: Epilogue, widening: Widening) -> Iterator[Micro]:
    job, readout = strip.job, Readout.of(epilogue, strip.job.y.dtype)
    rows = np.roll(strip.arrange(epilogue.weights), -2, axis=1)
    rows = rows.astype(INT16) << epilogue.gain[0] if widening == "none" else _odd_bytes_first(rows)
    field = Field("weights", rows.astype(INT16 if widening == "none" else INT8))
    records = records_of(epilogue, strip.bias(epilogue), field)
    pitch, row = strip.step * strip.cell, strip.length * (widening != "none")
    code = dots(readout, widening, strip.length, pitch, job.channels, job.out_pitch)
    sizes = even_strips(job, _MOST_PIXELS, spans_rows=strip.cells == 1 or job.across.outputs == 1)
    fewest = min(_FEWEST_PIXELS, sizes[-1].most) if widening == "scaled" else 1
    for strips in (strips for strips in sizes if strips.most >= fewest):
        yield _micro("dots", strip, strips, records, code, row, widening=widening)


def product_micros(job: Job) -> Iterator[Micro]:
    weights = job.conv.weights
    is_wide = weights.dtype == INT16 or weights.size <= _STORED_WIDE
    gains = (0, BYTE_GAIN) if is_wide else (BYTE_GAIN, 0)
    epilogue = epilogue_of(job, *gains[: 1 if weights.dtype == INT16 else 2])
    if epilogue is None or job.conv.is_depthwise:
        return
    widening: Widening = "none" if is_wide else "scaled" if epilogue.gain[0] else "exact"
    is_long = job.taps * job.depth >= _LONG_WINDOW
    if widening == "scaled" and (job.pixels < _FEWEST_PIXELS or is_long):
        yield _dense(Strip(job), epilogue)
    yield from _dots(Strip(job), epilogue, widening)
    if axis := Cells.shared_axis(job):
        yield from _dots(Strip(job, axis.size, axis.stride), epilogue, widening)
