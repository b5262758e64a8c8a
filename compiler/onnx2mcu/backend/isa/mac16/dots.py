"""The routines that multiply a strip's windows of int16 values by a row of weights."""

from functools import lru_cache
from typing import Literal

from onnx2mcu.backend.isa.mac16.accumulator import Mac16, Readout
from onnx2mcu.backend.isa.xtensa import STACK

Widening = Literal["none", "scaled", "exact"]
"""How weights become int16: they are so already, or go to the high half, or keep their value."""
QUAD = 4
"""The products of one turn of a loop."""
_STRIP, _EXTENT, _LAST, _MASK = 0, 4, 8, 12
"""Places on the stack."""


def _widen_words(code: Mac16, widening: Widening, words: int) -> None:
    """Bytes 1, 3, 0 and 2 of each, from the record to `w`. A word is loaded a turn ahead."""
    x, _, mask, _, w, out, t = code.own
    for i in range(-1, words):
        word, following = (out, x) if i % 2 else (x, out)
        if i + 1 < words:
            code.load(following, code.record, code.readout.head + 4 * i + 4)
        if i >= 0 and widening == "scaled":
            code.emit("and", t, word, mask)
            code.emit("s32i", t, w, 8 * i + 4)
            code.emit("slli", t, word, 8)
            code.emit("and", t, t, mask)
            code.emit("s32i", t, w, 8 * i + 8)
        elif i >= 0:
            for place, byte in enumerate((1, 3, 0, 2)):
                if byte < 3:
                    code.emit("slli", t, word, 24 - 8 * byte)
                code.emit("srai", t, t if byte < 3 else word, 24)
                code.emit("s16i", t, w, 8 * i + 4 + 2 * place)


