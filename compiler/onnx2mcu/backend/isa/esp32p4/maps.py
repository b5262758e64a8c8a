"""Add and Mul in QACC: each input times a factor, which is one lane of a register."""

from typing import NamedTuple

import numpy as np

from onnx2mcu.backend.isa.esp32p4.pie import VECTOR, P4Pie, kind_of
from onnx2mcu.backend.lanes.formula import Formula
from onnx2mcu.backend.lanes.unit import MapLoop
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, DType

_DIGIT_BITS = 15
_FACTORS, _JUNK, _PRODUCT = "q5", "q6", "q7"
_FACTORS_AT, _OFFSET_AT, _CLAMPS_AT = 0, VECTOR, 2 * VECTOR


class _Digit(NamedTuple):
    """A part of a term's factor."""

    position: int
    """The power of two that it stands for."""
    term: int
    """0 and 1 are the inputs, and 2 their product."""
    value: int


def _digits(factors: tuple[int, int, int]) -> list[_Digit]:
    """From the lowest position up, with the highest as low as it can be."""
    top = max(max(abs(factor).bit_length() for factor in factors) - _DIGIT_BITS, 0)
    positions = [*range(0, top, _DIGIT_BITS), top]
    digits = []
    for position, following in zip(positions, [*positions[1:], None], strict=True):
        for term, factor in enumerate(factors):
            value = factor >> position
            if following is not None:
                value %= 1 << following - position
            if value:
                digits.append(_Digit(position, term, value))
    return digits


class _Map(P4Pie):
    def __init__(self, formula: Formula, lanes: DType, digits: list[_Digit]) -> None:
        super().__init__()
        self.formula, self.lanes, self.digits = formula, lanes, digits
        self.out, a, b, self.numbers, end = map(self.take, ("out", "a", "b", "numbers", "count"))
        inputs = list(zip((a, b), formula.x, (("q0", "q1"), ("q2", "q4")), strict=False))
        self.values = 16 if INT8 in (*formula.x, formula.y) else 8
        halves = self.values * lanes.itemsize // VECTOR
        steps = {self.out: self.values * formula.y.itemsize, self.numbers: 0}
        steps |= {pointer: self.values * dtype.itemsize for pointer, dtype, _ in inputs}
        self.scale(end, end, steps[self.out])
        self.emit("add", end, end, self.out)
        self.load(_FACTORS, self.numbers, _FACTORS_AT)
        self.seek(self.numbers, _OFFSET_AT)
        with self.until(self.out, end, steps):
            for pointer, dtype, vectors in inputs:
                if dtype != lanes:
                    self.load_widened(*vectors, pointer, 0)
                else:
                    for half in range(halves):
                        self.load(vectors[half], pointer, VECTOR * half)
            for half in range(halves):
                self._compute(("q0", "q1")[half], ("q2", "q4")[half])
            if formula.y != lanes:
                self.op("vunzip.8", "q0", "q1")
            for number in range(steps[self.out] // VECTOR):
                self._clamp_and_store(("q0", "q1")[number], VECTOR * number)
        self.finish()

    def _compute(self, first: str, second: str) -> None:
        """Leaves the result in `first`."""
        formula, kind, position = self.formula, kind_of(self.lanes), 0
        if formula.ab not in (0, 1):
            self.op("zero.qacc")
            self.op("vmulas.s16.qacc", first, second)
            self.op("srcmb.s16.qacc", _PRODUCT, self.constant(0), 1)
        self.load_sums(self.numbers, _OFFSET_AT, step=0)
        if formula.ab == 1:
            self.op(f"vmulas.{kind}.qacc", first, second)
        for lane, digit in enumerate(self.digits):
            if digit.position > position:
                self.op("srcmb.s16.qacc", _JUNK, self.constant(digit.position - position), 1)
                position = digit.position
            self.op(f"vsmulas.{kind}.qacc", (first, second, _PRODUCT)[digit.term], _FACTORS, lane)
        # The int8 form sees the low word of a 64-bit sum as an even lane.
        shift = self.constant(formula.shift - position)
        self.op(f"srcmb.{kind_of(formula.y)}.qacc", first, shift, 1)

    def _clamp_and_store(self, q: str, offset: int) -> None:
        for number, function in enumerate(("vmax", "vmin")):
            if self.formula.clamps[number] is not None:
                self.load(_JUNK, self.numbers, _CLAMPS_AT + VECTOR * number)
                self.op(f"{function}.{kind_of(self.formula.y)}", q, q, _JUNK)
        self.store(q, self.out, offset)


def map_loop(formula: Formula) -> MapLoop | None:
    has_product, is_narrow = formula.ab not in (0, 1), INT16 not in formula.x
    digits = _digits((formula.a, formula.b, formula.ab * has_product))
    top = max((digit.position for digit in digits), default=0)
    reach = max(map(abs, formula.extremes)) >> top
    if len(digits) > 8 or not 0 <= formula.shift - top < 32 or top >= 32:
        return None
    if (has_product and not is_narrow) or (formula.y == INT8 and reach >= 2**31):
        return None
    is_small = max(abs(formula.a), abs(formula.b)) < 128 and not (has_product or formula.is_long)
    lanes = INT8 if is_narrow and is_small and formula.y == INT8 else INT16
    factors, sums = np.zeros(VECTOR // lanes.itemsize, lanes), INT32 if lanes == INT8 else INT64
    factors[: len(digits)] = [digit.value for digit in digits]
    filled = (formula.offset, sums), (formula.low, formula.y), (formula.high, formula.y)
    vectors = [factors, *(np.full(VECTOR // t.itemsize, value, t) for value, t in filled)]
    code = _Map(formula, lanes, digits)
    return MapLoop(code, code.values, np.concatenate([vector.view(INT16) for vector in vectors]))
