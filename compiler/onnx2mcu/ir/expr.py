"""Scalar expressions, which an Elementwise node applies at every position.

Operands of a function have one type. Integers wrap, division truncates, and a division by zero
gives zero. Equal subexpressions are shared by identity and computed once.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import BOOL, FLOAT, Array, DType, limits


@stored_as("Expr", "function dtype args value")
@dataclass(frozen=True, eq=False)
class Expr:
    function: str
    """A key of FUNCTIONS, or arg, literal, cast, where or lookup."""
    dtype: DType
    args: tuple["Expr", ...] = ()
    value: Any = None
    """An arg's position, a literal's number, or a lookup's table."""

    @cached_property
    def evaluation(self) -> "_Evaluation":
        return _Evaluation(self)


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(np.power(a, b))
    whole = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, whole)


def _integer_root(a: Array) -> Array:
    return np.asarray(np.vectorize(lambda v: math.isqrt(max(int(v), 0)), [np.int64])(a))


def _bit_length(a: Array) -> Array:
    return np.asarray(np.vectorize(lambda v: max(int(v), 0).bit_length(), [np.int64])(a))


@dataclass(frozen=True)
class Function:
    arity: int
    kinds: str
    """The numpy kinds that it takes: b, i, u, f."""
    compute: Callable[..., Any]
    compares: bool = False


FUNCTIONS: Mapping[str, Function] = {
    "add": Function(2, "iuf", np.add),
    "sub": Function(2, "iuf", np.subtract),
    "mul": Function(2, "iuf", np.multiply),
    "div": Function(2, "iuf", _divide),
    "mod": Function(2, "iuf", np.mod),  # The divisor's sign.
    "fmod": Function(2, "iuf", np.fmod),  # The dividend's sign.
    "pow": Function(2, "iuf", _power),
    "min": Function(2, "biuf", np.minimum),  # A NaN wins.
    "max": Function(2, "biuf", np.maximum),
    "neg": Function(1, "if", np.negative),
    "abs": Function(1, "iuf", np.abs),
    "sign": Function(1, "iuf", np.sign),
    "equal": Function(2, "biuf", np.equal, compares=True),
    "less": Function(2, "iuf", np.less, compares=True),
    "less_equal": Function(2, "iuf", np.less_equal, compares=True),
    "not": Function(1, "b", np.logical_not),
    "and": Function(2, "biu", np.bitwise_and),
    "or": Function(2, "biu", np.bitwise_or),
    "xor": Function(2, "biu", np.bitwise_xor),
    "shl": Function(2, "iu", np.left_shift),  # The count lies within the type's width.
    "shr": Function(2, "iu", np.right_shift),  # Rounds down.
    "isqrt": Function(1, "i", _integer_root),  # Rounds down; 0 below zero.
    "bit_length": Function(1, "i", _bit_length),  # 0 at and below zero.
    "sqrt": Function(1, "f", np.sqrt),
    "exp": Function(1, "f", np.exp),
    "expm1": Function(1, "f", np.expm1),
    "log": Function(1, "f", np.log),
    "log1p": Function(1, "f", np.log1p),
    "sin": Function(1, "f", np.sin),
    "cos": Function(1, "f", np.cos),
    "asin": Function(1, "f", np.arcsin),
    "acos": Function(1, "f", np.arccos),
    "atan": Function(1, "f", np.arctan),
    "asinh": Function(1, "f", np.arcsinh),
    "acosh": Function(1, "f", np.arccosh),
    "tanh": Function(1, "f", np.tanh),
    "sigmoid": Function(1, "f", lambda a: 1 / (1 + np.exp(-a))),
    "erf": Function(1, "f", np.vectorize(math.erf, [np.float64])),
    "floor": Function(1, "f", np.floor),
    "ceil": Function(1, "f", np.ceil),
    "round": Function(1, "f", np.rint),  # Half to even.
}


def arg(position: int, dtype: DType) -> Expr:
    return Expr("arg", dtype, value=position)


def literal(number: float, dtype: DType) -> Expr:
    return Expr("literal", dtype, value=np.array(number, dtype).item())


