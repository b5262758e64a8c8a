"""The assembly of a tile of paired pixels. riscv/tile.c.j2 has its twin in C."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import chain, pairwise

from onnx2mcu.backend.assembly import Assembly
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.ir.types import DType
from onnx2mcu.targets import Target, Work

MOST_CHANNELS = 4
"""Of a tile. Its 16 sums and all else that the loop needs fill the 28 free registers."""

_STORES = {1: "sb", 2: "sh", 4: "sw"}
_FLOORED = 0.4
"""The share of outputs that lie below the lower bound, which is mostly a ReLU's."""


class _Shape(IntEnum):
    """Where o2m_pair_shape has its members."""

    WEIGHT_BYTES, CHANNELS, START, LOW, HIGH, ODD_ZERO = range(0, 24, 4)


class _Frame(IntEnum):
    """The stack holds what only a tile's ends need, and then the caller's registers."""

    PAIRS, SHAPE, OUT, PITCH, LAST_OUT, SAVED = range(0, 24, 4)


@dataclass(frozen=True)
class PairLoops:
    """The layer's own sizes are arguments, so that layers which agree here share a routine."""

    pairs: int
    channels: int
    unroll: int
    multiplies: bool
    y: DType

    @property
    def bias_bytes(self) -> int:
        return 4 * self.channels

    @property
    def shifts_at(self) -> int:
        """From the end of a record's weights."""
        return 4 * self.multiplies * self.channels

    @property
    def tail_bytes(self) -> int:
        """Of a record, after its weights: any multipliers, and the shifts."""
        return self.shifts_at + 4


