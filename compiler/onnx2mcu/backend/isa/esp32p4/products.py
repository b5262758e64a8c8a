"""The products of one window, with a block's output channels across the lanes."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

from onnx2mcu.backend.conv.grid import Grid
from onnx2mcu.backend.isa.esp32p4.pie import VECTOR, P4Pie, kind_of
from onnx2mcu.ir.types import INT8, INT32, DType

MOST_IN_LINE = 160
"""Products of a window that are written out. More take a loop."""
_TURN = 128
_INPUTS = ("q0", "q1")
_WEIGHTS = ("q2", "q4", "q5", "q6")
_MASK = "q6"


def is_in_line(grid: Grid) -> bool:
    return len(grid.runs) * grid.run_values <= MOST_IN_LINE


class Products:
    """One input value times a vector of weights, in an instruction that loads a later vector."""

    def __init__(self, code: P4Pie, grid: Grid, stored: DType, x: str, w: str, start: int) -> None:
        """The weights lie from offset `start` of the pointer `w`, in the type `stored`."""
        self.code, self.grid, self.x, self.w, self.start = code, grid, x, w, start
        self.factors = INT8 if grid.lanes == VECTOR else grid.dtype
        self.widens = stored != self.factors
        self.registers = _WEIGHTS if self.widens else _WEIGHTS[:2]
        self.run = grid.run_values + (0 if is_in_line(grid) else -grid.run_values % self.period)
        self.total = len(grid.runs) * self.run
        self.taken = (*self.registers, _MASK) if self.by_bytes else self.registers
        self.goes_round = False
        """The last products load the first weights again, for the next pixel."""
        self._done = self._byte = 0
        self._size = grid.dtype.itemsize
        self._lows = code.take("low bytes") if grid.pending else ""
        self._ends = [] if is_in_line(grid) else [code.scalar("an end") for _ in range(3)]

    @property
    def period(self) -> int:
        """The products after which the weights' registers repeat."""
        return len(self.registers)

    @property
    def can_go_round(self) -> bool:
        return is_in_line(self.grid) and not self.widens and not self.by_bytes

    @property
    def by_bytes(self) -> bool:
        """int16 inputs are multiplied as int8: their high bytes, and then their low ones."""
        return self.factors != self.grid.dtype

    def load_first_weights(self) -> None:
        if self.widens:
            self.code.load_widened(*_WEIGHTS[:2], self.w, self.start)
        else:
            for number, q in enumerate(self.registers):
                self.code.load(q, self.w, self.start + VECTOR * number)

    def load_first_input(self) -> None:
        if is_in_line(self.grid):
            self.code.load(_INPUTS[0], self.x, 0)

    def stage_low_bytes(self) -> None:
        """Once for all blocks, where the Grid has room for them. Each load then brings sixteen."""
        code = self.code
        code.splat(_MASK, -128, INT8)
        with code.turns(
            self.grid.pending // VECTOR, {self._lows: VECTOR, self.x: 2 * VECTOR}, code.temporary
        ):
            code.load("q0", self.x, 0)
            code.load("q1", self.x, VECTOR)
            code.op("vunzip.8", "q0", "q1")
            code.op("xorq", "q0", "q0", _MASK)
            code.store("q0", self._lows, 0)
        code.seek(self.x, 0)
        code.seek(self._lows, 0)

    def write_by_bytes(self, bias: str) -> None:
        """A low byte is made signed by taking 128 from it, which the bias makes up for."""
        code, self._byte = self.code, 1
        self.load_first_input()
        self.load_first_weights()
        code.op("zero.qacc")
        self.write()
        code.store_sums(code.spill, 0)
        code.splat(_MASK, -256, INT32)
        for offset in range(0, 4 * VECTOR, VECTOR):
            # From a byte earlier, each sum is 256 times itself.
            code.load("q0", code.spill, offset - 1)
            code.load("q1", bias, offset)
            code.op("andq", "q0", "q0", _MASK)
            code.op("vadd.s32", "q0", "q0", "q1")
            code.store("q0", code.spill, offset)
        whole = self.x, self._size
        self.x, self._size = (self._lows, 1) if self._lows else whole
        self.load_first_input()
        self.load_first_weights()
        code.load_sums(code.spill, 0)
        code.seek(code.spill, 0)
        if not self._lows:
            code.splat(_MASK, -128, INT8)
        self._byte = 0
        self.write()
        if self._lows:
            code.seek(self._lows, 0)
        self.x, self._size = whole

    def write(self) -> None:
        runs, (rows, columns) = self.grid.runs, self.grid.job.conv.window.size
        self._done = 0
        if len(runs) == rows * columns and min(rows, columns) > 1:
            self._nest([(rows, runs[columns]), (columns, runs[1])])
        else:
            self._nest([(len(runs), runs[1])] if len(runs) > 1 else [])
        if self.goes_round and self.total % 2:
            self._product(_INPUTS[0], 0)  # By the zeros that make the weights an even number.

    def _nest(self, levels: Sequence[tuple[int, int]]) -> None:
        """Each level is a count of runs, and the bytes between them."""
        size = self._size
        if math.prod(count for count, _ in levels) * self.run <= MOST_IN_LINE:
            starts = [0]
            for count, step in levels:
                starts = [start + number * step for start in starts for number in range(count)]
            self._line(starts, self.run)
        elif levels:
            count, step = levels[0]
            each = math.prod(count for count, _ in levels[1:]) * self.run
            with self._loop(count, each, step, self._ends[len(levels)]):
                self._nest(levels[1:])
            self._done += (count - 1) * each
        else:
            count, rest = divmod(self.run, _TURN)
            with self._loop(count, _TURN, _TURN * size, self._ends[0]):
                self._line([0], _TURN)
            self._done += (count - 1) * _TURN
            self._line([count * _TURN * size], rest)

    def _loop(self, count: int, products: int, step: int, end: str) -> AbstractContextManager[None]:
        self.code.seek(self.x, 0)
        if not self.widens:
            self.code.seek(self.w, self.start + VECTOR * (self._done + len(self.registers)))
        weights = products * (VECTOR // 2 if self.widens else VECTOR)
        return self.code.turns(count, {self.w: weights, self.x: step}, end)

    def _line(self, starts: Sequence[int], values: int) -> None:
        size = self._size
        lanes, spacing = VECTOR // size, size // self.factors.itemsize
        vectors = [
            (start + first * size, min(lanes, values - first))
            for start in starts
            for first in range(0, values, lanes)
        ]
        if vectors and not is_in_line(self.grid):
            self.code.load(_INPUTS[0], self.x, vectors[0][0])
        for number, (_, count) in enumerate(vectors):
            if number + 1 < len(vectors):
                self.code.load(_INPUTS[1 - number % 2], self.x, vectors[number + 1][0])
            values_at = _INPUTS[number % 2]
            if spacing > 1 and not self._byte:
                self.code.op("xorq", values_at, values_at, _MASK)
            for lane in range(count):
                self._product(values_at, spacing * lane + self._byte)

    def _product(self, values: str, lane: int) -> None:
        code, done, ahead = self.code, self._done, self._done + 2
        q, is_needed = self.registers[done % self.period], ahead < self.total
        is_needed = is_needed or not is_in_line(self.grid)
        if self.goes_round:
            ahead, is_needed = ahead % (self.total + self.total % 2), True
        if self.widens and done % 2 == 0 and is_needed:
            low, high = self.registers[ahead % 4 :][:2]
            code.load_widened(low, high, self.w, self.start + ahead * VECTOR // 2)
        if not self.widens and is_needed:
            code.seek(self.w, self.start + VECTOR * ahead)
        code.op(f"vsmulas.{kind_of(self.factors)}.qacc", q, values, lane)
        if not self.widens and is_needed:
            code.load(q, self.w, self.start + VECTOR * ahead)
        self._done += 1


class Taps:
    """A depthwise window: each tap's channels times their weights, lane by lane."""

    can_go_round = True
    registers = taken = _WEIGHTS[:1]

    def __init__(self, code: P4Pie, grid: Grid, x: str, w: str, start: int) -> None:
        self.code, self.grid, self.x, self.w, self.start = code, grid, x, w, start
        self.goes_round = False

    def load_first_weights(self) -> None:
        self.code.load(self.registers[0], self.w, self.start)

    def load_first_input(self) -> None:
        self.code.load(_INPUTS[0], self.x, 0)

    def write(self) -> None:
        code, taps, q = self.code, self.grid.taps, self.registers[0]
        for number in range(len(taps)):
            following = (number + 1) % len(taps)
            if following:
                code.load(_INPUTS[following % 2], self.x, taps[following])
            code.op(f"vmulas.{kind_of(self.grid.dtype)}.qacc", q, _INPUTS[number % 2])
            if following or self.goes_round:
                code.load(q, self.w, self.start + VECTOR * following)
