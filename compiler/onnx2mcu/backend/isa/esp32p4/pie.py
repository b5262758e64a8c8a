"""The P4's vector instructions, in the subset that is safe on both silicon revisions.

A routine names the offset of each access. The pointer's step to it is folded into that pointer's
previous access, and a load into the multiplication before it, wherever an instruction allows.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from onnx2mcu.backend.assembly import Assembly, Instruction
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.ir.types import DType

HEADERS = ("onnx2mcu_esp32p4.h", "onnx2mcu_records.h")
VECTOR = 16
_QUARTERS = ("l.l", "l.h", "h.l", "h.h")
_SCALARS = ("a6", "a7", "t1", "t2", "s2", "s3", "s4", "s5", "s6", "s7")
"""No vector instruction can name these."""
_FAR = "t0"
"""For a number that is too large for an immediate."""
_UNALIGNED_AND_FLOOR = 3
"""CFG: unaligned loads and stores are allowed, and right shifts round down."""
_WIDE, _HALF, _SHORT = range(-2048, 2048, 16), range(-1024, 1024, 8), range(-128, 128, 16)


def kind_of(dtype: DType) -> str:
    return f"s{8 * dtype.itemsize}"


class _Access(NamedTuple):
    """One whose step is still open."""

    place: int
    name: str
    before: Sequence[str]
    after: Sequence[str | int]
    immediates: range
    takes_register: bool


class P4Pie(Assembly):
    """Never uses q3, SAR or the hardware loop. `finish` ends the routine."""

    guard = "O2M_ESP32P4"
    registers = (
        "a0", "a1", "a2", "a3", "a4", "a5", "t3", "t4", "t5", "t6",
        "s0", "s1", "s8", "s9", "s10", "s11",
    )  # fmt: skip
    instruction_bytes = 4

    def __init__(self) -> None:
        super().__init__()
        self.at: dict[str, int] = {}
        """The offset that each pointer has reached."""
        self._accesses: dict[str, _Access] = {}
        self._constants: dict[int, str] = {}
        self._product: tuple[int, str, Sequence[str | int]] | None = None
        self._temporary = ""
        self._spill = ""

    def scalar(self, role: str) -> str:
        """A register for what no vector instruction reads."""
        register = next(name for name in _SCALARS if name not in self.roles)
        self.roles[register] = role
        return register

    def constant(self, value: int) -> str:
        """A register that holds it throughout."""
        if value not in self._constants:
            self._constants[value] = self.take(str(value))
        return self._constants[value]

    @property
    def temporary(self) -> str:
        self._temporary = self._temporary or self.take("temporary")
        return self._temporary

    @property
    def spill(self) -> str:
        """Points at room for QACC, on the stack."""
        self._spill = self._spill or self.take("QACC's copy")
        return self._spill

    def set(self, register: str, value: int) -> None:
        low = (value + 2048) % 4096 - 2048
        if upper := (value - low >> 12) % (1 << 20):
            self.emit("lui", register, upper)
        if low or not upper:
            self.emit("addi", register, register if upper else "zero", low)

    def add(self, to: str, source: str, number: int) -> None:
        if -2048 <= number < 2048:
            if number or to != source:
                self.emit("addi", to, source, number)
        else:
            self.set(_FAR, number)
            self.emit("add", to, source, _FAR)

    def scale(self, to: str, source: str, factor: int) -> None:
        self.set(_FAR, factor)
        self.emit("mul", to, source, _FAR)

    def point(self, pointer: str, base: str, offset: int = 0) -> None:
        """Its offsets then count from `base`."""
        self.add(pointer, base, offset)
        self._accesses.pop(pointer, None)
        self.at[pointer] = offset

    def seek(self, pointer: str, offset: int) -> None:
        step, last = offset - self.at.get(pointer, 0), self._accesses.pop(pointer, None)
        self.at[pointer] = offset
        if not step:
            return
        has_register = step in self._constants or len(self.free) > 3
        if last and step in last.immediates:
            self._rewrite(last, "ip", step)
        elif last and last.takes_register and has_register:
            self._rewrite(last, "xp", self.constant(step))
        else:
            self.add(pointer, pointer, step)

    def op(self, name: str, *operands: str | int) -> None:
        self.emit(f"esp.{name}", *operands)
        if name.startswith(("vmulas", "vsmulas")):
            self._product = len(self._body), name, operands

    def load(self, q: str, pointer: str, offset: int) -> None:
        self.seek(pointer, offset)
        if self._product is None or self._product[0] != len(self._body):
            self._access("vld.128", [q], pointer, _WIDE, loads=[q])
            return
        (_, name, operands), self._product = self._product, None
        self._body.pop()
        if name.startswith("vsmulas"):
            self.emit(f"esp.{name}.ld.incp", q, pointer, *operands, loads=[q])
            self.at[pointer] += VECTOR
        else:
            self._access(f"{name}.ld", [q], pointer, _SHORT, "qacc" in name, operands, [q])

    def load_widened(self, low: str, high: str, pointer: str, offset: int) -> None:
        self.seek(pointer, offset)
        self._access("vldext.s8", [low, high], pointer, _SHORT, loads=[low, high])

    def load_sums(self, pointer: str, offset: int, step: int = VECTOR) -> None:
        for number, quarter in enumerate(_QUARTERS):
            self.seek(pointer, offset + number * step)
            self._access(f"ld.qacc.{quarter}.128", [], pointer, _WIDE, False)

    def store_sums(self, pointer: str, offset: int, quarters: int = 4) -> None:
        for number, quarter in enumerate(_QUARTERS[:quarters]):
            self.seek(pointer, offset + number * VECTOR)
            self._access(f"st.qacc.{quarter}.128", [], pointer, _WIDE, False)

    def store(self, q: str, pointer: str, offset: int, size: int = VECTOR, unit: int = 4) -> None:
        """The first `size` bytes and no others. Their address is a multiple of `unit`."""
        self.seek(pointer, offset)
        if size == VECTOR:
            self._access("vst.128", [q], pointer, _WIDE)
            return
        if done := size // 8 * 8:
            self._access("vst.l.64", [q], pointer, _HALF)
        while done < size:
            self._accesses.pop(pointer, None)
            piece = next(n for n in (4, 2, 1) if n <= min(unit, size - done))
            if done % 4 == 0:
                self.op("movi.32.a", q, self.temporary, done // 4)
            self.emit({4: "sw", 2: "sh", 1: "sb"}[piece], self.temporary, f"{done}({pointer})")
            done += piece
            if done % 4 and done < size:
                self.emit("srli", self.temporary, self.temporary, 8 * piece)

    def splat(self, q: str, value: int, dtype: DType) -> None:
        if value == 0:
            self.op("zero.q", q)
            return
        self.set(self.temporary, filled_word(value, dtype))
        for word in range(4):
            self.op("movi.32.q", q, self.temporary, word)

    @contextmanager
    def until(
        self, pointer: str, end: str, steps: Mapping[str, int], times: float | None = None
    ) -> Iterator[None]:
        """A loop that moves each pointer by its step, `times` times or once for each of `count`.

        The offsets inside are those of the first turn. After it, they count from the next turn.
        """
        starts, label = {name: self.at.get(name, 0) for name in steps}, self.label()
        self._forget()
        self.place(label)
        with self.repeated(times or 1, per_count=times is None):
            yield
            for name, step in steps.items():
                self.seek(name, starts[name] + step)
            self.emit("bne", pointer, end, f"{label}b", taken=1 - 1 / times if times else 1)
        self._forget()
        self.at |= starts

    @contextmanager
    def turns(self, times: int, steps: Mapping[str, int], end: str) -> Iterator[None]:
        """So many, counted by the first pointer. Offsets after it count as they did before it."""
        if times == 1:
            yield
            return
        pointer, step = next(iter(steps.items()))
        self._forget()
        self.add(end, pointer, times * step)
        with self.until(pointer, end, steps, times):
            yield
        for name, step in steps.items():
            self.at[name] += times * step

    def finish(self, sets_mode: bool = True) -> None:
        """Puts the prologue in front, and the return behind. CFG is the caller's again after it."""
        mode = (self.temporary, self.scalar("the caller's CFG")) if sets_mode else None
        saved = [register for register in self.roles if register.startswith("s")]
        room = 4 * VECTOR * bool(self._spill)
        frame, body = round_up(room + 4 * len(saved), VECTOR), self._body[:]
        self._body.clear()
        self.add("sp", "sp", -frame)
        for number, register in enumerate(saved):
            self.emit("sw", register, f"{room + 4 * number}(sp)")
        if mode:
            self.op("movx.r.cfg", mode[0])
            self.emit("mv", mode[1], mode[0])
            self.set(mode[0], _UNALIGNED_AND_FLOOR)
            self.op("movx.w.cfg", mode[0])
            if not self._constants:
                self.emit("nop")  # On early chips, the very next access may see the old CFG.
        for value, register in self._constants.items():
            self.set(register, value)
        if self._spill:
            self.emit("mv", self._spill, "sp")
        self._body.extend(body)
        if mode:
            self.emit("mv", mode[0], mode[1])
            self.op("movx.w.cfg", mode[0])
        for number, register in enumerate(saved):
            self.emit("lw", register, f"{room + 4 * number}(sp)", loads=[register])
        self.add("sp", "sp", frame)
        self.emit("ret")

    @property
    def _body(self) -> list[Any]:
        return self._open[-1].body

    def _forget(self) -> None:
        """Nothing is folded across the edge of a loop."""
        self._accesses.clear()
        self._product = None

    def _access(
        self,
        name: str,
        vectors: Sequence[str],
        pointer: str,
        immediates: range,
        takes_register: bool = True,
        after: Sequence[str | int] = (),
        loads: Sequence[str] = (),
    ) -> None:
        before, place = [*vectors, pointer], len(self._body)
        self._accesses[pointer] = _Access(place, name, before, after, immediates, takes_register)
        self.emit(f"esp.{name}.ip", *before, 0, *after, loads=loads)

    def _rewrite(self, access: _Access, form: str, step: str | int) -> None:
        old: Instruction = self._body[access.place]
        operands = ", ".join(map(str, [*access.before, step, *access.after]))
        self._body[access.place] = old._replace(
            mnemonic=f"esp.{access.name}.{form}", operands=operands
        )


def filled_word(value: int, dtype: DType) -> int:
    size = 1 << 8 * dtype.itemsize
    return value % size * (0xFFFFFFFF // (size - 1))
