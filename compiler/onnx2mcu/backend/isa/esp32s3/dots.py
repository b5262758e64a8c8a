"""Dot products in ACCX, whose 40 bits hold nearly any sum. Each output is finished on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx2mcu.backend.conv.epilogue import HIGH, Epilogue, Method, plan_epilogue
from onnx2mcu.backend.conv.grid import VECTOR, Grid
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.isa.esp32s3.pie import Load, S3Pie, lane_kind
from onnx2mcu.backend.isa.xtensa import Clamp
from onnx2mcu.ir.types import INT32, UINT8, Array

HELD = ("q2", "q3", "q4", "q5", "q6", "q7")
"""One factor stays in these, while the other streams through the remaining two."""
_STREAMED = ("q0", "q1")
SUM_BYTES = 8
_BIAS_BYTES = 5
_METHODS = (Method("shift", 40, range(40)), HIGH, Method("high", 40, HIGH.shifts))
_FEWEST_TURNS = 3
_SHORT = 12
"""Of dot products of so many vectors, two fit in a LOOP."""


@dataclass(frozen=True)
class Heads:
    """What each output channel has besides its weights."""

    epilogue: Epilogue

    @staticmethod
    def of(job: Job) -> "Heads | None":
        epilogue = plan_epilogue(job.conv, job.x.dtype, _METHODS)
        return Heads(epilogue) if epilogue else None

    @property
    def multiplies(self) -> bool:
        return self.epilogue.form == "high"

    @property
    def addend(self) -> Array:
        return 2 * self.epilogue.zero_point + 1 << self.epilogue.shift >> 1

    @property
    def are_alike(self) -> bool:
        """All channels have one scale, which is then part of the code."""
        epilogue = self.epilogue
        return all(x.min() == x.max() for x in (epilogue.shift, epilogue.multiplier))

    @property
    def records(self) -> Packing:
        epilogue = self.epilogue
        fields = [
            Field("bias", epilogue.bias.astype("<i8")[:, None].view(UINT8)[:, :_BIAS_BYTES]),
            Field("shift", epilogue.shift.astype(UINT8), multiple=SUM_BYTES - _BIAS_BYTES),
        ]
        if self.multiplies and not self.are_alike:
            fields.append(Field("multiplier", epilogue.multiplier.astype(INT32)))
            fields.append(Field("addend", self.addend.astype(INT32)))
        return Packing(tuple(fields), UINT8)


def _ahead(offsets: Sequence[int], step: int, pointer: str) -> tuple[list[Load], list[Load]]:
    """Streams the vectors at `offsets`, again and again `step` further on, two ahead of their use.

    Gives the loads to begin with, and the load that goes with each use.
    """
    count = len(offsets)
    later = [offsets[i + 2] if i + 2 < count else step + offsets[i % 2] for i in range(count)]

    def loads(places: Sequence[int], end: int) -> list[Load]:
        pairs = enumerate(zip(places, [*places[1:], end], strict=True))
        return [Load(_STREAMED[i % 2], pointer, b - a) for i, (a, b) in pairs]

    return loads(offsets[:2], later[0]), loads(later, step + later[0])


def vectors_of(grid: Grid) -> list[int]:
    """The offsets of those that hold a window."""
    length = grid.run_values * grid.dtype.itemsize
    return [run + offset for run in grid.runs for offset in range(0, length, VECTOR)]


class _Summing(S3Pie):
    def __init__(self, grid: Grid, heads: Heads) -> None:
        super().__init__()
        self.grid, self.heads, self.name = grid, heads, f"{lane_kind(grid.dtype)}.accx"
        self.head_bytes, self.size = heads.records.record_bytes, grid.job.y.dtype.itemsize
        roles = "weights", "head", "in", "out", "count", "pending", "temporary"
        self.weights, self.head, self.x, self.out, self.count, self.pending, self.t = map(
            self.take, roles
        )
        scale = ("multiplier", "addend") if heads.multiplies else ("shift",)
        self.scale = [self.take(role) for role in scale]
        self.is_long = heads.multiplies and heads.epilogue.is_long
        self.top = self.take("top") if self.is_long else ""
        self.clamp = Clamp(self, heads.epilogue.low, heads.epilogue.high)

    def _prepare(self) -> None:
        heads, epilogue = self.heads, self.heads.epilogue
        self.clamp.prepare()
        if heads.are_alike:
            values = (epilogue.multiplier, heads.addend) if heads.multiplies else (epilogue.shift,)
            for register, value in zip(self.scale, values, strict=True):
                self.constant(register, int(value[0]))
            if heads.multiplies:
                self.emit("ssai", int(epilogue.shift[0]))

    def _load_scale(self) -> None:
        if self.heads.are_alike:
            return
        shift = self.t if self.heads.multiplies else self.scale[0]
        self.emit("l8ui", shift, self.head, _BIAS_BYTES, loads=(shift,))
        if self.heads.multiplies:
            for index, register in enumerate(self.scale):
                self.load(register, self.head, SUM_BYTES + 4 * index)
            self.emit("ssr", shift)

    def _store_output(self, step: int, offset: int = 0) -> None:
        t = self.t
        if self.heads.multiplies:
            multiplier, addend = self.scale
            self.emit("rur.accx_0", t, stalls=1)
            self.emit("muluh" if self.is_long else "mulsh", t, t, multiplier)
            if self.is_long:
                self.vector("srs.accx", self.top, self.in_register(32, self.top), 0)
                self.emit("mull", self.top, self.top, multiplier)
                self.emit("add", t, t, self.top)
            self.emit("add", t, t, addend)
            self.emit("sra", t, t)
        else:
            self.vector("srs.accx", t, self.scale[0], 0, stalls=1)
        self.clamp.apply(t)
        self.emit(f"s{8 * self.size}i", t, self.out, offset)
        self._advance(self.out, step)

    def _advance(self, pointer: str, step: int) -> None:
        if step >= 128 and (held := self.held(step)):
            self.emit("add", pointer, pointer, held)
        else:
            self.add(pointer, step)


class HeldWeights(_Summing):
    """A piece of a channel's weights stays in registers while the pixels go by."""

    def __init__(self, grid: Grid, heads: Heads) -> None:
        super().__init__(grid, heads)
        self.columns = self.take("columns") if grid.columns > 1 else ""
        vectors = vectors_of(grid)
        each = math.ceil(len(vectors) / math.ceil(len(vectors) / len(HELD)))
        with self.function():
            self._prepare()
            self.save(self.x, "in")
            self.save(self.out, "out")
            self.save(self.count, "count")
            if grid.pending:
                self.save(self.pending, "pending")
            if self.columns:
                self.constant(self.columns, grid.columns)
            with self.outermost(grid.job.channels, self.t):
                self._load_scale()
                for start in range(0, len(vectors), each):
                    self._piece(
                        vectors[start : start + each], not start, start + each >= len(vectors)
                    )
                self.add(self.head, self.head_bytes)
                self.restore(self.out, "out")
                self.add(self.out, self.size)
                self.save(self.out, "out")

    def _piece(self, offsets: Sequence[int], is_first: bool, is_last: bool) -> None:
        grid = self.grid
        self.restore(self.x, "in")
        self.restore(self.count, "count")
        if grid.pending:
            self.restore(self.pending, "pending")
        for register in HELD[: len(offsets)]:
            self.load_vector(Load(register, self.weights))
        self.add(self.x, offsets[0])
        with self.holding_constants():
            if not self.columns:
                self._row(offsets, is_first, is_last)
                return
            with self.turns(self.count, 1, per_count=True):
                gone = self._row(offsets, is_first, is_last) + grid.columns * grid.step
                self._advance(self.x, grid.row_step - gone)

    def _row(self, offsets: Sequence[int], is_first: bool, is_last: bool) -> int:
        """Gives how far the pointer runs ahead of the windows."""
        grid = self.grid
        first_loads, loads = _ahead(offsets, grid.step, self.x)
        for load in first_loads:
            self.load_vector(load)
        with self.turns(self.columns or self.count, grid.columns, per_count=not self.columns):
            source = self.head if is_first else self.pending
            self.vector("ld.accx.ip", source, SUM_BYTES * (is_last and not is_first))
            for load, weights in zip(loads, HELD, strict=False):
                self.multiply(self.name, load.register, weights, load)
            if is_last:
                self._store_output(grid.out_step)
            else:
                self.vector("st.accx.ip", self.pending, SUM_BYTES, stalls=1)
        return sum(load.step for load in first_loads)


