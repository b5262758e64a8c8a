"""Where a vector routine finds its windows, and where it puts its outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.ir.types import Array, DType

VECTOR = 16
"""Bytes."""


class Pieces(NamedTuple):
    """What a row of the input is copied in. Each piece starts a vector of the band."""

    number: int
    values: int
    source_step: int
    band_step: int
    source_alignment: int


@dataclass(frozen=True)
class Grid:
    """The input as it lies, or a band of its rows in scratch with the padding written out.

    Offsets and steps are bytes. Between a pixel's channels and the next pixel lies junk.
    """

    job: Job
    dtype: DType
    """Of the values that the routine reads. A band may widen int8 to int16."""
    lanes: int
    """The output channels that the routine stores at once."""
    pitch: int
    """Values from one pixel to the next."""
    is_band: bool = True
    by_taps: bool = False
    """Each output row has its own kernel rows in the band, so rows that none reads are left out."""
    pending: int = 0
    """Bytes of scratch for each pixel, for the routine's own use, such as unfinished sums."""

    @property
    def pixel_bytes(self) -> int:
        return self.pitch * self.dtype.itemsize

    @property
    def lead(self) -> int:
        """Whole vectors of padding, before the first real pixel of a band's row."""
        return round_up(self.job.across.before * self.pixel_bytes, VECTOR)

    @property
    def origin(self) -> int:
        """Of the first window, in the band."""
        return self.lead - self.job.across.before * self.pixel_bytes

    @property
    def copied_pixels(self) -> int:
        across = self.job.across
        return max(min(across.inputs, across.reach(across.outputs) - across.before), 1)

    @property
    def copied_end(self) -> int:
        return self.lead + self.copied_pixels * self.pixel_bytes

    @property
    def padded_end(self) -> int:
        return self.copied_end + self.job.across.after * self.pixel_bytes

    @property
    def row_bytes(self) -> int:
        return round_up(self.padded_end, VECTOR)

    @property
    def pieces(self) -> Pieces:
        job, size = self.job, self.job.x.dtype.itemsize
        if self.pitch == job.depth == job.in_pitch:
            row = job.across.inputs * job.in_pitch * size
            return Pieces(1, self.copied_pixels * job.depth, 0, 0, math.gcd(row, VECTOR))
        steps = job.in_pitch * size, self.pixel_bytes
        return Pieces(self.copied_pixels, job.depth, *steps, self._input_alignment)

    def band_rows(self, rows: int) -> int:
        down = self.job.down
        return rows * down.size if self.by_taps else down.reach(rows)

    def band_bytes(self, rows: int) -> int:
        return self.band_rows(rows) * self.row_bytes if self.is_band else 0

    @property
    def row_step(self) -> int:
        """From the windows of one output row to those of the next."""
        down = self.job.down
        if not self.is_band:
            return self.job.across.outputs * self.pixel_bytes
        return (down.size if self.by_taps else down.stride) * self.row_bytes

    @property
    def step(self) -> int:
        """From a window to the next."""
        across = self.job.across
        return self.row_step if across.outputs == 1 else across.stride * self.pixel_bytes

    @property
    def columns(self) -> int:
        """The pixels of each row that a routine counts. Where all lie evenly, it counts pixels."""
        width = self.job.across.outputs
        return 1 if self.row_step == width * self.step else width

    @cached_property
    def taps(self) -> list[int]:
        down, across = self.job.axes
        row = self.row_bytes * (1 if self.by_taps else down.dilation)
        column = across.dilation * self.pixel_bytes
        return [y * row + x * column for y in range(down.size) for x in range(across.size)]

    @cached_property
    def runs(self) -> list[int]:
        """A window is so many runs of `run_values` each. In a depthwise layer, a tap is a run."""
        taps, length = self.taps, self.job.depth * self.dtype.itemsize
        joined = () if self.job.conv.is_depthwise else (len(taps), self.job.across.size)
        for count in joined:
            if taps[:count] == [tap * length for tap in range(count)]:
                return taps[::count]
        return taps

    @property
    def run_values(self) -> int:
        return int(self.job.conv.weights[0].size) // len(self.runs)

    def arranged(self, weights: Array, multiple: int = 1) -> Array:
        """[outputs, values], with zeros that fill each run up to a multiple."""
        runs = weights.reshape(len(weights), len(self.runs), -1)
        filled = np.pad(runs, [(0, 0), (0, 0), (0, -self.run_values % multiple)])
        return filled.reshape(len(weights), -1)

    @property
    def alignment(self) -> int:
        """Of every run of every window, up to a vector."""
        if not self.is_band:
            return self._input_alignment
        return math.gcd(self.origin, self.step, *self.runs, VECTOR)

    @cached_property
    def _input_alignment(self) -> int:
        job = self.job
        firsts = job.block_channels[:, 0].tolist()
        starts = firsts if job.conv.is_depthwise else [group * job.depth for group in job.groups]
        pitch = job.in_pitch * (job.x.size > job.in_pitch)
        return math.gcd(math.gcd(pitch, *starts) * job.x.dtype.itemsize, VECTOR)

    @property
    def stored_lanes(self) -> int:
        """Half of them, where that is all of the block."""
        is_half = 2 * self.job.channels == self.lanes == VECTOR // self.job.y.dtype.itemsize
        return self.job.channels if is_half else self.lanes

    @property
    def store_bytes(self) -> int:
        return self.stored_lanes * self.job.y.dtype.itemsize

    @cached_property
    def spills(self) -> bool:
        """The outputs are no whole, aligned vectors. They go to scratch, and are copied out."""
        job = self.job
        pitch = job.out_pitch * (job.y.size > job.out_pitch)
        return (
            math.gcd(job.channels, pitch, *job.block_channels[:, 0].tolist()) % self.stored_lanes
            > 0
        )

    @property
    def out_step(self) -> int:
        job = self.job
        pitch = round_up(job.channels, self.stored_lanes) if self.spills else job.out_pitch
        return pitch * job.y.dtype.itemsize

    def scratch(self, rows: int) -> int:
        """The band, and after it the outputs that spill or what is pending."""
        assert not (self.spills and self.pending)
        each = self.out_step if self.spills else self.pending
        return self.band_bytes(rows) + rows * self.job.across.outputs * each


def grids(job: Job, dtype: DType, lanes: int) -> Iterator[Grid]:
    """From the least copying to the most. The last ones have all their runs on a vector."""
    padded = round_up(job.depth, VECTOR // dtype.itemsize)
    pitches = [padded]
    if job.conv.window.is_pointwise and dtype == job.x.dtype:
        in_place = Grid(job, dtype, lanes, job.in_pitch, is_band=False)
        yield in_place
        if in_place.alignment == VECTOR:
            return
    elif job.depth == job.in_pitch != padded:
        pitches.insert(0, job.depth)
    down = job.down
    ways = [True] if down.stride >= down.size else [False, True] if down.dilation > 1 else [False]
    yield from (Grid(job, dtype, lanes, pitch, by_taps=way) for pitch in pitches for way in ways)