def _of_one_type(name: str, operands: Sequence[Expr | float]) -> tuple[Expr, ...]:
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), FLOAT)
    args = tuple(x if isinstance(x, Expr) else literal(x, dtype) for x in operands)
    names = " and ".join(x.dtype.name for x in args)
    require(all(x.dtype == dtype for x in args), f"{name} needs operands of one type, not {names}")
    return args


def call(name: str, *operands: Expr | float) -> Expr:
    """A plain number takes the type of the other operand."""
    function, args = FUNCTIONS[name], _of_one_type(name, operands)
    assert len(args) == function.arity
    dtype = args[0].dtype
    require(dtype.kind in function.kinds, f"{name} is not defined for {dtype.name}")
    return Expr(name, BOOL if function.compares else dtype, args)


def cast(value: Expr, dtype: DType) -> Expr:
    """Integers wrap. A float is truncated and saturates, and NaN becomes zero."""
    return value if value.dtype == dtype else Expr("cast", dtype, (value,))


def where(condition: Expr, if_true: Expr | float, if_false: Expr | float) -> Expr:
    require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype.name}")
    choices = _of_one_type("where", (if_true, if_false))
    return Expr("where", choices[0].dtype, (condition, *choices))


def clamp(value: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return call("min", call("max", value, low), high)


def lookup(table: Array, index: Expr) -> Expr:
    """The index must lie in the table for every input: the C does not check it."""
    assert table.ndim == 1 and index.dtype.kind in "iu"
    return Expr("lookup", table.dtype, (index,), table)


def walk(root: Expr) -> Iterator[Expr]:
    """Every subexpression once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False)]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((operand, False) for operand in reversed(expr.args))


def substitute(root: Expr, arguments: Sequence[Expr]) -> Expr:
    """`root` with each arg replaced by the expression at its position."""
    new: dict[Expr, Expr] = {}
    for expr in walk(root):
        if expr.function == "arg":
            assert arguments[expr.value].dtype == expr.dtype
            new[expr] = arguments[expr.value]
        else:
            operands = tuple(new[operand] for operand in expr.args)
            new[expr] = Expr(expr.function, expr.dtype, operands, expr.value)
    return new[root]


def _convert(value: Array, dtype: DType) -> Array:
    if value.dtype.kind != "f" or dtype.kind not in "iu":
        return value.astype(dtype)
    (low, high), wide = limits(dtype), np.nan_to_num(value.astype(np.float64))
    inside = np.where((wide > low) & (wide < high), wide, 0).astype(dtype)
    return np.where(wide <= low, dtype.type(low), np.where(wide >= high, dtype.type(high), inside))


def _operation(expr: Expr) -> Callable[..., Any]:
    match expr.function:
        case "cast":
            return partial(_convert, dtype=expr.dtype)
        case "where":
            return np.where
        case "lookup":
            return partial(_look_up, expr.value)
    return FUNCTIONS[expr.function].compute


def _look_up(table: Array, index: Array) -> Any:
    assert index.min() >= 0
    return table[index]


class _Evaluation:
    """An expression laid out once as steps over numbered values, since it runs many times."""

    def __init__(self, root: Expr) -> None:
        places = {expr: place for place, expr in enumerate(walk(root))}
        self._start = [
            np.asarray(x.value, x.dtype) if x.function == "literal" else None for x in places
        ]
        self._args = [(at, x.value, x.dtype) for x, at in places.items() if x.function == "arg"]
        self._steps = [
            (at, _operation(x), [places[operand] for operand in x.args], x.dtype)
            for x, at in places.items()
            if x.args
        ]

    def run(self, inputs: Sequence[Array]) -> Array:
        values = self._start.copy()
        for place, position, dtype in self._args:
            values[place] = np.asarray(inputs[position], dtype)
        for place, operation, operands, dtype in self._steps:
            values[place] = np.asarray(operation(*[values[x] for x in operands]), dtype)
        return np.asarray(values[-1])


def evaluate(root: Expr, inputs: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return root.evaluation.run(inputs)
