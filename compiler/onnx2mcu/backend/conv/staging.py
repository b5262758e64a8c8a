"""The ways of bringing a strip's windows to a routine. Padding is dealt with here, and only here.

A staging's template has the macro `stage()`, which runs before each strip. It may also have
`prepare()` for each call, `start()` for each block and `move_on()` after each strip.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.index import Index
from onnx2mcu.targets import Work

_TEST = Work(2, branches=0.5, code_bytes=8)
_FINDING = Work(4, code_bytes=14)
"""A row's or a pixel's address."""
_TURN = Work(3, branches=1, code_bytes=10)
_NEAR = 2048
"""Values that loads from one pointer can reach."""


def _clear_share(job: Job, neighbours: int = 1) -> float:
    """Of the strips of so many pixels, those that lie in one row and reach no padding."""
    clear, width = job.across.clear_outputs, job.across.outputs
    step = math.gcd(width, neighbours)
    starts = range(round_up(clear.start, step), clear.stop - neighbours + 1, step)
    return len(job.down.clear_outputs) / job.down.outputs * len(starts) * step / width


class Staging(ABC):
    template: ClassVar[str]
    """Its path below templates/kernels/, without `.j2`."""

    @abstractmethod
    def work(self, job: Job, pixels: int) -> Work:
        """For a strip of so many, on average."""


@dataclass(frozen=True)
class InPlace(Staging):
    """For a pointwise window. In C, `in` points at the strip's first pixel."""

    template = "conv/in_place"

    def work(self, job: Job, pixels: int) -> Work:
        return Work(1, code_bytes=4)


@dataclass(frozen=True)
class Windows(Staging):
    """Hands the family each pixel's window, tap by tap in the order of the weights.

    The family's macros are `put(p, tap, source, taps)` and `pad(p, tap, taps)`, for so many taps
    of pixel `p` from number `tap` on. Two more are optional: `put_window(p)` takes the whole of a
    window that is spelled out, and `gathered(p)` follows a window that was not.
    """

    template = "conv/windows"

    tap: Work
    """Of putting one."""
    joins: bool = False
    """`put` can take a kernel row at once, where that is one run of values."""
    spells: bool = False
    """A window that reaches no padding is staged in a line, with no loops and no tests."""
    pads_first: bool = False
    """Taps are so small that padding a whole kernel row costs less than a test for each."""

    def run(self, job: Job) -> int:
        """The most taps for one `put`."""
        return job.across.size if self.joins and job.has_whole_rows else 1

    def is_spelled(self, job: Job) -> bool:
        return self.spells and _clear_share(job) > 0

    def tries_rows(self, job: Job) -> bool:
        """Among windows that reach the padding, whole kernel rows are common enough to test for."""
        return self.run(job) > 1 and len(job.across.clear_outputs) > 0

    def work(self, job: Job, pixels: int) -> Work:
        if job.conv.window.is_pointwise:
            return pixels * (self.tap + _TURN)
        rows, columns = job.conv.window.size
        by_taps = columns * (self.tap + _FINDING + _TURN + job.across.is_padded * _TEST)
        if self.tries_rows(job):
            whole = len(job.across.clear_outputs) / job.across.outputs
            by_taps = whole * (self.tap.unrolled(columns) + _TEST) + (1 - whole) * by_taps
        window = rows * (by_taps + _FINDING + _TURN + job.down.is_padded * _TEST)
        if self.is_spelled(job):
            clear, spelled = _clear_share(job), self.tap.unrolled(job.taps)
            window = clear * (spelled + _FINDING.unrolled(rows)) + (1 - clear) * window
        return pixels * (window + _TEST + _TURN)


class RowSource(NamedTuple):
    pointer: str
    """A C variable, which `put` may move."""
    offset: int


@dataclass(frozen=True)
class Abreast(Staging):
    """Hands the family the windows of several pixels at once, for a routine that joins them.

    Its macro is `put(sources, values)`: the next values of some pixels, from one Source each.
    `begin(p)` comes before the first, for the pixels from `p` on. A short strip is a multiple of
    `lanes`, or one pixel, which is repeated. The Micro's constants have `padding`: a pixel of it.
    """

    template = "conv/abreast"

    lanes: int
    """The pixels of a `put`. A full strip that lies evenly in the input is put all at once."""
    value: Work
    """Of putting one value of one pixel."""

    @property
    def lane_sources(self) -> list[RowSource]:
        return [RowSource(f"from{lane}", 0) for lane in range(self.lanes)]

    def even_sources(self, job: Job, most: int) -> list[RowSource]:
        return [RowSource("from", p * job.across.stride * job.in_pitch) for p in range(most)]

    def tests_for_even(self, job: Job, most: int, count: Index) -> str | None:
        """C for whether a strip lies evenly: empty if all do, and None if none is taken so."""
        down, across = job.axes
        if most <= self.lanes or 0 < count.constant < most:
            return None
        if job.conv.window.is_pointwise:
            return None if count.terms or job.in_pitch * most >= _NEAR else ""
        if not _clear_share(job, most):
            return None
        outputs = across.clear_outputs[: len(across.clear_outputs) - most + 1]
        from_first = job.left - across.start(outputs.start)
        in_row = f"(unsigned){from_first.operand} <= {(len(outputs) - 1) * across.stride}u"
        if not across.is_padded and across.outputs % most == 0:
            in_row = ""  # No strip runs on into the next row.
        tests = [f"count == {most}" * bool(count.terms), down.inside(job.top, down.span), in_row]
        return " && ".join(filter(None, tests))

    def work(self, job: Job, pixels: int) -> Work:
        values = job.taps * job.depth * max(pixels, self.lanes) * self.value
        if job.conv.window.is_pointwise:
            return values + _FINDING
        rows, columns = job.conv.window.size
        finding = rows * (_FINDING + _TEST + columns * (_FINDING + _TEST + _TURN)) + 2 * _TURN
        even = _clear_share(job, pixels) * (pixels > self.lanes)
        runs = rows if job.has_whole_rows else job.taps
        return values + even * runs * (_FINDING + _TURN) + (1 - even) * pixels * finding


@dataclass(frozen=True)
class RowPointers(Staging):
    """For strips that are whole output rows. In C, `rows` points at each kernel row's input row.

    The routine deals with the padding to the left and right. A row of padding is either `filled`
    at the start of scratch, or `masked`: a real row stands in, and its bit is set in `outside`.
    """

    template = "conv/rows"

    padding: Literal["filled", "masked"] = "filled"

    def scratch(self, job: Job) -> int:
        is_filled = job.down.is_padded and self.padding == "filled"
        return 4 * math.ceil(job.x.nbytes / math.prod(job.x.shape[:2]) / 4) * is_filled

    @staticmethod
    def can_mask(job: Job) -> bool:
        """Every window must have a real row, or the stand-in would not be among those it reads."""
        down = job.down
        is_touching = down.dilation == 1 and max(down.before, down.after) < down.size
        return down.is_padded and is_touching and down.size <= 32

    def work(self, job: Job, pixels: int) -> Work:
        row = _FINDING + job.down.is_padded * _TEST + (self.padding == "masked") * _FINDING
        calls = math.ceil(job.down.outputs / job.rows)
        filling = min(calls, 2) * self.scratch(job) / 4 * Work(1.5, branches=0.2)
        return row.unrolled(job.down.size) + filling * (1 / job.down.outputs)