def _ready_weights(code: Mac16, widening: Widening, length: int) -> None:
    """Leaves `row` a word before the weights, `w` a word before their last, and `record` past."""
    _, _, mask, row, w, _, t = code.own
    head, unrolled = code.readout.head, 8 if widening == "scaled" else 4
    if widening == "none":
        code.emit("addi", row, code.record, head - 4)
        code.add(code.record, head + 2 * length)
        code.emit("addi", w, code.record, -8)
        return
    if widening == "scaled":
        code.load(mask, STACK, _MASK)
    turns, rest = divmod(length // QUAD, unrolled)
    if turns < 2:
        rest = length // QUAD
        code.move(w, row)
    else:
        code.constant(t, turns)
        code.align()
        code.move(w, row)
        with code.loop(t, turns):
            _widen_words(code, widening, unrolled)
            code.add(code.record, 4 * unrolled)
            code.add(w, 8 * unrolled)
    _widen_words(code, widening, rest)
    code.add(code.record, head + 4 * rest)
    code.add(w, 8 * rest - 4)


@lru_cache(maxsize=512)
def dots(
    readout: Readout, widening: Widening, length: int, pitch: int, channels: int, out_pitch: int
) -> Mac16:
    """Channel by channel, for every pixel. Each dot product ends by loading for the next one."""
    code = Mac16(readout, "x", "end", "count", "row", "w", "out", "t")
    (x, end, count, row, w, out, t), size = code.own, readout.dtype.itemsize
    with code.function():
        code.emit("s32i", x, STACK, _STRIP)
        code.constant(t, out_pitch * size)
        code.emit("mull", t, t, count)
        code.emit("s32i", t, STACK, _EXTENT)
        code.emit("add", end, end, t)
        code.constant(t, channels * size)
        code.emit("add", t, t, end)
        code.emit("s32i", t, STACK, _LAST)
        code.clamp.prepare()
        if widening != "none":
            code.add(row, -4)
        if widening == "scaled":
            code.in_both_halves(t, 0xFF00, w)
            code.emit("s32i", t, STACK, _MASK)
        code.comment("Each channel.")
        code.place(each_channel := code.label())
        with code.repeated(channels):
            code.load_head(t)
            _ready_weights(code, widening, length)
            code.load(x, STACK, _STRIP)
            code.load(t, STACK, _EXTENT)
            code.load_next("m2", w)
            code.add(x, -4)
            code.emit("sub", out, end, t)
            code.load_next("m0", x)
            code.load_next("m1", x)
            code.constant(count, length // QUAD)
            code.start_sum()
            code.comment("Each pixel.")
            each_pixel = code.align()
            with code.repeated(per_count=True):
                code.move(w, row)
                with code.loop(count, length // QUAD):
                    code.multiply("ll", "m0", "m2", ("m3", w))
                    code.multiply("hh", "m0", "m2", ("m0", x))
                    code.multiply("ll", "m1", "m3", ("m2", w))
                    code.multiply("hh", "m1", "m3", ("m1", x))
                if pitch != length:
                    code.add(x, 2 * (pitch - length) - 8)
                    code.load_next("m0", x)
                    code.load_next("m1", x)
                code.store_output(out, 0, t, w)
                code.add(out, out_pitch * size)
                code.emit("bne", out, end, f"{each_pixel}b", taken=1)
            code.load(t, STACK, _LAST)
            code.add(end, size)
            code.emit("sub", t, t, end)
            code.emit("bnez", t, f"{each_channel}b")  # Taken instead of the last pixel's branch.
    return code


def _prepare_to_cancel(code: Mac16, taps: int, length: int, offset: int) -> None:
    """Rewrites the window as dense.c.j2 says, and leaves -32768 times its low values' sum."""
    strip, _, left, mask, x, t, u, excess = code.own
    code.constant(t, 0)
    if taps < length:  # Even under a weight of zero, only values in range cancel.
        code.move(x, strip)
        code.add(x, 2 * taps)
        for place in range(length - taps):
            code.emit("s16i", t, x, 4 + 2 * place)
    code.emit("wsr", t, "acclo")
    code.in_both_halves(excess, 0x8000, t)
    code.in_both_halves(left, 0x80FF if offset else 0x7F, t)
    code.constant(t, length // QUAD)
    code.align()
    code.move(x, strip)
    with code.loop(t, length // QUAD):
        code.load(u, x, 8)
        code.load(t, x, 4)
        code.add(x, 8)
        code.multiply("ll", u, excess)
        code.multiply("hh", u, excess)
        if not offset:
            code.emit("and", u, u, mask)
            code.emit("and", t, t, mask)
        code.emit("slli", u, u, 8)
        code.emit("or", u, u, t)
        code.emit("xor", u, u, left)
        code.emit("s32i", u, x, 0)
    code.emit("rsr", excess, "acclo")


@lru_cache(maxsize=512)
def dense(readout: Readout, cancels: bool, taps: int, offset: int, channels: int) -> Mac16:
    """For one pixel, with int8 weights that are taken apart in registers."""
    code = Mac16(readout, "strip", "out", "left", "mask", "x", "t", "u", *["excess"] * cancels)
    (strip, out, left, mask, x, t, u), record = code.own[:7], code.record
    length = taps + -taps % QUAD
    with code.function():
        code.in_both_halves(mask, 0xFF if cancels else 0xFF00, t)
        code.add(strip, -4)
        if cancels:
            _prepare_to_cancel(code, taps, length, offset)
        code.constant(left, channels)
        code.clamp.prepare()
        code.comment("Each channel. Its last load leaves `record` at the next one.")
        with code.count_down(left, channels):
            code.load_head(t)
            if cancels:
                code.emit("add", code.bias, code.bias, code.own[-1])
            code.start_sum()
            code.add(record, readout.head - 4)
            code.load_next("m2", record)
            code.constant(t, length // QUAD)
            code.align()
            code.move(x, strip)
            code.load_next("m0", x)
            with code.loop(t, length // QUAD):
                code.emit("rsr", t, "m2")
                if not cancels:
                    code.emit("and", u, t, mask)
                code.multiply("ll", "m0", "m2" if cancels else u, ("m1", x))
                code.multiply("hh", "m0", "m2" if cancels else u, ("m2", record))
                if not cancels:
                    code.emit("slli", t, t, 8)
                code.emit("and", t, t, mask)
                code.multiply("ll", "m1", t, ("m0", x))
                code.multiply("hh", "m1", t)
            code.store_output(out, 0, t, u, restarts=False)
            code.add(out, readout.dtype.itemsize)
    return code
