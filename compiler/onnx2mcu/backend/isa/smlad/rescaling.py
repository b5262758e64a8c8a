"""The epilogue's forms as Thumb instructions, and the words of a record that they read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.conv.epilogue import ALWAYS_EXACT, Epilogue, Form, Method, plan_epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import Field
from onnx2mcu.backend.isa.smlad.thumb import Sum, Thumb
from onnx2mcu.ir.types import INT32, INT64, Array, limits

_SATURATIONS = (
    ("", 32, *limits(INT32)),
    *(("ssat", bits, -(1 << bits - 1), (1 << bits - 1) - 1) for bits in range(1, 32)),
    *(("usat", bits, 0, (1 << bits) - 1) for bits in range(1, 32)),
)


def one_word_methods(gains: range) -> list[Method]:
    return [Method("shift", gains=gains), Method("rounded", shifts=range(2, 33), gains=gains)]


def any_epilogue(job: Job, gains: range = range(1)) -> Epilogue | None:
    """None where an output takes more than 32 bits before it is clamped."""
    conv, methods = job.conv, [*one_word_methods(gains), Method("shift", 64, range(62))]
    if epilogue := plan_epilogue(conv, job.x.dtype, methods):
        return epilogue
    assert conv.rescale is not None
    extremes = conv.rescale.apply(np.array(conv.sum_range(job.x.dtype)) + conv.bias)
    fits = np.abs(extremes).max() <= limits(INT32)[1]
    return plan_epilogue(conv, job.x.dtype, [ALWAYS_EXACT]) if fits else None


def _scales(epilogue: Epilogue) -> dict[str, Array]:
    multiplier, shift, half = epilogue.multiplier, epilogue.shift, 1 << epilogue.shift >> 1
    if epilogue.form == "rounded":
        return {"multiplier": multiplier, "2^(32 - shift)": 1 << 32 - shift}
    full = {"multiplier": multiplier, "half": half, "half >> 32": half >> 32}
    further = {"further shift": np.maximum(shift - 32, 0)} if shift.max() > 32 else {}
    return (full if epilogue.form == "full" else {}) | {"shift": np.minimum(shift, 32)} | further


def _field(words: dict[str, Array]) -> Field:
    name = "{" + ", ".join(words) + "}" if len(words) > 1 else next(iter(words))
    return Field(name, np.stack(list(words.values()), axis=1).astype(INT32))


def record_fields(
    weights: Field, epilogue: Epilogue, correction: Array | int = 0
) -> tuple[Field, ...]:
    """A 32-bit sum may wrap on its way, so its corrected bias may too."""
    bias, scales = np.asarray(epilogue.bias + correction, INT64), _scales(epilogue)
    head = {"bias": bias} | ({"bias >> 32": bias >> 32} if epilogue.is_long else {})
    return _field(head), weights, _field(scales)


@dataclass(frozen=True)
class ThumbRescaling:
    """All of an Epilogue that the code depends on."""

    form: Form
    sum_words: int
    scales: tuple[str, ...]
    zero_point: int
    low: int
    high: int

    @staticmethod
    def of(epilogue: Epilogue) -> "ThumbRescaling":
        words, bounds = 1 + epilogue.is_long, (epilogue.low, epilogue.high)
        return ThumbRescaling(
            epilogue.form, words, (*_scales(epilogue),), epilogue.zero_point, *bounds
        )

    def emit(self, code: Thumb, sums: Sequence[Sum], a: str, b: str, zero: str) -> None:
        """Takes one channel's sums to outputs in their low words, by the record's next scales.

        `a` and `b` are free registers. For `rounded`, `zero` holds the zero point.
        """
        values = [total[0] for total in sums]
        if self.form == "rounded":
            code.load_next(code.record, (a, b))
            for value in values:
                code.emit("smmul", value, value, a)
                code.emit("smmlar", value, value, b, zero)
        if self.form == "full":
            _multiply_long(code, sums, a, b)
        if self.sum_words == 2:
            code.load_next(code.record, (a,))
            code.emit("rsb", b, a, "#32")
            for low, high in sums:
                code.emit("lsr", low, low, a)
                code.emit("lsl", high, high, b)
                code.emit("orr", low, low, high)
        if "further shift" in self.scales or (self.form, self.sum_words) == ("shift", 1):
            code.load_next(code.record, (a,))
            for value in values:
                code.emit("asr", value, value, a)
        if self.form == "full" and self.zero_point:
            code.constant(a, self.zero_point)
            for value in values:
                code.emit("add", value, a, size=2)
        self._clamp(code, values, a)

    def _clamp(self, code: Thumb, values: Sequence[str], free: str) -> None:
        """One saturating instruction, then a comparison for each bound that it does not give."""
        low, high = self.low, self.high
        mnemonic, bits, least, most = min(
            (entry for entry in _SATURATIONS if entry[2] <= low and high <= entry[3]),
            key=lambda entry: (entry[2] < low) + (high < entry[3]),
        )
        for value in values if mnemonic else ():
            code.emit(mnemonic, value, f"#{bits}", value)
        for condition, bound in [("lt", low)] * (least < low) + [("gt", high)] * (high < most):
            code.constant(free, bound)
            for value in values:
                code.emit("cmp", value, free, size=2)
                code.emit("it", condition, size=2)
                code.emit(f"mov{condition}", value, free, size=2)


def _multiply_long(code: Thumb, sums: Sequence[Sum], a: str, b: str) -> None:
    """sum * multiplier + half, in 64 bits."""
    code.load_next(code.record, (a,))
    for low, high in sums:
        code.emit("umull", low, b, low, a)
        code.emit("mla", high, high, a, b)
    code.load_next(code.record, (a, b))
    for low, high in sums:
        code.emit("adds", low, low, a)
        code.emit("adc", high, high, b)
