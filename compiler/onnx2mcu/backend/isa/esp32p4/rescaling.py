"""From the sums in QACC to a block's outputs.

QACC shifts each lane by its own count, which is the whole rule for exponents. It multiplies only
16 bits by 16, so a sum that needs a multiplier goes through memory, and comes back as two halves.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2mcu.backend.conv.epilogue import Epilogue, Method, plan_epilogue
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.isa.esp32p4.pie import VECTOR, P4Pie, kind_of
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, Array, DType, limits

_HALF = 1 << 15
"""Added to a sum, so that its halves are both signed once the low one's top bit is flipped."""
_QUARTER_BITS = 14
_MULTIPLYING = tuple(
    Method("high", shifts=range(1, 32), gains=range(gain, gain + 1), margin=_HALF)
    for gain in range(_QUARTER_BITS + 1)
)
_LOW, _HIGH, _FLIP, _KEPT = "q0", "q1", "q7", "q6"


@dataclass(frozen=True, eq=False)
class Rescaling:
    epilogue: Epilogue
    values: DType
    """Of what is multiplied: int8 has 16 sums of 32 bits, and int16 has 8 of 64."""
    y: DType
    by_bytes: bool
    """int16 inputs are multiplied as int8, with 128 taken from each."""
    spares_flash: bool
    """Each record serves one pixel, so a vector less in it is worth an instruction more."""

    @staticmethod
    def of(conv: Conv, x: DType, values: DType, spares_flash: bool) -> "Rescaling | None":
        shifting = Method("shift", margin=_HALF) if values == INT8 else Method("shift", bits=64)
        epilogue = plan_epilogue(conv, x, (shifting, *_MULTIPLYING))
        if epilogue is None:
            return None
        rescaling = Rescaling(epilogue, values, conv.dtype, x != values == INT8, spares_flash)
        if rescaling.by_bytes and np.abs(conv.sum_range(x)).max() >= 2**31:
            return None  # The high bytes' products are summed without the bias.
        fits = all(np.array_equal(v.astype(INT16), v) for v in rescaling.factors.values())
        return rescaling if fits else None

    @property
    def lanes(self) -> int:
        return VECTOR // self.values.itemsize

    @property
    def multiplies(self) -> bool:
        return self.epilogue.form == "high"

    @property
    def in_halves(self) -> bool:
        return self.multiplies or self.y.itemsize > self.values.itemsize

    @property
    def gain(self) -> int:
        """Doublings of the sums, for a ratio so large that it would leave nothing to shift."""
        return int(self.epilogue.gain[0])

    @property
    def offset(self) -> int:
        """Of each sum, after its gain."""
        return _HALF * self.in_halves

    @cached_property
    def _bias_and_shift(self) -> tuple[Array, Array]:
        bias, shift, gain = self.epilogue.bias, self.epilogue.shift, self.gain
        if gain > 3:
            # A constant channel's bias has only 3 spare bits, so its shift takes the rest.
            varies = self.epilogue.weights.any(axis=(1, 2, 3))
            bias, shift = (
                np.where(varies, bias, bias << gain - 3),
                np.where(varies, shift, gain - 2),
            )
        taken = 128 * self.by_bytes * self.epilogue.weights.sum(axis=(1, 2, 3), dtype=INT64)
        return (bias + self.offset >> gain) + taken, shift

    @cached_property
    def factors(self) -> dict[str, Array]:
        """multiplier = high * 2^16 + low + more, and addend = count * step - less."""
        if not self.multiplies:
            return {}
        multiplier, shift = self.epilogue.multiplier, self._bias_and_shift[1]
        high = np.minimum(multiplier + _HALF >> 16, _HALF - 1)
        low = np.minimum(multiplier - (high << 16), _HALF - 1)
        more = multiplier - (high << 16) - low
        addend = 2 * self.epilogue.zero_point + 1 << shift - 1
        bits = np.minimum(shift - 1, _QUARTER_BITS)
        bits = np.where(np.abs(addend >> bits) < _HALF, bits, _QUARTER_BITS)
        factors = {"low": low, "more": more // 2, "most": more - more // 2, "high": high}
        if self.spares_flash and np.abs(addend).max() < _HALF:
            factors["less"] = -addend
        else:
            factors |= {"count": addend >> bits, "step": 1 << bits, "less": -(addend % (1 << bits))}
        optional = ("more", "most", "less")
        return {key: v for key, v in factors.items() if key not in optional or v.any()}

    @property
    def clamped(self) -> DType:
        """The lanes in which the outputs are clamped."""
        return self.y if self.in_halves else self.values

    @property
    def clamps(self) -> dict[str, int]:
        """Those that saturation does not see to."""
        bounds = {"least": self.epilogue.low, "greatest": self.epilogue.high}
        ends = zip(bounds.items(), limits(self.clamped), strict=True)
        return {name: bound for (name, bound), end in ends if bound != end}

    @property
    def bias(self) -> Field:
        return Field(
            "bias", self._bias_and_shift[0].astype(INT32 if self.values == INT8 else INT64)
        )

    @property
    def fields(self) -> list[Field]:
        """What follows the weights in a record. Each is one vector, or one for each half."""
        shift = self._bias_and_shift[1].astype(INT16 if self.in_halves else self.values)
        fields = [Field(key, values.astype(INT16)) for key, values in self.factors.items()]
        copies = max(VECTOR // (self.lanes * self.clamped.itemsize), 1)
        bounds = {k: np.full((len(shift), copies), v, self.clamped) for k, v in self.clamps.items()}
        return [*fields, Field("shift", shift), *(Field(k, v, step=1) for k, v in bounds.items())]


class Outputs:
    """Writes the instructions of a Rescaling. `numbers` points into the record."""

    def __init__(self, code: P4Pie, rescaling: Rescaling, packing: Packing, numbers: str) -> None:
        self.code, self.rescaling, self.packing, self.numbers = code, rescaling, packing, numbers
        self._held: dict[str, str] = {}

    def prepare(self) -> None:
        """Once for a call."""
        if self.rescaling.in_halves:
            self.code.splat(_FLIP, _HALF, INT16)
            if not self.rescaling.multiplies:
                self.code.splat("q5", 1 << _QUARTER_BITS, INT16)

    def hold(self, spare: list[str]) -> bool:
        """Loads a block's numbers into registers, and says whether that leaves none to load."""
        names = [] if self.rescaling.in_halves else ["shift", *self.rescaling.clamps]
        self._held = {}
        self._held = {name: self._load(q, name) for name, q in zip(names, spare, strict=False)}
        return 0 < len(names) == len(self._held)

    @property
    def first_load(self) -> int | None:
        """The offset of the first number that each pixel loads."""
        names = (field.name for field in self.rescaling.fields if field.name not in self._held)
        return next(map(self.packing.offset_of, names), None)

    def store(self, out: str, channels: int, unit: int) -> None:
        """The first `channels` lanes, to an address that is a multiple of `unit`."""
        code, rescaling = self.code, self.rescaling
        size = channels * rescaling.y.itemsize
        if not rescaling.in_halves:
            code.op(f"srcmb.{kind_of(rescaling.values)}.q.qacc", "q0", self._load("q1", "shift"), 1)
            self._clamp("q0")
            if rescaling.y != rescaling.values:
                code.op("vunzip.8", "q0", "q1")
            code.store("q0", out, 0, size, unit)
            return
        halves = -(-channels // 8)
        code.store_sums(code.spill, 0, 2 * halves if rescaling.values == INT8 else 4)
        for half in range(halves):
            result = "q0" if half else _KEPT
            self._split(half)
            (self._multiply if rescaling.multiplies else self._join)(half, result)
            if rescaling.y == INT16:
                self._clamp(result, half)
                code.store(result, out, VECTOR * half, min(size - VECTOR * half, VECTOR), unit)
        code.seek(code.spill, 0)
        if rescaling.y == INT8:
            code.op("vunzip.8", _KEPT, "q0")
            self._clamp(_KEPT)
            code.store(_KEPT, out, 0, size, unit)

    def _load(self, q: str, name: str, half: int = 0) -> str:
        if name in self._held:
            return self._held[name]
        self.code.load(q, self.numbers, self.packing.offset_of(name) + VECTOR * half)
        return q

    def _clamp(self, q: str, half: int = 0) -> None:
        for name in self.rescaling.clamps:
            function = f"{'vmax' if name == 'least' else 'vmin'}.{kind_of(self.rescaling.clamped)}"
            self.code.op(function, q, q, self._load("q1", name, half))

    def _split(self, half: int) -> None:
        """Eight sums, as high * 2^16 + low."""
        code, is_long = self.code, self.rescaling.values == INT16
        parts = [_LOW, _HIGH, "q2", "q4"] if is_long else [_LOW, _HIGH]
        for number, q in enumerate(parts):
            code.load(q, code.spill, VECTOR * (2 * half + number))
        for q in parts * self.rescaling.gain:
            code.op("vadd.s32", q, q, q)
        code.op("vunzip.16", _LOW, _HIGH)
        if is_long:
            for pair in ("q2", "q4"), (_LOW, "q2"), (_HIGH, "q4"):
                code.op("vunzip.16", *pair)
        code.op("xorq", _LOW, _LOW, _FLIP)

    def _join(self, half: int, result: str) -> None:
        self.code.op("mov.s16.qacc", _LOW)
        for turn in range(1 << 16 - _QUARTER_BITS):
            self._product(_HIGH, "q5")
            if turn == 0:
                self._load("q2", "shift", half)
        self.code.op("srcmb.s16.q.qacc", result, "q2", 1)

    def _multiply(self, half: int, result: str) -> None:
        """Long multiplication, which drops 16 bits after each column."""
        code, factors = self.code, self.rescaling.factors
        extra = [name for name in ("more", "most") if name in factors]
        self._load("q2", "low", half)
        code.op("zero.qacc")
        self._product(_LOW, "q2")
        self._load("q4", "high", half)
        for name in extra:
            self._product(_LOW, self._load("q5", name, half))
        code.op("srcmb.s16.qacc", "q5", code.constant(16), 1)
        for name in extra:
            self._product(_HIGH, self._load("q5", name, half))
        self._product(_HIGH, "q2")
        self._load("q2", "count" if "count" in factors else "less", half)
        self._product(_LOW, "q4")
        if "count" in factors:
            self._load("q5", "step", half)
        code.op("srcmb.s16.qacc", _LOW, code.constant(16), 1)
        self._product(_HIGH, "q4")
        self._load("q4", "shift", half)
        if "count" in factors:
            self._product("q2", "q5")
            if "less" in factors:
                self._load("q2", "less", half)
        if "less" in factors:
            code.op("vcmp.eq.s16", "q5", "q5", "q5")  # All lanes are -1.
            self._product("q2", "q5")
        # The int8 form sees the low word of each sum as an even lane.
        code.op(f"srcmb.{kind_of(self.rescaling.y)}.q.qacc", result, "q4", 1)

    def _product(self, first: str, second: str) -> None:
        self.code.op("vmulas.s16.qacc", first, second)
