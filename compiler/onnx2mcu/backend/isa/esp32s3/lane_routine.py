"""The routine whose lanes are output channels. A pointer walks a record for each pixel."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from onnx2mcu.backend.conv.grid import VECTOR, Grid
from onnx2mcu.backend.conv.packer import Packing
from onnx2mcu.backend.isa.esp32s3.lane_numbers import (
    BIAS_BITS,
    COARSE_BITS,
    DIGIT_SHIFTS,
    SCALING_BITS,
    SPLIT_GAIN,
    LaneNumbers,
)
from onnx2mcu.backend.isa.esp32s3.pie import Load, S3Pie, lane_kind

_X, _Y = "q0", "q1"
"""Inputs, and later results."""
_FACTORS = (1 << BIAS_BITS, 1 << 16 | -(1 << COARSE_BITS) & 0xFFFF)
_BIAS_UNIT, _LESS_COARSE_UNIT, _ONE = 0, 2, 3
"""The words of a vector of constants, and their lanes."""
_FEWEST_TURNS = 2
"""Of a loop over a run's vectors."""


class _Stream:
    """The vectors of a record, loaded two ahead, and for nothing where an instruction has room."""

    def __init__(self, code: S3Pie, pointer: str, vectors: int) -> None:
        self.code, self.pointer, self.left = code, pointer, vectors
        self.free, self.loaded = ["q2", "q3"], deque[str]()

    def refill(self) -> Load | None:
        """The load for the caller to make, if one is due."""
        if not (self.left and self.free):
            return None
        self.left -= 1
        self.loaded.append(self.free.pop())
        return Load(self.loaded[-1], self.pointer)

    def top_up(self) -> None:
        while load := self.refill():
            self.code.load_vector(load)

    def take(self) -> str:
        """The next vector. Its register is free from the next instruction on."""
        if not self.loaded:
            self.top_up()
        self.free.append(self.loaded.popleft())
        return self.free[-1]


