"""Recognizes an integer Add, Mul or change of format in an expression."""

from dataclasses import dataclass, replace
from itertools import product

from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.types import INT8, INT16, DType, limits

_Terms = dict[tuple[int, ...], int]
"""A polynomial: the factor of each product of args."""
_LONGEST = 32
"""No longer expression is of this form, and the search recurses."""


@dataclass(frozen=True)
class Formula:
    """y = clamp((a * x[0] + b * x[1] + ab * x[0] * x[1] + offset) >> shift, low, high)

    It holds in exact arithmetic. Each x, and y, is int8 or int16.
    """

    x: tuple[DType, ...]
    """One or two."""
    y: DType
    a: int
    b: int
    ab: int
    offset: int
    shift: int
    low: int
    high: int

    @property
    def extremes(self) -> tuple[int, int]:
        """Of the sum, before it is shifted."""
        seconds = limits(self.x[1]) if len(self.x) > 1 else (0,)
        sums = [
            self.a * x0 + self.b * x1 + self.ab * x0 * x1 + self.offset
            for x0, x1 in product(limits(self.x[0]), seconds)
        ]
        return min(sums), max(sums)

    @property
    def is_long(self) -> bool:
        """Some partial sum may take more than a word."""
        x0, x1 = (-limits(dtype)[0] for dtype in (self.x[0], self.x[-1]))
        terms = self.a * x0, self.b * x1, self.ab * x0 * x1, self.offset
        return sum(map(abs, terms)) >= 2**31

    @property
    def clamps(self) -> tuple[int | None, int | None]:
        """The bounds that bind, where saturating to the type of y does not see to them."""
        (least, most), (lowest, highest) = self.extremes, limits(self.y)
        return (
            self.low if self.low > max(least >> self.shift, lowest) else None,
            self.high if self.high < min(most >> self.shift, highest) else None,
        )


class _OtherForm(Exception):
    pass


class _Reader:
    def __init__(self, root: Expr) -> None:
        self.types = {e.value: e.dtype for e in walk(root) if e.function == "arg"}
        self.terms: _Terms = {}
        self.shift = 0

    def bounds(self, expr: Expr) -> tuple[int, int]:
        """Of the clamps and casts around a shifted polynomial, which it notes."""
        function, args = expr.function, expr.args
        number = args[1].value if len(args) == 2 and args[1].function == "literal" else None
        if function == "cast":
            return _within(self.bounds(args[0]), expr.dtype)
        if function in ("min", "max") and number is not None:
            low, high = (
                (min if function == "min" else max)(end, number) for end in self.bounds(args[0])
            )
            return low, high
        if function == "shr" and number is not None:
            expr, self.shift = args[0], number
        self.terms = self._polynomial(expr)
        low, high = self._extremes(self.terms)
        return low >> self.shift, high >> self.shift

    def _polynomial(self, expr: Expr) -> _Terms:
        parts = [self._polynomial(operand) for operand in expr.args]
        terms: _Terms = {}
        match expr.function:
            case "arg":
                terms = {(expr.value,): 1}
            case "literal":
                terms = {(): expr.value}
            case "cast":
                terms = parts[0]
            case "neg":
                terms = {key: -factor for key, factor in parts[0].items()}
            case "add" | "sub":
                sign = 1 if expr.function == "add" else -1
                keys = parts[0] | parts[1]
                terms = {key: parts[0].get(key, 0) + sign * parts[1].get(key, 0) for key in keys}
            case "mul":
                for (left, m), (right, n) in product(parts[0].items(), parts[1].items()):
                    key = tuple(sorted(left + right))
                    terms[key] = terms.get(key, 0) + m * n
            case _:
                raise _OtherForm
        if any(len(key) > 2 for key in terms):
            raise _OtherForm
        _within(self._extremes(terms), expr.dtype)
        return terms

    def _extremes(self, terms: _Terms) -> tuple[int, int]:
        """Each term by itself, which can only overstate them."""
        low = high = 0
        for key, factor in terms.items():
            ends = [factor]
            for position in key:
                ends = [end * limit for end in ends for limit in limits(self.types[position])]
            low, high = low + min(ends), high + max(ends)
        return low, high


def _within(bounds: tuple[int, int], dtype: DType) -> tuple[int, int]:
    """Otherwise the expression may wrap, and is no polynomial."""
    if bounds[0] < limits(dtype)[0] or bounds[1] > limits(dtype)[1]:
        raise _OtherForm
    return bounds


def formula_of(root: Expr) -> tuple[Formula, tuple[int, ...]] | None:
    """With the position of the arg that each x is. In a square, both are the same."""
    steps, reader = list(walk(root)), _Reader(root)
    if len(steps) > _LONGEST or any(step.dtype.kind != "i" for step in steps):
        return None
    if not all(dtype in (INT8, INT16) for dtype in (root.dtype, *reader.types.values())):
        return None
    try:
        low, high = reader.bounds(root)
    except _OtherForm:
        return None
    terms = reader.terms
    args = next((key for key in terms if len(key) == 2), tuple(sorted(reader.types)))
    if len(args) not in (1, 2) or set(terms) - {(), args, args[:1], args[1:]}:
        return None
    types = tuple(reader.types[position] for position in args)
    a, offset = terms.get(args[:1], 0), terms.get((), 0)
    formula = Formula(types, root.dtype, a, 0, 0, offset, reader.shift, low, high)
    if len(args) == 2:
        b = terms.get(args[1:], 0) if args[0] != args[1] else 0
        formula = replace(formula, b=b, ab=terms.get(args, 0))
    return formula, args