class PairTile(Assembly):
    guard = "O2M_RV32"
    registers = (
        *(f"a{n}" for n in range(8)),
        *(f"t{n}" for n in range(7)),
        "ra",
        *(f"s{n}" for n in range(12)),
    )
    instruction_bytes = 3

    def __init__(self, loops: PairLoops) -> None:
        super().__init__()
        self.loops, pairs = loops, range(loops.pairs)
        self.x, self.w, self.end = map(self.take, ("pairs", "weights", "end"))
        self.half, self.run, self.product = map(self.take, ("2^15", "run", "product"))
        self.weights = [self.take("weight") for _ in range(2)]
        self.values = [[self.take("value") for _ in range(2)] for _ in pairs]
        self.sums = [
            [(self.take(f"both {c}.{p}"), self.take(f"second {c}.{p}")) for p in pairs]
            for c in range(self.loops.channels)
        ]
        self.saved = [name for name in self.roles if name == "ra" or name.startswith("s")]
        self.saturations: list[tuple[int, str, int]] = []
        self._function()

    def call_work(self, chip: Target, tiles: int, turns: int) -> Work:
        """The frame is left out of `work`, which is then that of one tile."""
        frame = Work(2 * len(self.saved) + 10, loads=len(self.saved), branches=2)
        return frame + tiles * self.work(chip, turns)

    def _load(self, register: str, base: str, offset: int, mnemonic: str = "lw") -> None:
        self.emit(mnemonic, register, f"{offset:d}({base})", loads=(register,))

    def _keep(self, register: str, offset: int) -> None:
        self.emit("sw", register, f"{offset:d}(sp)")

    def _function(self) -> None:
        frame = round_up(_Frame.SAVED + 4 * len(self.saved), 16)
        following, tile = self.label(), self.label()
        with self.repeated(0):
            self.emit("addi", "sp", "sp", -frame)
            for index, register in enumerate(self.saved):
                self._keep(register, _Frame.SAVED + 4 * index)
            self._keep_arguments()
            self.emit("j", f"{tile}f")
        self.place(following)
        self._move_on()
        self.place(tile)
        self._start_sums()
        self._multiply()
        self._store_outputs()
        self._load(self.product, "sp", _Frame.LAST_OUT)
        self.emit("bne", self.values[0][0], self.product, f"{following}b", taken=1)
        with self.repeated(0):
            for index, register in enumerate(self.saved):
                self._load(register, "sp", _Frame.SAVED + 4 * index)
            self.emit("addi", "sp", "sp", frame)
            self.emit("ret")
            self._saturate()

    def _keep_arguments(self) -> None:
        """And where the last tile's outputs go. `x` is left holding the shape."""
        shape, out, last, size = "a2", "a3", self.product, self.loops.y.itemsize
        self._load(last, shape, _Shape.CHANNELS)
        for register, offset in zip((self.x, shape, out, "a4"), _Frame, strict=False):
            self._keep(register, offset)
        self.emit("addi", last, last, -self.loops.channels)
        if size > 1:
            self.emit("slli", last, last, size // 2)
        self.emit("add", last, last, out)
        self._keep(last, _Frame.LAST_OUT)
        self.emit("mv", self.x, shape)

    def _move_on(self) -> None:
        self.comment(
            f"On by {self.loops.channels} channels, or by fewer where the last tile overlaps."
        )
        last, out, whole = self.product, self.values[0][0], self.label()
        self.emit("addi", out, out, self.loops.channels * self.loops.y.itemsize)
        self.emit("bgeu", last, out, f"{whole}f", taken=1)
        with self.repeated(0):
            self.emit("mv", out, last)
        self.place(whole)
        self._keep(out, _Frame.OUT)
        self.emit("addi", self.w, self.w, self.loops.bias_bytes + self.loops.tail_bytes)

    def _start_sums(self) -> None:
        self.comment("A tile: both sums of a pair start from the bias.")
        self._load(self.run, self.x, _Shape.START)
        self._load(self.end, self.x, _Shape.WEIGHT_BYTES)
        self._load(self.x, "sp", _Frame.PAIRS)
        self.emit("li", self.product, "0x10001")
        self.emit("li", self.half, "0x8000")
        for channel, sums in enumerate(self.sums):
            self._load(sums[0][1], self.w, 4 * channel)
        for (both, second), *others in self.sums:
            self.emit("mul", both, second, self.product)
            self.emit("add", both, both, self.run)
            for other in others:
                self.emit("mv", other[0], both)
                self.emit("mv", other[1], second)
        self.emit("add", self.end, self.end, self.w)

    def _multiply(self) -> None:
        turn, unroll = self.label(), self.loops.unroll
        self.place(turn)
        with self.repeated(per_count=True):
            for step in range(unroll):
                self._step(2 * step)
            self.emit("addi", self.x, self.x, 16 * unroll)
            self.emit("addi", self.w, self.w, 2 * self.loops.channels * unroll)
            self.emit("bne", self.w, self.end, f"{turn}b", taken=1)

    def _step(self, first: int) -> None:
        """Two values of each pixel, from number `first` of the turn."""
        run = self.run
        for pair, values in enumerate(self.values):
            for k, value in enumerate(values, first):
                self._load(value, self.x, 8 * k + 4 * pair)
        for channel, sums in enumerate(self.sums):
            for k, weight in enumerate(self.weights, first):
                self._load(
                    weight, self.w, self.loops.bias_bytes + self.loops.channels * k + channel, "lb"
                )
            for values, (both, second) in zip(self.values, sums, strict=True):
                self.emit("mul", run, values[0], self.weights[0])
                self.emit("mul", self.product, values[1], self.weights[1])
                self.emit("add", run, run, self.half)
                self.emit("add", run, run, self.product)
                self.emit("add", both, both, run)
                self.emit("srai", run, run, 16)
                self.emit("add", second, second, run)

    def _store_outputs(self) -> None:
        """The loop's registers have other jobs here. `x` is left holding the shape."""
        self.comment("Take the pairs apart, rescale, clamp and store.")
        loops, outs = self.loops, [value for values in self.values for value in values]
        shape, odd_zero, shift, spare, addend = self.x, self.end, self.half, self.run, self.product
        self._load(shape, "sp", _Frame.SHAPE)
        self._load(outs[0], "sp", _Frame.OUT)
        self._load(spare, "sp", _Frame.PITCH)
        self._load(self.weights[0], shape, _Shape.LOW)
        self._load(self.weights[1], shape, _Shape.HIGH)
        if loops.multiplies:
            self._load(odd_zero, shape, _Shape.ODD_ZERO)
        for before, out in pairwise(outs):
            self.emit("add", out, before, spare)
        for channel, sums in enumerate(self.sums):
            self._load(shift, self.w, loops.bias_bytes + loops.shifts_at + channel, "lbu")
            for both, second in sums:
                self.emit("slli", spare, second, 16)
                self.emit("sub", both, both, spare)
            if loops.multiplies:
                self._load(spare, self.w, self.loops.bias_bytes + 4 * channel)
                self.emit("sll", addend, odd_zero, shift)
                self.emit("srai", addend, addend, 1)
            for value, out in zip(chain(*sums), outs, strict=True):
                if loops.multiplies:
                    self.emit("mulh", value, value, spare)
                    self.emit("add", value, value, addend)
                self.emit("sra", value, value, shift)
                size = loops.y.itemsize
                self._store_clamped(value, _STORES[size], f"{channel * size}({out})")

    def _store_clamped(self, value: str, store: str, place: str) -> None:
        """A value in range takes no branch, and one under a ReLU's floor takes one."""
        (low, high), done, too_high, again = self.weights, self.label(), self.label(), self.label()
        self.emit(store, low, place)
        self.emit("blt", value, low, f"{done}f", taken=_FLOORED)
        with self.repeated(1 - _FLOORED):
            self.emit("blt", high, value, f"{too_high}f")
            self.place(again)
            self.emit(store, value, place)
        self.place(done)
        self.saturations.append((too_high, value, again))

    def _saturate(self) -> None:
        self.comment("Out of line: the few values above the upper bound.")
        for too_high, value, again in self.saturations:
            self.place(too_high)
            self.emit("mv", value, self.weights[1], size=2)
            self.emit("j", f"{again}b", size=2)


assembled = cache(PairTile)
