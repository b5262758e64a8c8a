"""The inner loop of a depthwise layer: a block of outputs along a row, channel after channel."""

from dataclasses import dataclass
from typing import NamedTuple

from onnx2mcu.backend.isa.smlad.rescaling import ThumbRescaling
from onnx2mcu.backend.isa.smlad.thumb import Sum, Thumb
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.types import INT8, DType

_LONGEST_OFFSET = 4095
"""Of a load or a store."""
_A, _B = "r3", "r4"
"""The registers of the inputs in hand."""
_PADDING, _DISTANCES = "[sp, #12]", 16


class RowBlock(NamedTuple):
    outputs: int
    lead: int
    """Columns of padding before its first inside the input."""
    inside: int

    def columns(self, window: Window) -> list[tuple[int | None, list[tuple[int, int]]]]:
        """Each input column, None in the padding, with the outputs and taps that take it.

        They go from right to left, so that the last load can step on to the next channel.
        """
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in reversed(range(self.outputs)):
            for tap in range(window.size[1]):
                index = output * window.strides[1] + tap * window.dilations[1] - self.lead
                uses.setdefault(index, []).append((output, tap))
        return [(i if 0 <= i < self.inside else None, uses[i]) for i in sorted(uses, reverse=True)]


@dataclass(frozen=True)
class Depthwise:
    """All that the code depends on."""

    window: Window
    pad_value: int
    channels: int
    pitch: int
    dtype: DType
    stored: DType
    rescaling: ThumbRescaling

    @property
    def passes(self) -> list[tuple[int, ...]]:
        """The kernel's rows as they are taken. Two at once need a register for each column."""
        rows, columns = self.window.size
        last = (0, 1) if rows > 1 and columns <= 3 else (0,)
        return [*((row,) for row in range(rows - 1, last[-1], -1)), last]

    def words(self, rows: tuple[int, ...]) -> int:
        """Of a pass's weights, as int16."""
        return -(-len(rows) * self.window.size[1] // 2)

    @property
    def taps(self) -> list[int]:
        """In the order of a record's weights, where -1 fills up the last word of a pass."""
        columns, taps = self.window.size[1], []
        for rows in self.passes:
            taps += [row * columns + column for column in range(columns) for row in rows]
            taps += [-1] * (len(taps) % 2)
        return taps

    @property
    def weight_registers(self) -> int:
        return max(3, self.words((0,)))

    @property
    def most_outputs(self) -> int:
        """That the registers hold and the offsets reach."""
        loadable = _LONGEST_OFFSET // (self.pitch * self.dtype.itemsize) + 1
        storable = _LONGEST_OFFSET // (self.pitch * self.stored.itemsize) + 1
        held = (len(Thumb.registers) - 5 - self.weight_registers) // self.rescaling.sum_words
        return min(held, (loadable - self.window.span[1]) // self.window.strides[1] + 1, storable)


class BlockCode(Thumb):
    """(rows, records, out, start), and if it `masks`, a bit for each row that lies in the padding.

    The frame on the stack is out, its end, the zero point, two halves of padding, and the distance
    from row 0 to each row that has a pass of its own.
    """

    def __init__(self, layer: Depthwise, block: RowBlock, outside: float = 0) -> None:
        """`outside` is the share of rows that it must mask, if any."""
        super().__init__()
        rescaling, size = layer.rescaling, layer.stored.itemsize
        self.layer, self.block, self.outside, self.masks = layer, block, outside, outside > 0
        self.columns = block.columns(layer.window)
        self.other_row, out, end = map(self.take, ("other row", "input a", "input b"))
        self.sums = [self.take_sum(f"sum{i}", rescaling.sum_words) for i in range(block.outputs)]
        self.w = [self.take(f"w{i}") for i in range(layer.weight_registers)]
        self.started: set[Sum] = set()
        self.frame_words = 4 + len(layer.passes) - 1
        self._push_frame()
        self.place(again := self.label())
        with self.repeated(layer.channels):
            for index, rows in enumerate(layer.passes):
                self._pass(rows, f"[sp, #{_DISTANCES + 4 * index}]")
            if all(column != 0 for column, _ in self.columns):
                for pointer in (self.source, self.other_row):
                    self.emit("add", pointer, f"#{layer.dtype.itemsize}")
            self.load_many("sp", [out, end, self.w[0]][: 2 + (rescaling.form == "rounded")])
            rescaling.emit(self, self.sums, self.w[1], self.w[2], self.w[0])
            for i, total in enumerate(self.sums[1:], 1):
                self.store(layer.stored, total, f"[{out}, #{i * layer.pitch * size}]")
            self.store(layer.stored, self.sums[0], f"[{out}], #{size}")
            self.emit("str", out, "[sp]", size=2)
            self.emit("cmp", out, end, size=2)
            self.branch_back(again, layer.channels)
        self.leave(self.frame_words)

    def _push_frame(self) -> None:
        layer, (*far, last) = self.layer, self.layer.passes
        start = "r3" if self.layer.dtype == INT8 else "r3, lsl #1"
        self.emit("sub", "sp", f"#{4 * self.frame_words}", size=2)
        self.emit("mov", "r4", "r2", size=2)
        self.constant("r5", layer.channels * layer.stored.itemsize)
        self.emit("add", "r5", "r2", size=2)
        if layer.rescaling.form == "rounded":
            self.constant("r6", layer.rescaling.zero_point)
        if self.masks or any(column is None for column, _ in self.columns):
            self.constant("r7", layer.pad_value % 2**16 * 0x10001)
        self.emit("stm", "sp", "{r4-r7}", stalls=4)
        self.load("r4", "[r0]")
        for index, (row,) in enumerate(far):
            self.load("r5", f"[r0, #{4 * row}]")
            self.emit("sub", "r5", "r4")
            self.emit("str", "r5", f"[sp, #{_DISTANCES + 4 * index}]", size=2)
        if len(last) == 2:
            self.load(self.other_row, "[r0, #4]")
            self.emit("add", self.other_row, self.other_row, start)
        self.emit("add", self.source, "r4", start)

    def _pass(self, rows: tuple[int, ...], distance: str) -> None:
        weights = self.w[: self.layer.words(rows)]
        self.load_next(self.record, weights if self.started else [*self.sums[0], *weights])
        if not self.started:
            self.spread_bias(self.sums)
        inside, done = self.label(), self.label()
        if self.masks:
            self.load(_A, f"[sp, #{4 * self.frame_words + self.saved_bytes}]")
            self.emit("tst", _A, f"#{sum(1 << row for row in rows)}")
            self.emit("beq", f"{inside}f", taken=1 - self.outside, size=2)
            with self.repeated(len(rows) * self.outside):
                if len(rows) == 2:
                    self._mask(weights)
                else:
                    self._skip(rows, weights, done)
            self.place(inside)
        if len(rows) == 2:
            self._paired_rows()
            return
        with self.repeated(1 - self.outside):
            self._single_row(rows, distance)
        if self.masks:
            self.place(done)

    def _single_row(self, rows: tuple[int, ...], distance: str) -> None:
        pointer = self.source
        if rows != (0,):
            pointer = self.w[-1] if len(self.layer.passes[-1]) == 2 else self.other_row
            self.load(pointer, distance)
            self.emit("add", pointer, self.source, size=2)
        # Two loads in a row take three cycles, not four.
        for first in range(0, len(self.columns), 2):
            pair = list(zip((_A, _B), self.columns[first : first + 2], strict=False))
            for register, (column, _) in pair:
                self._fetch(register, pointer, column, steps_on=rows == (0,))
            for register, (_, uses) in pair:
                for output, tap in uses:
                    self._product("bt" if tap % 2 else "bb", output, register, self.w[tap // 2])

    def _paired_rows(self) -> None:
        for column, uses in self.columns:
            self._fetch(_A, self.source, column, steps_on=True)
            if column is not None:
                self._fetch(_B, self.other_row, column, steps_on=True)
                self.emit("pkhbt", _A, _A, _B, "lsl #16")
            for output, tap in uses:
                self._product("d", output, _A, self.w[tap])

    def _skip(self, rows: tuple[int, ...], weights: list[str], done: int) -> None:
        """A row of padding adds a constant, with no inputs to load."""
        started = set(self.started)
        self.load(_B, _PADDING)
        # Zeros add nothing, but a first product also starts the sums from the bias.
        for weight in weights if self.layer.pad_value else weights[: not started]:
            for output in reversed(range(len(self.sums))):
                self._product("d", output, _B, weight)
        self.started = started
        if rows == (0,) and any(column == 0 for column, _ in self.columns):
            self.emit("add", self.source, f"#{self.layer.dtype.itemsize}")
        self.emit("b", f"{done}f", taken=1)

    def _mask(self, weights: list[str]) -> None:
        """Of two rows, one of padding adds its constant. Its stand-in then meets zero weights."""
        self.emit("sbfx", _B, _A, "#1", "#1")
        self.emit("sbfx", _A, _A, "#0", "#1")
        self.emit("pkhbt", _A, _A, _B)
        self.load(_B, _PADDING)
        self.emit("and", _B, _A)
        live = self.sums if self.started or len(self.sums[0]) == 2 else self.sums[:1]
        for weight in weights:
            for total in live if self.layer.pad_value else ():
                self.multiply("d", total, _B, weight, total)
            self.emit("bic", weight, _A)

    def _fetch(self, register: str, pointer: str, column: int | None, steps_on: bool) -> None:
        size = self.layer.dtype.itemsize
        if column is None:
            self.emit("ldr", register, _PADDING, loads=(register,), size=2)
            return
        offset = (
            f"], #{size}" if steps_on and not column else f", #{column * self.layer.pitch * size}]"
        )
        self.emit(
            "ldrsb" if size == 1 else "ldrsh", register, f"[{pointer}{offset}", loads=(register,)
        )

    def _product(self, halves: str, output: int, value: str, weight: str) -> None:
        """Sum 0 holds the bias, and is the last to take its first product."""
        total = self.sums[output]
        self.multiply(
            halves, total, value, weight, total if total in self.started else self.sums[0]
        )
        self.started.add(total)
