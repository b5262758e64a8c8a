"""Turns a float expression into integer arithmetic and tables."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import BOOL, FLOAT, Array, limits
from onnx2mcu.lowering.chains import Chain, chains_in, constants_in
from onnx2mcu.lowering.formats import Format, NoIntegerForm, common
from onnx2mcu.lowering.ranged import Ranged, choose, read
from onnx2mcu.lowering.tables import ROUNDING, WHOLE_TABLE, changing_part, tabulate
from onnx2mcu.lowering.weighted_sum import WeightedSum

_TABLE_POINTS = 1 << 17
_SURVEY_POINTS = 4097
_GUARD_BITS = 6
"""Fraction bits of an interpolated table for an 8-bit output, which then rounds only once."""
_TIE = 1e-4
"""A constant this near to a step counts as lying on it: float32 cannot tell them apart."""


class Translator:
    """Sums and products by constants stay exact. Other intermediate values get `bits` bits."""

    def __init__(self, root: ex.Expr, inputs: Sequence[Tensor], output: Format, bits: int) -> None:
        self._root, self._inputs, self._output, self._bits = root, inputs, output, bits
        self._rank = inputs[0].rank
        self._known = constants_in(root, inputs)
        self._chains = chains_in(root, inputs, self._known)
        self._reals: dict[ex.Expr, WeightedSum] = {}
        self._plains: dict[ex.Expr, ex.Expr] = {}
        self.rounds_inside = False
        """Set once an intermediate value is rounded, so that the result needs to be measured."""

    def translate(self) -> ex.Expr:
        if self._root.dtype != FLOAT:
            return self._plain(self._root)
        least, most = map(np.asarray, limits(self._output.dtype))
        return self._stored(self._root, least, most).as_type(self._output.dtype)

    def magnitude(self) -> float:
        return self._real(self._root).magnitude

    # The last steps work on stored values, where saturation and a clamp are one operation.

    def _stored(self, expr: ex.Expr, low: Array, high: Array) -> Ranged:
        output, rank = self._output, self._rank
        if expr in self._known:
            return Ranged.of(np.clip(output.nearest(self._known[expr], rank), low, high))
        if self._wants_table(expr) and output.quant.axis is None and not self._only_clamps(expr):
            return self._stored_table(self._chains[expr]).clamp(low, high)
        if expr.function == "where":
            condition, *choices = expr.args
            return choose(self._plain(condition), *(self._stored(x, low, high) for x in choices))
        if expr.function in ("min", "max"):
            is_min, (a, b) = expr.function == "min", sorted(expr.args, key=self._known.__contains__)
            if b in self._known:
                bound = np.clip(output.nearest(self._known[b], rank), low, high)
                return self._stored(a, low, bound) if is_min else self._stored(a, bound, high)
            first, second = self._stored(a, low, high), self._stored(b, low, high)
            return first.at_most(second) if is_min else first.at_least(second)
        return self._real(expr).stored(output, rank, low, high)

    def _only_clamps(self, expr: ex.Expr) -> bool:
        """Of a tensor that has the output's scale: two comparisons need no table."""
        while expr.function in ("min", "max") and expr.args[1] in self._known:
            expr = expr.args[0]
        quant = self._inputs[expr.value].quant if expr.function == "arg" else None
        return quant is not None and np.array_equal(quant.scale, self._output.quant.scale)

    def _wants_table(self, expr: ex.Expr) -> bool:
        chain = self._chains[expr]
        if chain.needs_table or chain.source.function != "arg":
            return chain.needs_table
        x = self._inputs[chain.source.value]
        is_byte = x.dtype.itemsize == 1 and x.quant is not None and x.quant.axis is None
        return is_byte and expr is self._root

    def _stored_table(self, chain: Chain) -> Ranged:
        output = self._output
        scale, zero = float(output.quant.scale), int(output.quant.zero_point)
        least, most = limits(output.dtype)
        reach = (least - zero) * scale, (most - zero) * scale
        index, reals = self._domain(chain, reach, scale / 4)
        if len(reals) <= WHOLE_TABLE:
            return tabulate(index, output.quant.quantize(chain.at(reals), output.dtype))
        steps = np.clip(chain.at(reals) / scale + zero, least, most)
        if output.dtype.itemsize > 1:
            return tabulate(index, steps).clamp(least, most)
        fine = tabulate(index, steps * 2**_GUARD_BITS, 2**_GUARD_BITS / 8)
        return fine.rounded_shift(_GUARD_BITS).clamp(least, most)

    def _domain(
        self, chain: Chain, reach: tuple[float, float], resolution: float
    ) -> tuple[Ranged, Array]:
        """The chain's source as an integer, and the real value of each number that it can be."""
        source = self._real(chain.source)
        (x, weight), *others = source.terms.items()
        scale, offset = common(weight), common(source.offset)
        if not others and scale and offset is not None and x.high - x.low <= _TABLE_POINTS:
            return x, np.arange(x.low, x.high + 1) * scale + offset
        step, (lows, highs) = source.finest_weight, source.bounds
        low, high = float(np.min(lows)), float(np.max(highs))
        if not math.isfinite(high - low):
            raise NoIntegerForm
        if not source.lies_on(step) or (high - low) / step > _TABLE_POINTS:
            self.rounds_inside = True
            survey = np.linspace(low, high, _SURVEY_POINTS)
            results = np.clip(chain.at(survey), *reach)
            first, last = changing_part(np.rint(results / resolution))
            low, high = survey[max(first - 1, 0)], survey[min(last + 1, _SURVEY_POINTS - 1)]
            points = _TABLE_POINTS >> (0 if self._output.dtype.itemsize > 1 else 3)
            step = _power_above((high - low) / points, step)
        index = source.rounded(step, round(low / step), round(high / step))
        return index, np.arange(index.low, index.high + 1) * step

    # Float values inside the expression.

    def _real(self, expr: ex.Expr) -> WeightedSum:
        if expr in self._known:
            return WeightedSum.constant(self._known[expr])
        if expr.function == "arg":
            expr = self._chains[expr].source
        if expr not in self._reals:
            chain = self._chains[expr]
            self._reals[expr] = self._table(chain) if chain.needs_table else self._arithmetic(expr)
        return self._reals[expr]

    def _table(self, chain: Chain) -> WeightedSum:
        self.rounds_inside = True
        survey = chain.at(np.linspace(*self._extremes(chain), _SURVEY_POINTS))
        largest = float(np.max(np.abs(survey[np.isfinite(survey)]), initial=1e-30))
        index, reals = self._domain(chain, (-largest, largest), largest / 2**self._bits)
        results = chain.at(reals)
        largest = float(np.max(np.abs(results[np.isfinite(results)]), initial=1e-30))
        step = _power_above(largest / 2**self._bits, 1.0)
        steps = np.clip(results, -largest, largest).clip(max=(2**self._bits - 1) * step) / step
        significant = 8 * self._output.dtype.itemsize + self._bits // 6
        tolerance = ROUNDING + np.abs(steps) / 2**significant
        return WeightedSum.scaled(tabulate(index, steps, tolerance), step)

    def _extremes(self, chain: Chain) -> tuple[float, float]:
        low, high = self._real(chain.source).bounds
        return float(np.min(low)), float(np.max(high))

    def _arithmetic(self, expr: ex.Expr) -> WeightedSum:
        name, args = expr.function, expr.args
        if name == "arg" and self._inputs[expr.value].quant is not None:
            return self._input(self._inputs[expr.value])
        if name == "cast":
            return WeightedSum.scaled(Ranged.of(self._plain(args[0])), 1)
        if name == "where":
            step, (a, b) = self._on_one_grid(*map(self._real, args[1:]))
            return WeightedSum.scaled(choose(self._plain(args[0]), a, b), step)
        match name, [self._real(operand) for operand in args]:
            case "add", [x, y]:
                return x + y
            case "sub", [x, y]:
                return x - y
            case "neg", [x]:
                return x.times(-1)
            case "mul", [x, y]:
                return self._product(x, y)
            case "pow", [x, y] if not y.terms and common(y.offset) == 2:
                return self._product(x, x)
            case "div", [x, y]:
                return self._quotient(x, y)
            case (("min" | "max"), [x, y]):
                step, (a, b) = self._on_one_grid(x, y)
                return WeightedSum.scaled(a.at_most(b) if name == "min" else a.at_least(b), step)
            case "abs", [x]:
                step, (a,) = self._on_one_grid(x)
                return WeightedSum.scaled(a.at_least(Ranged.of(0) - a).known(0, a.magnitude), step)
            case "sign", [x]:
                return WeightedSum.scaled(self._on_one_grid(x)[1][0].clamp(-1, 1), 1)
            case (("floor" | "ceil" | "round"), [x]):
                self.rounds_inside = True
                return WeightedSum.scaled(_to_whole(name, x), 1)
        raise NoIntegerForm

    def _input(self, x: Tensor) -> WeightedSum:
        held = Format.of(x)
        if held.quant.scale.min() <= self._output.magnitude:
            return WeightedSum.of(x)
        # The zero point of so coarse a tensor would drown the other terms' offsets in float64.
        return WeightedSum.scaled(Ranged.of(x) - held.zeros(x.rank), held.scales(x.rank))

    def _on_one_grid(self, *values: WeightedSum) -> tuple[Array, list[Ranged]]:
        """A step, and each value as a count of it: exactly, if they have few enough bits."""
        varying = [value for value in values if value.terms]
        finest = min((value.finest_weight for value in varying), default=1.0)
        weights = [np.abs(weight) for value in varying for weight in value.terms.values()]
        own = np.where(weights[0] > 0, weights[0], finest) if weights else np.ones(())
        for step in (np.asarray(finest), own):
            fits = all(x.times(1 / step).magnitude < 2 ** (self._bits + 2) for x in values)
            if fits and all(value.lies_on(step) for value in values):
                return step, [value.whole(step) for value in values]
        self.rounds_inside = True
        largest = max(value.magnitude for value in values)
        step = np.asarray(_power_above(largest / 2**self._bits, finest))
        return step, [value.whole(step) for value in values]

    def _product(self, x: WeightedSum, y: WeightedSum) -> WeightedSum:
        if not x.terms or not y.terms:
            return x.times(y.offset) if x.terms else y.times(x.offset)
        x_step, (a,) = self._on_one_grid(x)
        y_step, (b,) = (x_step, (a,)) if y is x else self._on_one_grid(y)
        return WeightedSum.scaled(a * b, x_step * y_step)

    def _quotient(self, x: WeightedSum, y: WeightedSum) -> WeightedSum:
        if not y.terms:
            return x.times(1 / y.offset)
        self.rounds_inside = True
        y_step, (divisor,) = self._on_one_grid(y)
        x = x.times(1 / y_step)
        # A power of two of the output's scale, so that storing the quotient is a shift.
        step = _power_above(x.magnitude / 4**self._bits, float(self._output.quant.scale.min()))
        dividend = x.whole(step)
        # Counting a zero divisor as one step makes x / 0 large, with the sign of x.
        nonzero = choose(divisor.compare("equal", 0), Ranged.of(1), divisor)
        return WeightedSum.scaled(dividend.divided(nonzero), step)

    # Values that were never floats: conditions, and integers that stand for themselves.

    def _plain(self, expr: ex.Expr) -> ex.Expr:
        if expr not in self._plains:
            self._plains[expr] = self._new_plain(expr)
        return self._plains[expr]

    def _new_plain(self, expr: ex.Expr) -> ex.Expr:
        if expr in self._known:
            value = self._known[expr]
            return (
                ex.literal(value.item(), expr.dtype) if value.size == 1 else read(constant(value))
            )
        if expr.function == "arg":
            return read(self._inputs[expr.value])
        if all(operand.dtype != FLOAT for operand in expr.args):
            return ex.Expr(
                expr.function, expr.dtype, tuple(map(self._plain, expr.args)), expr.value
            )
        reals = [self._real(operand) for operand in expr.args]
        if expr.function != "cast":
            return self._compared_with_zero(expr.function, reals[0] - reals[1])
        if expr.dtype == BOOL:
            return ex.call("not", self._compared_with_zero("equal", reals[0]))
        self.rounds_inside = True
        down, up = _to_whole("floor", reals[0]), _to_whole("ceil", reals[0])
        return (down.at_least(0) + up.at_most(0)).clamp(*limits(expr.dtype)).as_type(expr.dtype)

    def _compared_with_zero(self, name: str, value: WeightedSum) -> ex.Expr:
        if len(value.terms) == 1:
            ((x, weight),) = value.terms.items()
            if np.all(weight != 0):
                signed = x * np.sign(weight)
                edge = np.clip(-value.offset / np.abs(weight), signed.low - 1, signed.high + 1)
                below, above = np.floor(edge + _TIE), np.ceil(edge - _TIE)
                between = np.where(below == above, below, signed.high + 1)
                bound = {"less": above, "less_equal": below, "equal": between}[name]
                return signed.compare(name, bound)
        fine = _power_above(value.magnitude / 2**29, value.finest_weight)
        step = value.finest_weight if value.lies_on(value.finest_weight) else fine
        return value.whole(step).compare(name, 0)


def _to_whole(name: str, value: WeightedSum) -> Ranged:
    """floor, ceil, or round with halves to even."""
    tie = min(_TIE, value.finest_weight / 4)

    def nearest(moved_by: float) -> Ranged:
        return (value + WeightedSum.constant(moved_by)).whole(1, tie / 2)

    if name != "round":
        return nearest(tie - 0.5 if name == "floor" else 0.5 - tie)
    up, down = nearest(tie), nearest(-tie)
    return up - (up - down).known(0, 1) * up.low_bits(1)


def _power_above(size: float, unit: float) -> float:
    """The least power of two times `unit` that is at least `size`."""
    if not math.isfinite(size):
        raise NoIntegerForm
    return unit * 2.0 ** math.ceil(math.log2(size / unit)) if size > 0 else unit
