"""The inner loop of a convolution: a tile of pixels by channels, whose sums stay in registers."""

from dataclasses import dataclass
from typing import Literal

from onnx2mcu.backend.isa.smlad.rescaling import ThumbRescaling
from onnx2mcu.backend.isa.smlad.thumb import Thumb
from onnx2mcu.ir.types import INT8, DType

Pairing = Literal["folded", "bytes", "halves"]
"""How a record holds the pairs of weights: two int8 in each int16, which saves half of the
unpacking; the int8 of two channels in a word; or as int16."""

_UNROLLED_STEPS = 16
"""About 550 bytes of code, which fit the smallest flash caches."""


@dataclass(frozen=True)
class DualTile:
    """Each step multiplies two taps of every pixel by two weights of every channel."""

    pixels: int
    channels: int
    pairing: Pairing
    rescaling: ThumbRescaling
    dtype: DType
    """Of the input."""

    @property
    def widens_input(self) -> bool:
        """A lone pixel is widened in registers, which costs about the same and needs no scratch."""
        return self.dtype == INT8 and self.pixels == 1

    @property
    def spare_registers(self) -> int:
        sums = self.pixels * self.channels * self.rescaling.sum_words
        return len(Thumb.registers) - 2 - sums - self.pixels - self.widens_input - self.channels

    @property
    def is_possible(self) -> bool:
        return self.spare_registers >= 0 and (self.pairing != "bytes" or self.channels % 2 == 0)


