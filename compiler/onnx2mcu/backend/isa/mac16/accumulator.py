"""The MAC16 unit's accumulator: from a channel's record into it, and from it to an output."""

from dataclasses import dataclass

from onnx2mcu.backend.conv.epilogue import Epilogue, Form, Method, plan_epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.isa.xtensa import Clamp, XtensaAssembly
from onnx2mcu.ir.types import INT8, INT32, Array, DType

HEADERS = ("onnx2mcu_mac16.h",)
BYTE_GAIN = 8
"""Of products in which one factor is a byte in the high half of an int16."""
_FORMS: tuple[Form, ...] = ("shift", "high")


def epilogue_of(job: Job, *gains: int) -> Epilogue | None:
    """The accumulator has 40 bits, but its low word alone is quicker to set and to read."""
    methods = [
        Method(form, bits, range(form == "high", 32), range(gain, gain + 1))
        for gain in gains
        for form in _FORMS
        for bits in (32, 40)
    ]
    found = plan_epilogue(job.conv, job.x.dtype, methods)
    return None if found and found.form == "high" and abs(found.zero_point) >= 1 << 22 else found


def records_of(epilogue: Epilogue, bias: Array, weights: Field, overread: int = 0) -> Packing:
    """The accumulator wraps, so a `bias` that has been corrected need not fit it."""
    head = {"shift": epilogue.shift, "bias": bias}
    if epilogue.form == "high":
        shift = epilogue.shift + (2 * epilogue.zero_point + 1 << 8)
        head = {"addend_and_shift": shift, "bias": bias, "multiplier": epilogue.multiplier}
    if epilogue.is_long:
        head["bias_top"] = (bias >> 32).astype(INT8)
    fields = (Field(name, values.astype(INT32)) for name, values in head.items())
    return Packing((*fields, weights), INT8, overread=overread)


@dataclass(frozen=True)
class Readout:
    """As much of an Epilogue as the instructions depend on, so that layers can share them."""

    multiplies: bool
    is_long: bool
    low: int
    high: int
    dtype: DType

    @staticmethod
    def of(epilogue: Epilogue, dtype: DType) -> "Readout":
        multiplies = epilogue.form == "high"
        return Readout(multiplies, epilogue.is_long, epilogue.low, epilogue.high, dtype)

    @property
    def head(self) -> int:
        """The bytes of a record before its weights."""
        return 4 * (2 + self.multiplies + self.is_long)


class Mac16(XtensaAssembly):
    """A routine whose first argument is a record, and which holds that channel's numbers."""

    guard = "O2M_MAC16"

    def __init__(self, readout: Readout, *roles: str) -> None:
        super().__init__()
        self.readout = readout
        self.record, *self.own = map(self.take, ("record", *roles))
        self.bias = self.take("bias")
        self._top = self.take("bias_top") if readout.is_long else ""
        self._multiplier = self.take("multiplier") if readout.multiplies else ""
        self._addend = self.take("addend") if readout.multiplies else ""
        self.clamp = Clamp(self, readout.low, readout.high)

    def load_next(self, register: str, pointer: str) -> None:
        self.emit("ldinc", register, pointer, loads=(register,))

    def multiply(self, halves: str, a: str, b: str, then_load: tuple[str, ...] = ()) -> None:
        """Adds the product of a half of each, "l" or "h". `then_load` is as for `load_next`."""
        if a in ("m2", "m3") or b in ("m0", "m1"):  # Each of these can be only one of the factors.
            halves, a, b = halves[::-1], b, a
        kinds = "".join("d" if register[0] == "m" else "a" for register in (a, b))
        mnemonic = f"mula.{kinds}.{halves}{'.ldinc' * bool(then_load)}"
        self.emit(mnemonic, *then_load, a, b, loads=then_load[:1])

    def load_head(self, t: str) -> None:
        """The shift stays in SAR."""
        words = filter(None, (t, self.bias, self._multiplier, self._top))
        for index, register in enumerate(words):
            self.load(register, self.record, 4 * index)
        if self.readout.multiplies:
            self.emit("srai", self._addend, t, 8)
            self.emit("ssl", t)
            self.emit("sll", self._addend, self._addend)
            self.emit("srai", self._addend, self._addend, 1)
        self.emit("ssr", t)

    def start_sum(self) -> None:
        self.emit("wsr", self.bias, "acclo")
        if self.readout.is_long:
            self.emit("wsr", self._top, "acchi")

    def store_output(self, out: str, offset: int, t: str, u: str, restarts: bool = True) -> None:
        """Only a long sum uses the second temporary."""
        readout = self.readout
        self.emit("rsr", t, "acclo")
        if readout.is_long:
            self.emit("rsr", u, "acchi")
        if restarts:
            self.start_sum()
        if readout.multiplies:
            self.emit("muluh" if readout.is_long else "mulsh", t, t, self._multiplier)
            if readout.is_long:
                self.emit("mull", u, u, self._multiplier)
                self.emit("add", t, t, u)
            self.emit("add", t, t, self._addend)
        if readout.is_long and not readout.multiplies:
            self.emit("src", t, u, t)
        else:
            self.emit("sra", t, t)
        self.clamp.apply(t)
        self.emit(f"s{8 * readout.dtype.itemsize}i", t, out, offset)