class Dense(_Summing):
    """For one pixel. As much of it as fits stays in registers while the weights go by."""

    def __init__(self, grid: Grid, heads: Heads) -> None:
        super().__init__(grid, heads)
        self.vectors = count = len(vectors_of(grid))
        self.held_inputs = HELD[:count] if count <= len(HELD) else HELD[:-1]
        first_loads, self.loads = _ahead(
            range(0, count * VECTOR, VECTOR), count * VECTOR, self.weights
        )
        with self.function(), self.holding_constants():
            self._prepare()
            for register in HELD[:count]:
                self.load_vector(Load(register, self.x))
            for load in first_loads:
                self.load_vector(load)
            abreast = math.gcd(grid.job.channels, 2 if count <= _SHORT else 1)
            with self.times(grid.job.channels // abreast, self.count):
                for index in range(abreast):
                    self._sum()
                    self._store_output(
                        (index == abreast - 1) * abreast * self.size, index * self.size
                    )

    def _sum(self) -> None:
        self._load_scale()
        self.vector("ld.accx.ip", self.head, self.head_bytes)
        for load, x in zip(self.loads, self.held_inputs, strict=False):
            self.multiply(self.name, load.register, x, load)
        done = len(self.held_inputs)
        if (turns := (self.vectors - 3 - done) // 2) >= _FEWEST_TURNS:
            with self.times(turns, self.t):
                self._unheld(done)
                self._unheld(done + 1)
            done += 2 * turns
        for index in range(done, self.vectors):
            self._unheld(index)

    def _unheld(self, index: int) -> None:
        """The last register takes the remaining inputs in turn, and then starts over."""
        rewinds = index == self.vectors - 2
        step = VECTOR * (len(self.held_inputs) + 1 - self.vectors if rewinds else 1)
        load = self.loads[index]
        self.multiply(self.name, load.register, HELD[-1], Load(HELD[-1], self.x, step))
        self.load_vector(load)
