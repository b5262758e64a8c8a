"""The idioms of the ESP32-S3's vector instructions, which Espressif calls PIE."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from onnx2mcu.backend.assembly import Instruction, Repeated
from onnx2mcu.backend.conv.grid import VECTOR
from onnx2mcu.backend.isa.xtensa import STACK, XtensaAssembly
from onnx2mcu.ir.types import DType

HEADERS = ("onnx2mcu_esp32s3.h",)
_LOOP_BYTES, _BRANCH_BYTES = 250, 2000
"""How far a LOOP and a BNEZ reach."""


class Load(NamedTuple):
    """Of one vector, after which the pointer moves on."""

    register: str
    pointer: str
    step: int = VECTOR


def lane_kind(dtype: DType) -> str:
    """As mnemonics spell it."""
    return f"s{8 * dtype.itemsize}"


class S3Pie(XtensaAssembly):
    guard = "O2M_ESP32S3"
    stack_bytes = 32

    def __init__(self) -> None:
        super().__init__()
        self._slots: dict[str, int] = {}
        self._held: dict[int, str] = {}
        self._loading: Repeated | None = None

    def vector(self, name: str, *operands: str | int, stalls: float = 0) -> None:
        self.emit(f"ee.{name}", *operands, stalls=stalls)

    @contextmanager
    def holding_constants(self) -> Iterator[None]:
        """Inside, `held` hands out the registers that nobody took. They are loaded here."""
        with self.repeated() as self._loading:
            self._held = {}
        yield
        self._loading, self._held = None, {}

    def held(self, value: int) -> str | None:
        """A register that holds the value, while there are any."""
        spare = self.free[len(self._held) :]
        if value not in self._held and spare and self._loading is not None:
            self._held[value] = spare[0]
            with self.back_in(self._loading):
                self.constant(spare[0], value)
        return self._held.get(value)

    def in_register(self, value: int, temporary: str) -> str:
        if register := self.held(value):
            return register
        self.constant(temporary, value)
        return temporary

    def save(self, register: str, name: str) -> None:
        """On the stack."""
        offset = self._slots.setdefault(name, 4 * len(self._slots))
        assert offset < self.stack_bytes
        self.emit("s32i", register, STACK, offset)

    def restore(self, register: str, name: str) -> None:
        self.load(register, STACK, self._slots[name])

    def move_saved(self, name: str, step: int, temporary: str) -> None:
        if step:
            self.restore(temporary, name)
            self.add(temporary, step)
            self.save(temporary, name)

    def _access(
        self, name: str, access: Load, unit: int, reach: int, *sources: str, is_load: bool = True
    ) -> None:
        """The step is an immediate if it can be, and otherwise a register or an addition."""
        register, pointer, step = access
        loads, size = (register,) * is_load, 3 + bool(sources)
        is_near = -reach <= step < reach
        if not (is_near and step % unit == 0) and (held := self.held(step)):
            self.emit(f"ee.{name}.xp", register, pointer, held, *sources, loads=loads, size=size)
            return
        near = (step if is_near else step % 256) - step % unit
        self.emit(f"ee.{name}.ip", register, pointer, near, *sources, loads=loads, size=size)
        self.add(pointer, step - near)

    def load_vector(self, load: Load) -> None:
        self._access("vld.128", load, VECTOR, 2048)

    def load_half(self, load: Load) -> None:
        self._access("vld.l.64", load, VECTOR // 2, 1024)

    def load_unaligned(self, load: Load, spare: str) -> None:
        """Reads up to a vector more."""
        register, pointer, step = load
        self.emit("ee.ld.128.usar.ip", register, pointer, VECTOR, loads=(register,))
        self.load_vector(Load(spare, pointer, step - VECTOR))
        self.vector("src.q", register, register, spare)

    def store_vector(self, register: str, pointer: str, step: int = VECTOR) -> None:
        self._access("vst.128", Load(register, pointer, step), VECTOR, 2048, is_load=False)

    def store_half(self, register: str, pointer: str, step: int) -> None:
        near = step if -1024 <= step < 1024 else step % 256
        self.vector("vst.l.64.ip", register, pointer, near)
        self.add(pointer, step - near)

    def multiply(self, name: str, a: str, b: str, then: Load | None = None) -> None:
        """A form of `vmulas`, such as "s8.accx"."""
        if then is None:
            self.vector(f"vmulas.{name}", a, b)
        else:
            self._access(f"vmulas.{name}.ld", then, VECTOR, 512, a, b)

    def compute(self, name: str, operands: Sequence[str | int], then: Load | None = None) -> None:
        """Any instruction that has a form with `.ld.incp`."""
        if then is None:
            self.vector(name, *operands)
        else:
            assert then.step == VECTOR
            self.emit(f"ee.{name}.ld.incp", *then[:2], *operands, loads=then[:1], size=4)

    def fill(self, register: str, value: int, dtype: DType, temporary: str) -> None:
        """Sets every lane, and leaves a word of them in `temporary`."""
        word = int.from_bytes(value.to_bytes(dtype.itemsize, "little", signed=True) * 4, "little")
        self.constant(temporary, (word + 2**31) % 2**32 - 2**31)
        if not value:
            self.vector("zero.q", register)
        for index in range(4 if value else 0):
            self.vector("movi.32.q", register, temporary, index)

    def widen(self, low: str, high: str, zeros: str, bits: int = 8) -> None:
        """The lanes of `low` get twice their `bits`: half stay, and the rest go to `high`."""
        self.vector(f"vcmp.lt.s{bits}", high, low, zeros)
        self.vector(f"vzip.{bits}", low, high)

    def read_sums(
        self, kind: str, result: str, shift: int, temporary: str, waits: bool = True
    ) -> None:
        """Shifts QACC, which stays so, and saturates its lanes into `result`."""
        amount = self.in_register(shift, temporary)
        self.vector(f"srcmb.{kind}.qacc", result, amount, 0, stalls=waits)

    @contextmanager
    def turns(self, count: str, times: float, per_count: bool = False) -> Iterator[None]:
        """A LOOP, if the body is short and holds none, and otherwise a branch that counts down."""
        start, end = self.label(), self.label()
        with self.repeated() as opening:
            pass
        with self.repeated(times, per_count) as body:
            self.place(start)
            yield
            inside = [line for line in body.lines if isinstance(line, Instruction)]
            is_inner = not any(line.mnemonic in ("loop", "bnez", "beqz") for line in inside)
            if is_inner and body.code_bytes <= _LOOP_BYTES:
                with self.back_in(opening):
                    self.emit("loop", count, f"{end}f")
            else:
                self.add(count, -1)
                self._branch_back(count, start, end, body)
        self.place(end)

    @contextmanager
    def times(self, times: int, count: str) -> Iterator[None]:
        """`turns`, for a number that is known. One turn is no loop."""
        if times == 1:
            yield
            return
        self.constant(count, times)
        with self.turns(count, times):
            yield

    @contextmanager
    def outermost(self, times: int, temporary: str) -> Iterator[None]:
        """A loop whose count takes no register."""
        if times == 1:
            yield
            return
        start, end = self.label(), self.label()
        self.constant(temporary, times)
        with self.repeated(times) as body:
            self.place(start)
            self.save(temporary, "turns")
            yield
            self.restore(temporary, "turns")
            self.add(temporary, -1)
            self._branch_back(temporary, start, end, body)
        self.place(end)

    def _branch_back(self, count: str, start: int, end: int, body: Repeated) -> None:
        if body.code_bytes <= _BRANCH_BYTES:
            self.emit("bnez", count, f"{start}b", taken=1)
        else:
            self.emit("beqz", count, f"{end}f")
            self.emit("j", f"{start}b", taken=1)
