"""What the vector families share for convolutions: the staging of a Grid, and its Micros.

A family writes two routines, whose C twins come from conv/band_twin.j2 and conv/band_row.c.j2:

    void compute(RECORDS..., const T *in, U *out, int count)   all of a block, for `count` rows
    void copy(T *to, const X *from)                            a row of a band: padding, for NULL

Where the Grid has `pending` bytes, `compute` gets their place as a last argument.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from onnx2mcu.backend.assembly import Assembly
from onnx2mcu.backend.conv.grid import VECTOR, Grid
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.packer import Packing
from onnx2mcu.backend.conv.staging import InPlace, Staging
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.targets import Work

_ROW = Work(7, branches=1, code_bytes=50)
"""Finding a row of the input, and the turn of the loop."""
_TEST = Work(5, code_bytes=20)
_ARGUMENTS = Work(6, code_bytes=24)
_COPIED_IN_LINE = 8
"""Bytes. For more, compilers call memcpy."""
_AMPLE_PIXELS, _AMPLE_ROWS = 128, 4
"""A strip that has both gains next to nothing by growing."""


@dataclass(frozen=True)
class Band(Staging):
    """For strips of whole rows. In C, `in` points at the first window of the Grid."""

    template = "conv/band"

    grid: Grid
    copier: Assembly

    def work(self, job: Job, pixels: int) -> Work:
        row = _ROW + job.down.is_padded * _TEST + self.copier.work(job.request.target)
        return self.grid.band_rows(pixels // job.across.outputs) * row


def _heights(job: Job) -> Iterator[int]:
    """From lean to fast. Each is an equal part of the rows of a call."""
    wanted, height = 1, 0
    while height < job.rows and (
        height < _AMPLE_ROWS or height * job.across.outputs < _AMPLE_PIXELS
    ):
        equal = math.ceil(job.rows / math.ceil(job.rows / wanted))
        if equal > height:
            yield equal
        wanted, height = 2 * wanted, equal


def _work(grid: Grid, code: Assembly, pixels: int) -> Work:
    job = grid.job
    work = _ARGUMENTS + code.work(job.request.target, pixels // grid.columns)
    if grid.spills:
        size = job.channels * job.y.dtype.itemsize
        copying = 2 + 2 * size if size <= _COPIED_IN_LINE else 25 + size
        work += pixels * Work(copying, loads=size / 2, branches=1 + size // 8, code_bytes=60)
    return work


def band_micros(
    name: str,
    grid: Grid,
    records: Mapping[str, Packing],
    routine: Routine,
    code: Assembly,
    copier: Assembly | None,
    headers: tuple[str, ...],
    overread: int,
) -> Iterator[Micro]:
    """`code` is that of `routine`. It and the copier load at most `overread` bytes too many."""
    routines, width = {"compute": routine}, grid.job.across.outputs
    staging: Staging = InPlace()
    if copier is not None:
        staging = Band(grid, copier)
        params = {"grid": grid, "code": copier}
        routines["copy"] = Routine("conv/band_row", params, copier.code_bytes)
    for rows in _heights(grid.job):
        yield Micro(
            name,
            "conv/band_call",
            grid,
            Strips(rows * width),
            staging,
            records,
            routines,
            partial(_work, grid, code),
            Needs(grid.scratch(rows), align=VECTOR, overread=overread),
            headers,
        )
