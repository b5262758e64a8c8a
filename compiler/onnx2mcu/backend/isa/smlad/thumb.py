"""The Thumb-2 idioms that the tile and the depthwise block share."""

from collections.abc import Sequence

from onnx2mcu.backend.assembly import Assembly
from onnx2mcu.ir.types import DType

Sum = tuple[str, ...]
"""The registers of one sum, low word first."""

HEADERS = ("onnx2mcu_smlad.h",)
_SAVED = tuple(f"r{number}" for number in range(4, 12))
_SUFFIXES = {1: "b", 2: "h", 4: ""}


def _listed(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


class Thumb(Assembly):
    """A function with its arguments in r0 to r3, of which r1 walks through the packed records.

    The chip's model charges half a cycle for a load, which is right for a pair of them. The other
    half, of a lone load and of each word of an LDM, is declared here as a stall.
    """

    guard = "O2M_SMLAD"
    registers = (*(f"r{number}" for number in range(13)), "lr")
    instruction_bytes = 4
    directives = (".syntax unified", ".thumb", ".thumb_func")
    saved_bytes = 4 * (len(_SAVED) + 1)

    def __init__(self) -> None:
        super().__init__()
        self.source, self.record = self.take("inputs"), self.take("record")
        self.push((*_SAVED, "lr"))

    def take_sum(self, name: str, words: int) -> Sum:
        return tuple(self.take(name + part) for part in ("", " high")[:words])

    def push(self, registers: Sequence[str]) -> None:
        self.emit("push", _listed(registers), stalls=len(registers))

    def leave(self, frame_words: int) -> None:
        self.emit("add", "sp", f"#{4 * frame_words}", size=2)
        self.emit("pop", _listed((*_SAVED, "pc")), stalls=len(_SAVED) + 1)

    def load(self, register: str, address: str) -> None:
        self.emit("ldr", register, address, loads=(register,), stalls=0.5)

    def load_many(self, base: str, registers: Sequence[str]) -> None:
        """Into registers in rising order."""
        self.emit("ldm", base, _listed(registers), loads=registers, stalls=len(registers) / 2)

    def load_next(self, pointer: str, registers: Sequence[str]) -> None:
        if len(registers) == 1:
            self.load(registers[0], f"[{pointer}], #4")
        else:
            self.load_many(f"{pointer}!", registers)

    def store(self, dtype: DType, value: Sum, address: str) -> None:
        self.emit(f"str{_SUFFIXES[dtype.itemsize]}", value[0], address)

    def constant(self, register: str, value: int) -> None:
        high, low = divmod(value % 2**32, 2**16)
        if -256 <= value < 0:
            self.emit("mvn", register, f"#{-value - 1}")
            return
        self.emit("movw", register, f"#{low}")
        if high:
            self.emit("movt", register, f"#{high}")

    def branch_back(self, label: int, turns: int) -> None:
        self.emit("bne", f"{label}b", taken=1 - 1 / turns)

    def spread_bias(self, sums: Sequence[Sum]) -> None:
        """The first holds the bias. A 32-bit sum needs no copy: it starts from the first."""
        for total in sums[1:] if len(sums[0]) == 2 else ():
            for register, bias in zip(total, sums[0], strict=True):
                self.emit("mov", register, bias, size=2)

    def multiply(self, halves: str, total: Sum, a: str, b: str, start: Sum) -> None:
        """total = start + a * b, for `halves` "d" (both pairs), "bb" or "bt"."""
        if len(total) == 2:
            self.emit(f"smlal{halves}", *total, a, b)
        else:
            self.emit(f"smla{halves}", *total, a, b, *start)
