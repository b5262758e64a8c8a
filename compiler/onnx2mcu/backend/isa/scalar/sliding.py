"""Depthwise convolution: one channel at a time slides along a row, with its weights in registers.

Each input is loaded once for an output row, and added to every sum that is still open.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from onnx2mcu.backend.conv.axis import WindowAxis
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.staging import RowPointers
from onnx2mcu.backend.isa.scalar.arithmetic import HEADERS, Numbers
from onnx2mcu.backend.isa.scalar.compilers import compiler_for, instructions
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.targets import Work

_MOST_TAPS = 25
_MOST_SPAN = 9
_LOOP_PRODUCTS = 36
"""In the body of the loop. A row of up to twice as many is written out whole."""
_OTHER_REGISTERS = 7
"""Beside the weights, sums and rows: for an input, a product, the output and its terms."""
_CALL = instructions(30, loads=12, branches=2)


@dataclass(frozen=True)
class _Column:
    index: int | None
    """In the input, less what the loop has moved on by. None in the padding."""
    uses: tuple[tuple[int, int], ...]
    """Which open sum takes it, with which kernel column. Sum 0 is the next to finish."""


@dataclass(frozen=True)
class _Advance:
    """Takes in the last columns of one output's window."""

    columns: tuple[_Column, ...]
    output: int
    """Less what the loop has moved on by. Negative while the first sums are being opened."""


@dataclass(frozen=True)
class _Sweep:
    """Along one row: `head`, then `body` for so many `turns`, then `tail`."""

    open_sums: int
    head: tuple[_Advance, ...]
    body: tuple[_Advance, ...]
    turns: int
    tail: tuple[_Advance, ...]


def _open_sums(across: WindowAxis) -> int:
    return math.ceil(across.span / across.stride)


def _advance(across: WindowAxis, output: int, moved: int = 0) -> _Advance:
    """`moved` is the outputs by which the pointers have advanced."""
    stride, columns = across.stride, []
    for reach in range(max(across.span - stride, 0), across.span):
        uses = tuple(
            (ahead, tap)
            for ahead in range(_open_sums(across))
            for tap in range(across.size)
            if ahead * stride + tap * across.dilation == reach
            and 0 <= output + ahead < across.outputs
        )
        index = output * stride + reach - across.before
        if uses:
            inside = 0 <= index < across.inputs
            columns.append(_Column(index - moved * stride if inside else None, uses))
    return _Advance(tuple(columns), output - moved)


@cache
def _sweep(across: WindowAxis, unroll: int) -> _Sweep:
    open_sums, stride = _open_sums(across), across.stride
    first = max(0, math.ceil((across.before - max(across.span - stride, 0)) / stride))
    alike = range(first, min(across.clear_outputs.stop, across.outputs - open_sums + 1))
    turns = len(alike) // unroll if len(alike) >= 2 * unroll else 0
    start, moved = first if turns else across.outputs, turns * unroll
    return _Sweep(
        open_sums,
        tuple(_advance(across, output) for output in range(1 - open_sums, start)),
        tuple(_advance(across, start + output) for output in range(unroll if turns else 0)),
        turns,
        tuple(_advance(across, output, moved) for output in range(start + moved, across.outputs)),
    )


@dataclass(frozen=True)
class _Slide:
    """What scalar/slide.c.j2 prints."""

    job: Job
    numbers: Numbers
    sweep: _Sweep
    is_masked: bool

    @property
    def _spilled(self) -> float:
        """The share of the weights that find no register, and are loaded for each product."""
        job = self.job
        wanted = job.taps + self.sweep.open_sums + job.down.size + _OTHER_REGISTERS
        lacking = max(wanted - compiler_for(job.request.target).registers, 0)
        return 0 if self.numbers.arithmetic.is_float else min(lacking / job.taps, 1)

    def _work_of(self, advances: tuple[_Advance, ...]) -> Work:
        arithmetic, target = self.numbers.arithmetic, self.job.request.target
        columns = [c for advance in advances for c in advance.columns if c.index is not None]
        rows, outputs = self.job.down.size, sum(advance.output >= 0 for advance in advances)
        product = arithmetic.product_work(target) + self._spilled * instructions(1, loads=1)
        return (
            compiler_for(target).load(arithmetic.x).unrolled(rows * len(columns))
            + product.unrolled(rows * sum(len(c.uses) for c in columns))
            + arithmetic.output_work(target).unrolled(outputs)
        )

    @property
    def work(self) -> Work:
        job, sweep, rows = self.job, self.sweep, self.job.down.size
        start = self.numbers.arithmetic.weight_work(job.request.target).unrolled(job.taps)
        start += instructions(10 + 2 * rows, loads=3 + rows, branches=1)
        if self.is_masked:
            at_edge = 1 - len(job.down.clear_outputs) / job.down.outputs
            start += instructions(2, branches=1) + at_edge * instructions(2 * job.taps + 2 * rows)
        turn = self._work_of(sweep.body) + instructions(2 + rows, branches=1)
        ends = self._work_of(sweep.head + sweep.tail)
        return _CALL + job.channels * (start + ends + sweep.turns * turn)


def slides(job: Job, numbers: Numbers) -> bool:
    across = job.across
    return (
        job.conv.is_depthwise
        and not numbers.arithmetic.is_long
        and across.outputs > 1
        and job.taps <= _MOST_TAPS
        and max(across.before, across.after) < across.span <= _MOST_SPAN
    )


def _micro(job: Job, numbers: Numbers, rows: RowPointers) -> Micro:
    sweep = _sweep(job.across, max(1, _LOOP_PRODUCTS // job.taps))
    slide = _Slide(job, numbers, sweep, rows.padding == "masked")
    work = slide.work
    return Micro(
        "scalar/depthwise",
        "scalar/sliding",
        slide,
        Strips(job.across.outputs),
        rows,
        numbers.records(1),
        {"slide": Routine("scalar/slide", {"slide": slide}, work.code_bytes)},
        lambda _: replace(work, code_bytes=0),
        Needs(rows.scratch(job)),
        HEADERS,
    )


def sliding(job: Job, numbers: Numbers) -> Iterator[Micro]:
    yield _micro(job, numbers, RowPointers("filled"))
    # A masked row meets weights of zero, which would not hide a float's infinity.
    if RowPointers.can_mask(job) and not numbers.arithmetic.is_float:
        yield _micro(job, numbers, RowPointers("masked"))