class LaneRoutine(S3Pie):
    def __init__(self, grid: Grid, numbers: LaneNumbers, records: Packing) -> None:
        super().__init__()
        self.grid, self.numbers, self.records = grid, numbers, records
        self.kind, self.is_depthwise = lane_kind(numbers.dtype), grid.job.conv.is_depthwise
        self.widens = numbers.weights.dtype != numbers.dtype
        roles = "record", "in", "out", "rows", "walker", "columns", "temporary"
        self.record, self.x, self.out, self.rows, self.walker, self.columns, self.t = map(
            self.take, roles
        )
        spare = ["q4", "q5", "q6", "q7"]
        self.floor = spare.pop() if numbers.has_floor else ""
        self.widening = [spare.pop() for _ in range(2 * self.widens)]
        multiplies = numbers.multiplier is not None
        self.factors = spare.pop() if multiplies or numbers.has_short_bias else ""
        self.halves = [spare.pop() for _ in range(2 * multiplies)]
        holds_weights = self.is_depthwise and grid.alignment == VECTOR
        self.held_weights = spare[: max(len(grid.runs) - 2, 0) * holds_weights]
        with self.function(), self.holding_constants():
            self._write()

    def _write(self) -> None:
        grid, numbers, t = self.grid, self.numbers, self.t
        if self.floor:
            self.fill(self.floor, numbers.low, numbers.dtype, t)
        if self.widens:
            self.vector("zero.q", self.widening[1])
        if numbers.is_scaled:
            self.emit("ssai", SCALING_BITS)
        if self.factors:
            for index, word in enumerate(_FACTORS[: 1 + bool(self.halves)]):
                self.constant(t, word)
                self.vector("movi.32.q", self.factors, t, index)
        with self._each_record():
            held, bias_bytes = [*self.halves, *self.held_weights], self.records.offsets[1]
            if held:
                self.emit("addi", self.walker, self.record, bias_bytes)
            for register in held:
                self.load_vector(Load(register, self.walker))
            with self.turns(self.rows, 1, per_count=True):
                with self.times(grid.columns, self.columns):
                    self._pixel(bias_bytes + VECTOR * len(held))
                if grid.columns > 1:
                    self.add(self.x, grid.row_step - grid.columns * grid.step)

    @contextmanager
    def _each_record(self) -> Iterator[None]:
        if (count := self.records.records(self.grid.job.channels)) == 1:
            yield
            return
        saved = {"in": self.x, "out": self.out, "rows": self.rows}
        steps = VECTOR * self.is_depthwise, self.grid.store_bytes, 0
        for name, register in saved.items():
            self.save(register, name)
        with self.outermost(count, self.t):
            yield
            self.add(self.record, self.records.record_bytes)
            for name, register in saved.items():
                self.restore(register, name)
            for (name, register), step in zip(saved.items(), steps, strict=True):
                if step:
                    self.add(register, step)
                    self.save(register, name)

    def _pixel(self, skipped: int) -> None:
        self.emit("addi", self.walker, self.record, skipped)
        self.stream = _Stream(self, self.walker, (self.records.record_bytes - skipped) // VECTOR)
        self.stream.top_up()
        runs = self.grid.runs
        steps = [b - a for a, b in zip(runs, [*runs[1:], self.grid.step], strict=True)]
        if self.is_depthwise:
            self._taps(steps)
        else:
            for index, step in enumerate(steps):
                self._run(step, starts_sums=index == 0)
        if self.numbers.has_short_bias:
            operands = self.stream.take(), self.factors, _BIAS_UNIT
            self.compute("vsmulas.s16.qacc", operands, self.stream.refill())
        if self.halves:
            self._multiply_sums()
        self._store_outputs()

    def _load_bias(self) -> None:
        if self.numbers.has_short_bias:
            self.vector("ldqa.s16.128.ip", self.record, 0)
            return
        for part, step in ("l.l.128", 16), ("h.l.128", 16), ("l.h.32", 4), ("h.h.32", -36):
            self.vector(f"ld.qacc_{part}.ip", self.record, step)

    def _load_input(self, register: str, step: int) -> None:
        load = Load(register, self.x, step)
        if self.grid.alignment == VECTOR:
            self.load_vector(load)
        elif fits_half(self.grid):
            self.load_half(load)
        else:
            self.load_unaligned(load, _Y)

    def _taps(self, steps: list[int]) -> None:
        for register, step in zip((_X, _Y), steps, strict=False):
            self._load_input(register, step)
        self._load_bias()
        for tap in range(len(steps)):
            x, name = (_X, _Y)[tap % 2], f"{self.kind}.qacc"
            if tap < len(self.held_weights):
                self.multiply(name, x, self.held_weights[tap], Load(x, self.x, steps[tap + 2]))
                continue
            self.multiply(name, x, self.stream.take(), self.stream.refill())
            if tap + 2 < len(steps):
                self._load_input(x, steps[tap + 2])

    def _run(self, step: int, starts_sums: bool) -> None:
        """Each value of the run times a vector of weights."""
        lanes = self.numbers.lanes
        whole, rest = divmod(self.grid.run_values - 1, lanes)
        self._load_input(_X, VECTOR if whole else step)
        if starts_sums:
            self._load_bias()
        turns = whole if whole >= _FEWEST_TURNS else 1
        for _ in range(whole // turns):
            left = self.stream.left
            with self.times(turns, self.t):
                self._products(lanes, goes_on=True)
            self.stream.left = left - turns * lanes // (1 + self.widens)
        self._products(rest + 1, goes_on=False)
        if whole:
            self.add(self.x, step - (whole + 1) * VECTOR)

    def _products(self, values: int, goes_on: bool) -> None:
        name, stream = f"vsmulas.{self.kind}.qacc", self.stream
        next_input = Load(_X, self.x) if goes_on and self.grid.alignment == VECTOR else None
        for lane in range(values):
            if self.widens and lane % 2:
                weights = self.widening[0]
            else:
                weights = stream.take()
                if self.widens:
                    self.widen(weights, self.widening[0], zeros=self.widening[1])
            # The input comes first, and the load of weights that it displaces hides its delay.
            then = (next_input if lane == values - 1 else None) or stream.refill()
            self.compute(name, (weights, _X, lane), then)
        if goes_on and not next_input:
            self._load_input(_X, VECTOR)
        stream.top_up()

    def _shift(self, result: str, bits: int, kind: str = "", waits: bool = True) -> None:
        self.read_sums(kind or self.kind, result, bits, self.t, waits)

    def _multiply_sums(self) -> None:
        """Leaves in QACC the sums times their multipliers, less the low bits that cannot matter.

        Read as narrow lanes, QACC gives a coarse half of each sum and stays as it is. Taking that
        off leaves a fine half. Rounding down between the products is the same as doing so once.
        """
        coarse, fine, (low, high), stream = _X, _Y, self.halves, self.stream
        self._shift(coarse, 0, "s8")
        self.vector("vsmulas.s16.qacc", coarse, self.factors, _LESS_COARSE_UNIT)
        self._shift(fine, SPLIT_GAIN)
        unused = stream.take()
        self.vector("mov.s16.qacc", unused)
        self.multiply("s16.qacc", fine, low)
        self._shift(unused, DIGIT_SHIFTS[0])
        self.multiply("s16.qacc", coarse, low)
        self._shift(unused, DIGIT_SHIFTS[1])
        self.compute("vsmulas.s16.qacc", (stream.take(), self.factors, _ONE), stream.refill())
        self.multiply("s16.qacc", fine, high, stream.refill())
        self._shift(fine, DIGIT_SHIFTS[2])
        self.multiply("s16.qacc", coarse, high)

    def _store_outputs(self) -> None:
        numbers, kind, stream = self.numbers, self.kind, self.stream
        done = sum(DIGIT_SHIFTS) if self.halves else 0
        for index, shift in enumerate(numbers.shifts if numbers.is_merged else numbers.shifts[:1]):
            result = _Y if index else _X
            self._shift(result, shift - done, waits=not index)
            done = shift
            if numbers.is_scaled:
                self.vector("vmul.s16", _X, _X, stream.take(), stalls=1)
            if numbers.has_ceilings:
                self.vector(f"vmin.{kind}", result, result, stream.take())
            if other := _Y if index else self.floor:
                self.compute(f"vmax.{kind}", (_X, _X, other), stream.refill())
        if not numbers.is_clamped_by_bounds:
            if not numbers.fits_narrow_lanes:
                self.vector("mov.s16.qacc", _X)
            self._shift(_X, 0, "s8", waits=False)
        if numbers.is_narrowed:
            self.vector("vunzip.8", _X, _Y)
        store = self.store_vector if self.grid.store_bytes == VECTOR else self.store_half
        store(_X, self.out, self.grid.out_step)


def fits_half(grid: Grid) -> bool:
    """One aligned load of half a vector brings all of a run."""
    values = grid.job.channels if grid.job.conv.is_depthwise else grid.run_values
    return values * grid.dtype.itemsize <= VECTOR // 2 == math.gcd(grid.alignment, VECTOR // 2)
