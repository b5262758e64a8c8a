"""Add, Mul and changes of format, summed in the wide lanes of QACC.

A factor of more than 16 bits is taken digit by digit, from the lowest, with a shift in between:
rounding down at each is the same as doing so once.
"""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from onnx2mcu.backend.conv.grid import VECTOR
from onnx2mcu.backend.isa.esp32s3.pie import Load, S3Pie, lane_kind
from onnx2mcu.backend.lanes.formula import Formula
from onnx2mcu.backend.lanes.unit import MapLoop
from onnx2mcu.ir.types import INT8, INT16, Array, limits

_LANES = VECTOR // 2
_UNIT_BITS = 14
"""Beyond its low bits, the offset is added as products with this power of two."""
_FACTORS, _UNIT, _TEMPORARY = ("q4", "q5"), "q6", "q7"
_UNIT_AT, _BOUNDS_AT = 1, 4
"""The routine's numbers are vectors: the sums' start, the unit, two of factors, and bounds."""


@dataclass
class _Stage:
    digits: dict[str, int]
    """The factor of each term: "a", "b", "ab" or "unit"."""
    shift: int
    """After its products."""


@dataclass
class _Plan:
    stages: list[_Stage] = field(default_factory=list)
    start: int = 0
    multiplies_directly: bool = False
    """The product of the inputs has no factor, and may take more than a lane."""

    @property
    def factors(self) -> list[int]:
        return list({digit: 0 for stage in self.stages for digit in stage.digits.values() if digit})


def _is_short(value: int) -> bool:
    return limits(INT16)[0] <= value <= limits(INT16)[1]


def _plan(formula: Formula) -> _Plan | None:
    plan = _Plan(multiplies_directly=formula.ab == 1)
    rest = {"a": formula.a, "b": formula.b, "ab": 0 if formula.ab == 1 else formula.ab}
    if rest["ab"] and INT16 in formula.x:
        return None
    shift = formula.shift
    while shift and not all(map(_is_short, rest.values())):
        bits = min(shift, 16)
        higher = {term: factor + (1 << bits - 1) >> bits for term, factor in rest.items()}
        plan.stages.append(
            _Stage({term: rest[term] - (higher[term] << bits) for term in rest}, bits)
        )
        rest, shift = higher, shift - bits
    plan.stages.append(_Stage(rest, shift))

    plan.start = formula.offset
    weights = accumulate((stage.shift for stage in plan.stages), initial=_UNIT_BITS)
    for stage, bits in reversed(list(zip(plan.stages, weights, strict=False))):
        if not _is_short(plan.start if bits == _UNIT_BITS else plan.start >> _UNIT_BITS):
            stage.digits["unit"] = min(plan.start + (1 << bits - 1) >> bits, limits(INT16)[1])
            plan.start -= stage.digits["unit"] << bits
    fits = all(map(_is_short, [plan.start, *plan.factors])) and len(plan.factors) <= 2 * _LANES
    return plan if fits and shift < 40 else None


def _numbers(formula: Formula, plan: _Plan) -> Array:
    factors = np.pad(plan.factors, (0, 2 * _LANES - len(plan.factors)))
    clamps = [bound for bound in formula.clamps if bound is not None]
    bounds = np.repeat(np.array(clamps, formula.y), VECTOR // formula.y.itemsize).view(INT16)
    return np.hstack([np.repeat([plan.start, 1 << _UNIT_BITS], _LANES), factors, bounds]).astype(
        INT16
    )


class _Mapping(S3Pie):
    def __init__(self, formula: Formula, plan: _Plan) -> None:
        super().__init__()
        self.formula, self.plan = formula, plan
        roles = "out", "a", "b", "numbers", "count", "temporary"
        self.out, *self.inputs, self.numbers, count, self.t = map(self.take, roles)
        self.halves = 2 if INT8 in (*formula.x, formula.y) else 1
        self.makes_products = bool(formula.ab) and not plan.multiplies_directly
        with self.function(), self.holding_constants():
            for index, register in enumerate((_UNIT, *_FACTORS)):
                self._load_numbers(register, _UNIT_AT + index)
            if self.makes_products:
                self.emit("ssai", 0)
            else:
                self.vector("zero.q", _TEMPORARY)
            with self.turns(count, 1, per_count=True):
                self._turn()

    def _load_numbers(self, register: str, index: int) -> None:
        self.emit("ld.qr", register, self.numbers, index * VECTOR, loads=(register,))

    def _turn(self) -> None:
        formula, pairs = self.formula, (("q0", "q1"), ("q2", "q3"))
        operands = list(zip(formula.x, self.inputs, pairs, strict=False))
        for dtype, pointer, pair in operands:
            for register in pair[: 1 if dtype == INT8 else self.halves]:
                self.load_vector(Load(register, pointer))
        if self.makes_products:
            self.vector("zero.q", _TEMPORARY)
        for dtype, _, pair in operands:
            if dtype == INT8:
                self.widen(*pair, _TEMPORARY)
        results = pairs[0][: self.halves]
        for a, b in zip(results, pairs[1], strict=False):
            self._compute(a, b)
        if formula.y == INT8:
            self.vector("vunzip.8", *results)
            results = results[:1]
        clamps = zip(("vmax", "vmin"), formula.clamps, strict=True)
        for index, name in enumerate(name for name, bound in clamps if bound is not None):
            self._load_numbers("q2", _BOUNDS_AT + index)
            for register in results:
                self.vector(f"{name}.{lane_kind(formula.y)}", register, register, "q2")
        for register in results:
            self.store_vector(register, self.out)

    def _compute(self, a: str, b: str) -> None:
        """The result takes the place of `a`. An int8 is in the low byte of each lane."""
        plan, registers = self.plan, {"a": a, "b": b, "ab": _TEMPORARY, "unit": _UNIT}
        if self.makes_products:
            self.vector("vmul.s16", _TEMPORARY, a, b)
        self.vector("ldqa.s16.128.ip", self.numbers, 0)
        if plan.multiplies_directly:
            self.multiply("s16.qacc", a, b)
        for stage in plan.stages:
            for term, digit in stage.digits.items():
                if digit:
                    vector, lane = divmod(plan.factors.index(digit), _LANES)
                    self.vector("vsmulas.s16.qacc", registers[term], _FACTORS[vector], lane)
            if stage is plan.stages[-1]:
                self.read_sums("s16", a, stage.shift, self.t)
            else:
                self._shift_sums(stage.shift)
        if self.formula.y == INT8:
            if max(map(abs, self.formula.extremes)) >> self.formula.shift >= (1 << 19) - 1:
                self.vector("mov.s16.qacc", a)
            self.read_sums("s8", a, 0, self.t, waits=False)

    def _shift_sums(self, bits: int) -> None:
        """There is no shift without a result, so that takes a register which is then restored."""
        if len(self.plan.factors) <= _LANES:
            self.read_sums("s16", _FACTORS[1], bits, self.t)
        else:
            self.read_sums("s16", _UNIT, bits, self.t)
            self._load_numbers(_UNIT, _UNIT_AT)


def map_loop(formula: Formula) -> MapLoop | None:
    if (plan := _plan(formula)) is None:
        return None
    code = _Mapping(formula, plan)
    return MapLoop(code, _LANES * code.halves, _numbers(formula, plan), alignment=VECTOR)
