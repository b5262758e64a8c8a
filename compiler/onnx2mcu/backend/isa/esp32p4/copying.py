"""Copies: the rows of a band, and the runs of a Concat or a Slice."""

from collections.abc import Sequence

from onnx2mcu.backend.conv.grid import Grid
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.isa.esp32p4.pie import VECTOR, P4Pie, filled_word
from onnx2mcu.backend.lanes.unit import Copy

_MOST_IN_LINE, _TURN = 24, 8
"""Vectors."""
_PADDING = "q7"


class _Copier(P4Pie):
    def __init__(self, widens: bool = False) -> None:
        super().__init__()
        self.to, self.source = self.take("to"), self.take("from")
        self.end, self.widens = self.scalar("a run's end"), widens

    def copy(self, start: int, size: int, unit: int) -> None:
        """So many bytes to offset `start`, and no more. A last part steps back to be whole."""
        if size < VECTOR:
            self._load("q0", 0)
            self.store("q0", self.to, start, size, unit)
            return
        turns = size // (_TURN * VECTOR) * (size > _MOST_IN_LINE * VECTOR)
        if turns:
            self.seek(self.to, start)
            steps = {self.to: _TURN * VECTOR, self.source: _TURN * VECTOR >> self.widens}
            with self.turns(turns, steps, self.end):
                self._move(start, range(0, _TURN * VECTOR, VECTOR))
        rest = range(turns * _TURN * VECTOR, size, VECTOR)
        self._move(start, [min(offset, size - VECTOR) for offset in rest])

    def fill(self, start: int, stop: int) -> None:
        turns = (stop - start) // (_TURN * VECTOR) * (stop - start > _TURN * VECTOR)
        if turns:
            self.seek(self.to, start)
            with self.turns(turns, {self.to: _TURN * VECTOR}, self.end):
                self.fill(start, start + _TURN * VECTOR)
        for offset in range(start + turns * _TURN * VECTOR, stop, VECTOR):
            self.store(_PADDING, self.to, offset)

    def _move(self, start: int, offsets: Sequence[int]) -> None:
        """Two at a time, so that no store waits for its load."""
        for first in range(0, len(offsets), 2):
            pair = list(zip(("q0", "q1"), offsets[first : first + 2], strict=False))
            for q, offset in pair:
                self._load(q, offset)
            for q, offset in pair:
                self.store(q, self.to, start + offset)

    def _load(self, q: str, offset: int) -> None:
        if self.widens:
            self.load_widened(q, "q2", self.source, offset // 2)
        else:
            self.load(q, self.source, offset)


def band_row(grid: Grid) -> P4Pie:
    job, pieces = grid.job, grid.pieces
    code = _Copier(widens=grid.dtype != job.x.dtype)
    size = pieces.values * grid.dtype.itemsize
    if pieces.number > 1 or not job.across.after or grid.pitch > job.depth:
        size = round_up(size, VECTOR)  # No padding follows that this could spoil.
    if job.conv.window.is_padded:
        code.set(code.temporary, filled_word(job.conv.pad_value, grid.dtype))
        code.emit("sw", code.temporary, f"0({code.to})")
        code.emit("esp.vldbc.32.ip", _PADDING, code.to, 0, loads=[_PADDING])
    outside, done = code.label(), code.label()
    if job.down.is_padded:
        code.emit("beqz", code.source, f"{outside}f")
    code.fill(0, grid.lead)
    if job.across.after:
        code.fill(grid.copied_end // VECTOR * VECTOR, grid.row_bytes)
    code.seek(code.to, grid.lead)
    steps = {code.to: pieces.band_step, code.source: pieces.source_step}
    with code.turns(pieces.number, steps, code.scalar("the row's end")):
        code.copy(grid.lead, size, 4)
    if job.down.is_padded:
        code.emit("j", f"{done}f", taken=1)
        code.place(outside)
        with code.repeated(0):
            code.point(code.to, code.to)
            code.fill(0, grid.row_bytes)
        code.place(done)
    is_aligned = pieces.source_alignment == VECTOR and size % VECTOR == 0 and not code.widens
    code.finish(sets_mode=not is_aligned)
    return code


def copy(runs: Copy) -> P4Pie | None:
    if runs.run < VECTOR:
        return None  # Its load would reach past the input.
    code = _Copier()
    end = code.take("count")
    code.scale(end, end, runs.out_step)
    code.emit("add", end, end, code.to)
    with code.until(code.to, end, {code.to: runs.out_step, code.source: runs.in_step}):
        code.copy(0, runs.run, 1)
    code.finish()
    return code