def _unrolled(steps: int) -> tuple[int, int, int]:
    """The steps in a line, of which the first takes in the bias; then a loop's body and turns."""
    if steps <= _UNROLLED_STEPS + 2:
        return steps, 0, 0
    bodies = range(_UNROLLED_STEPS, _UNROLLED_STEPS // 2, -2)
    body = min(bodies, key=lambda size: (steps - 1) % size)
    return (steps - 1) % body + 1, body, (steps - 1) // body


class TileCode(Thumb):
    """(strip, records, out, pixels): `count` channels, with pixels `stride` apart in `out`.

    The frame on the stack is out, an offset for each further pixel, the end of out, the zero point
    if there is one, the strip, and the strip's end if no register is left to count the turns.
    """

    def __init__(self, tile: DualTile, steps: int, count: int, stride: int, stored: DType) -> None:
        super().__init__()
        self.tile, self.steps, self.stored = tile, steps, stored
        self.x = [self.take(f"x{p}") for p in range(tile.pixels + tile.widens_input)]
        self.w = [self.take(f"w{m}") for m in range(tile.channels)]
        self.spare = [self.take("spare") for _ in range(tile.spare_registers)]
        self.sums = [
            [self.take_sum(f"sum{p}_{m}", tile.rescaling.sum_words) for m in range(tile.channels)]
            for p in range(tile.pixels)
        ]
        self.idle = [self.source, *self.x, *self.w, *self.spare]
        self.held = self.idle[: tile.pixels + 1 + (tile.rescaling.form == "rounded")]
        frame_words = self._push_frame(count, stride)
        turns, again = -(-count // tile.channels), self.label()
        self.place(again)
        with self.repeated(turns):
            self._add_up()
            self._write(count % tile.channels, again, turns)
        self.leave(frame_words)

    def _push_frame(self, count: int, stride: int) -> int:
        tile, size, frame = self.tile, self.stored.itemsize, iter(self.registers[4:])
        self.emit("mov", next(frame), "r2", size=2)
        previous = "#0"
        if tile.pixels > 1:
            self.constant("r12", stride * size)
        for pixel in range(1, tile.pixels):
            self.emit("mov", offset := next(frame), previous)
            self.emit("cmp", "r3", f"#{pixel}", size=2)
            self.emit("it", "gt", size=2)
            self.emit("addgt", offset, "r12", size=2)
            previous = offset
        self.constant(end := next(frame), count * size)
        self.emit("add", end, "r2", size=2)
        if tile.rescaling.form == "rounded":
            self.constant(next(frame), tile.rescaling.zero_point)
        self.emit("mov", last := next(frame), self.source, size=2)
        if _unrolled(self.steps)[2] > 1 and not self.spare:
            step_bytes = 2 if tile.widens_input else 4 * tile.pixels
            self.constant(last := next(frame), self.steps * step_bytes)
            self.emit("add", last, self.source, size=2)
        pushed = self.registers[4 : self.registers.index(last) + 1]
        self.push(pushed)
        return len(pushed)

    def _add_up(self) -> None:
        (head, body, turns), strip_at = _unrolled(self.steps), 4 * len(self.held)
        self.load(self.source, f"[sp, #{strip_at}]")
        self.load_next(self.record, [word for total in self.sums[0] for word in total])
        for channel in zip(*self.sums, strict=True):
            self.spread_bias(channel)
        for index in range(head):
            self._step(is_second=index % 2 == 1, starts=index == 0)
        if turns > 1 and self.spare:
            self.constant(self.spare[-1], turns)
        if turns > 1:
            self.place(again := self.label())
        with self.repeated(turns):
            for index in range(body):
                self._step(is_second=index % 2 == 1)
            if turns > 1 and self.spare:
                self.emit("subs", self.spare[-1], "#1")
                self.branch_back(again, turns)
            elif turns > 1:
                self.load(self.w[0], f"[sp, #{strip_at + 4}]")
                self.emit("cmp", self.source, self.w[0], size=2)
                self.branch_back(again, turns)

    def _step(self, is_second: bool, starts: bool = False) -> None:
        """`is_second` of the two that one word of int8 inputs, or of folded weights, serves."""
        x, w = self.x, self.w
        unfolds = is_second and self.tile.pairing == "folded"
        if self.tile.pairing == "bytes":
            self.load_next(self.record, w[::2])
            for even, odd in zip(w[::2], w[1::2], strict=True):
                self.emit("sxtb16", odd, even, "ror #8")
                self.emit("sxtb16", even, even)
        elif unfolds:
            for weight in w:
                self.emit("sxtb16", weight, weight)
        else:
            self.load_next(self.record, w)
        if not self.tile.widens_input:
            self.load_next(self.source, x)
        elif unfolds:
            self.emit("eor", x[0], x[1], "#0x007f007f")
        elif is_second:
            self.emit("sxtb16", x[0], x[1], "ror #8")
        else:
            self.load_next(self.source, x[1:])
            self.emit("sxtb16", x[0], x[1])
        # Pixel 0 holds the biases, and so is the last to take its first product.
        for p, sums in reversed(list(enumerate(self.sums))):
            for total, weight, start in zip(sums, w, self.sums[0 if starts else p], strict=True):
                self.multiply("d", total, x[p], weight, start)

    def _write(self, rest: int, again: int, turns: int) -> None:
        """`rest` is the channels of a last tile that is not whole."""
        tile, done, (a, b) = self.tile, self.label(), self.idle[-2:]
        out, *offsets, end = self.held[: tile.pixels + 1]
        self.load_many("sp", self.held)
        for m, sums in enumerate(zip(*self.sums, strict=True)):
            tile.rescaling.emit(self, sums, a, b, self.held[-1])
            # A pixel that is not there has the place of the one before it, which overwrites it.
            for total, offset in zip(sums[:0:-1], offsets[::-1], strict=True):
                self.store(self.stored, total, f"[{out}, {offset}]")
            self.store(self.stored, sums[0], f"[{out}], #{self.stored.itemsize}")
            if m + 1 == rest:
                self.emit("cmp", out, end, size=2)
                self.emit("beq", f"{done}f", size=2)
        self.emit("str", out, "[sp]", size=2)
        if rest:
            self.emit("b", f"{again}b", taken=1)
            self.place(done)
        else:
            self.emit("cmp", out, end, size=2)
            self.branch_back(again, turns)
