"""Loops that fold many values into one: maxima, sums and dot products."""

from onnx2mcu.backend.isa.esp32p4.pie import VECTOR, P4Pie, kind_of
from onnx2mcu.backend.lanes.unit import Dots, Maximum, SumLoop, Sums
from onnx2mcu.ir.types import INT8, INT32, INT64, limits

_DOTS_TURN = 8
"""Vectors."""


def maximum(taps: Maximum) -> P4Pie:
    code, size = P4Pie(), taps.channels * taps.dtype.itemsize
    roles = "out", "rows", "start", "height", "width", "count", "tap"
    out, rows, start, rows_end, span, end, tap = map(code.take, roles)
    row, taps_end, chunks_end = map(code.scalar, ("row", "a row's end", "a pixel's end"))

    def chunk(offset: int, count: int) -> None:
        code.seek(start, offset)
        code.op("orq", "q0", "q7", "q7")
        code.point(row, rows)
        with code.until(row, rows_end, {row: 4}, taps.usual[0]):
            code.emit("lw", tap, f"0({row})", loads=[tap])
            code.emit("add", tap, tap, start)
            code.emit("add", taps_end, tap, span)
            with code.until(tap, taps_end, {tap: taps.tap_step}, taps.usual[1]):
                code.load("q1", tap, 0)
                code.op(f"vmax.{kind_of(taps.dtype)}", "q0", "q0", "q1")
        code.store("q0", out, offset, count, min(size & -size, 4))

    code.splat("q7", limits(taps.dtype)[0], taps.dtype)
    for register, factor, base in (rows_end, 4, rows), (span, taps.tap_step, ""), (end, size, out):
        code.scale(register, register, factor)
        if base:
            code.emit("add", register, register, base)
    whole, rest = divmod(size, VECTOR)
    with code.until(out, end, {out: size, start: taps.pixel_step}):
        if whole:
            with code.turns(whole, {out: VECTOR, start: VECTOR}, chunks_end):
                chunk(0, VECTOR)
        if rest:
            chunk(whole * VECTOR, rest)
    code.finish()
    return code


def sums(pixels: Sums) -> SumLoop:
    """Products with a vector of ones."""
    code = P4Pie()
    totals, source, span, pixel = map(code.take, ("totals", "in", "count", "pixel"))
    end, chunks_end = code.scalar("the last pixel"), code.scalar("the last totals")
    code.splat("q7", 1, pixels.dtype)
    code.scale(span, span, pixels.step)
    chunks = -(-pixels.channels * pixels.dtype.itemsize // VECTOR)
    with code.turns(chunks, {totals: 4 * VECTOR, source: VECTOR}, chunks_end):
        code.load_sums(totals, 0)
        code.seek(totals, 0)
        code.point(pixel, source)
        code.emit("add", end, source, span)
        with code.until(pixel, end, {pixel: pixels.step}):
            code.load("q0", pixel, 0)
            code.op(f"vmulas.{kind_of(pixels.dtype)}.qacc", "q0", "q7")
        code.store_sums(totals, 0)
    code.finish()
    return SumLoop(code, INT32 if pixels.dtype == INT8 else INT64)


def dots(shape: Dots) -> P4Pie:
    code = P4Pie()
    out, row, column = map(code.take, ("out", "row", "columns"))
    end, turns_end = code.scalar("the last column"), code.scalar("a column's end")
    turns, rest = divmod(shape.depth // 8, _DOTS_TURN)

    def products(first: int, count: int) -> None:
        for offset in range(VECTOR * first, VECTOR * (first + count), VECTOR):
            code.load("q0", row, offset)
            code.load("q1", column, offset)
            code.op("vmulas.s16.xacc", "q0", "q1")

    with code.turns(shape.columns, {column: 2 * shape.depth, row: 0, out: shape.y.itemsize}, end):
        code.op("zero.xacc")
        if turns:
            with code.turns(turns, dict.fromkeys((column, row), VECTOR * _DOTS_TURN), turns_end):
                products(0, _DOTS_TURN)
        products(turns * _DOTS_TURN, rest)
        if shape.y == INT64:
            code.op("st.s.xacc.ip", out, 0)
        else:
            code.op("srs.s.xacc", code.temporary, code.constant(0))
            code.emit("sw", code.temporary, f"0({out})")
    code.finish(sets_mode=False)
    return code
