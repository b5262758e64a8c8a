"""The idioms of Xtensa assembly, for every family that runs on such a core."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnx2mcu.backend.assembly import Assembly
from onnx2mcu.ir.types import INT32, limits

STACK = "a1"
"""The `stack_bytes` from here are the routine's own."""


class XtensaAssembly(Assembly):
    """A leaf function of the windowed ABI."""

    registers = tuple(f"a{number}" for number in range(2, 16))
    instruction_bytes = 3
    stack_bytes = 16

    @contextmanager
    def function(self) -> Iterator[None]:
        self.emit("entry", STACK, 32 + self.stack_bytes)
        yield
        self.emit("retw")

    def load(self, register: str, base: str, offset: int) -> None:
        self.emit("l32i", register, base, offset, loads=(register,))

    def add(self, register: str, value: int) -> None:
        """Adds any constant."""
        pages = (value + 128) // 256
        for done in range(0, abs(pages), 127):
            step = min(abs(pages) - done, 127) * (256 if pages > 0 else -256)
            self.emit("addmi", register, register, step)
        if value % 256:
            self.emit("addi", register, register, value - 256 * pages)

    def constant(self, register: str, value: int) -> None:
        """Any 32 bits, without a literal pool."""
        if -2048 <= value < 2048:
            self.emit("movi", register, value)
            return
        rest = (value + 2048) % 4096 - 2048
        self.constant(register, (value - rest) // 4096)
        self.emit("slli", register, register, 12)
        self.add(register, rest)

    def in_both_halves(self, register: str, half: int, temporary: str) -> None:
        self.constant(temporary, half)
        self.emit("slli", register, temporary, 16)
        self.emit("or", register, register, temporary)

    def align(self) -> int:
        """A label on a word, for a LOOP to start 2 or 5 bytes after.

        The first instruction in a LOOP must not straddle two words, and only GNU as sees to that.
        """
        label = self.label()
        self.emit("j", f"{label}f", taken=1)
        self.directive(".balign 4")
        self.place(label)
        return label

    def move(self, register: str, source: str) -> None:
        self.emit("mov.n", register, source, size=2)

    @contextmanager
    def loop(self, count: str, turns: int) -> Iterator[None]:
        """A zero-overhead loop. The register `count` holds `turns`, and is free inside."""
        end = self.label()
        self.emit("loop", count, f"{end}f")
        with self.repeated(turns):
            yield
        self.place(end)

    @contextmanager
    def count_down(self, count: str, times: float, per_count: bool = False) -> Iterator[None]:
        """A loop that may hold others. Its branch reaches 2 KB."""
        start = self.label()
        self.place(start)
        with self.repeated(times, per_count):
            yield
            self.add(count, -1)
            self.emit("bnez", count, f"{start}b", taken=1)


class Clamp:
    """Keeps values within two bounds: by CLAMPS, or else with both in registers."""

    def __init__(self, code: XtensaAssembly, low: int, high: int) -> None:
        self.code, self.bounds, bits = code, (low, high), high.bit_length()
        is_signed_range = 7 <= bits <= 22 and self.bounds == (-1 << bits, ~(-1 << bits))
        self._bits = bits if is_signed_range else 0
        holds_bounds = not is_signed_range and self.bounds != limits(INT32)
        self._registers = [code.take(role) for role in ("low", "high") if holds_bounds]

    def prepare(self) -> None:
        for register, bound in zip(self._registers, self.bounds, strict=False):
            self.code.constant(register, bound)

    def apply(self, value: str) -> None:
        if self._bits:
            self.code.emit("clamps", value, value, self._bits)
        for mnemonic, bound in zip(("max", "min"), self._registers, strict=False):
            self.code.emit(mnemonic, value, value, bound)
