"""The inner loops of pools, copies and MatMul. A pixel of whole half vectors will do."""

from collections.abc import Callable
from typing import NamedTuple

from onnx2mcu.backend.conv.grid import VECTOR
from onnx2mcu.backend.isa.esp32s3.dots import HELD
from onnx2mcu.backend.isa.esp32s3.pie import Load, S3Pie, lane_kind
from onnx2mcu.backend.lanes.unit import Copy, Dots, Maximum, SumLoop, Sums
from onnx2mcu.ir.types import INT8, INT32, INT64, limits

_RESULTS = ("q0", "q1", "q2", "q3")
_CONSTANT = "q7"


class _Access(NamedTuple):
    """Whole vectors where they lie so far apart, and otherwise their low halves."""

    size: int
    load: Callable[[Load], None]
    store: Callable[[str, str, int], None]

    @staticmethod
    def of(code: S3Pie, spacing: int) -> "_Access":
        if spacing % VECTOR:
            return _Access(VECTOR // 2, code.load_half, code.store_half)
        return _Access(VECTOR, code.load_vector, code.store_vector)

    def group(self, total: int, most: int) -> int:
        """The most accesses, up to `most`, into whole groups of which `total` bytes divide."""
        return max(count for count in range(1, most + 1) if total // self.size % count == 0)


def maximum(taps: Maximum) -> S3Pie:
    code, pixel = S3Pie(), taps.channels * taps.dtype.itemsize
    roles = "out", "rows", "start", "height", "width", "count", "groups", "row", "rows_left", "in"
    out, rows, start, height, width, count, groups, row, rows_left, x = map(code.take, roles)
    access = _Access.of(code, pixel)
    results = _RESULTS[: access.group(pixel, 3)]
    loaded, group_bytes = ("q4", "q5", "q6")[: len(results)], len(results) * access.size
    steps = [access.size] * (len(results) - 1) + [taps.tap_step - group_bytes + access.size]
    with code.function(), code.holding_constants():
        code.fill(_CONSTANT, limits(taps.dtype)[0], taps.dtype, x)
        with code.turns(count, 1, per_count=True):
            with code.times(pixel // group_bytes, groups):
                code.move(row, rows)
                code.move(rows_left, height)
                for result in results:
                    code.emit("mv.qr", result, _CONSTANT)
                with code.turns(rows_left, taps.usual[0]):
                    code.load(x, row, 0)
                    code.add(row, 4)
                    code.emit("add", x, x, start)
                    with code.loop(width, taps.usual[1]):
                        for register, step in zip(loaded, steps, strict=True):
                            access.load(Load(register, x, step))
                        for result, register in zip(results, loaded, strict=True):
                            code.vector(f"vmax.{lane_kind(taps.dtype)}", result, result, register)
                for result in results:
                    access.store(result, out, access.size)
                if pixel > group_bytes:
                    code.add(start, group_bytes)
            code.add(start, taps.pixel_step - pixel * (pixel > group_bytes))
    return code


def sums(sums: Sums) -> SumLoop:
    """Each value is widened to 32 bits."""
    code, pixel = S3Pie(), sums.channels * sums.dtype.itemsize
    totals, first, count, groups, x = map(code.take, ("totals", "first", "count", "groups", "in"))
    access = _Access.of(code, pixel)
    results = _RESULTS[: access.size // sums.dtype.itemsize // 4]
    with code.function(), code.holding_constants():
        code.vector("zero.q", _CONSTANT)
        with code.times(pixel // access.size, groups):
            for index, result in enumerate(results):
                code.emit("ld.qr", result, totals, index * VECTOR, loads=(result,))
            code.move(x, first)
            with code.turns(count, 1, per_count=True):
                access.load(Load("q4", x, sums.step))
                if sums.dtype == INT8:
                    code.widen("q4", "q5", _CONSTANT)
                for index, result in enumerate(results):
                    words = ("q4", "q6", "q5", "q6")[index]
                    if index % 2 == 0:
                        code.widen(words, "q6", _CONSTANT, bits=16)
                    code.vector("vadds.s32", result, result, words)
            for result in results:
                code.store_vector(result, totals)
            code.add(first, access.size)
    return SumLoop(code, INT32)


def dots(dots: Dots) -> S3Pie:
    code, vectors = S3Pie(), 2 * dots.depth // VECTOR
    out, row, columns, count, t = map(code.take, ("out", "row", "columns", "count", "temporary"))
    held = HELD[:vectors]
    with code.function(), code.holding_constants():
        code.load_vector(Load("q0", columns))
        for register in held:
            code.load_vector(Load(register, row))
        with code.times(dots.columns, count):
            code.vector("zero.accx")
            for register in held:
                code.multiply("s16.accx", "q0", register, Load("q0", columns))
            if rest := vectors - len(held):
                with code.times(rest, t):
                    code.load_vector(Load("q1", row))
                    code.multiply("s16.accx", "q0", "q1", Load("q0", columns))
                code.add(row, -rest * VECTOR)
            code.emit("rur.accx_0", t, stalls=1)
            code.emit("s32i", t, out, 0)
            if dots.y == INT64:
                code.vector("srs.accx", t, code.in_register(32, t), 0)
                code.emit("s32i", t, out, 4)
            code.add(out, dots.y.itemsize)
    return code


def copy(copy: Copy) -> S3Pie:
    code = S3Pie()
    out, x, count, groups = map(code.take, ("out", "in", "count", "groups"))
    access = _Access.of(code, copy.alignment)
    registers = _RESULTS[: access.group(copy.run, len(_RESULTS))]
    with code.function(), code.holding_constants(), code.turns(count, 1, per_count=True):
        with code.times(copy.run // access.size // len(registers), groups):
            for register in registers:
                access.load(Load(register, x, access.size))
            for register in registers:
                access.store(register, out, access.size)
        code.add(x, copy.in_step - copy.run)
        code.add(out, copy.out_step - copy.run)
    return code
