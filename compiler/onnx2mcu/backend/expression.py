"""An Expr as a list of statements for templates/kernels/expression.j2."""

from dataclasses import dataclass
from typing import Literal

from onnx2mcu.backend.c_syntax import c_number, c_type
from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, Array, DType

Syntax = Literal["arg", "lookup", "choice", "prefix", "infix", "call"]

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BOUNDS = {"min": "o2m_at_most", "max": "o2m_at_least"}
_LIBM = {"round": "rintf", "abs": "fabsf"} | {
    name: f"{name}f"
    for name in (
        "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "asin", "acos", "atan",
        "asinh", "acosh", "erf", "floor", "ceil", "pow", "fmod",
    )
}  # fmt: skip


@dataclass(frozen=True)
class Statement:
    """It defines one variable."""

    name: str
    ctype: str
    syntax: Syntax
    operator: int | str
    """An arg's position, the key of a lookup's table, or C's operator or function."""
    operands: tuple[str, ...]


@dataclass(frozen=True)
class Statements:
    statements: tuple[Statement, ...]
    result: str
    tables: dict[str, Array]
    used: frozenset[int]
    """The positions of the args that it reads."""


def _suffix(dtype: DType) -> str:
    """As in onnx2mcu_math.h."""
    return "u8" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def _seldom_binds(expr: Expr, zero: int) -> bool:
    """A fixed bound only saturates, unless it is the floor of a ReLU."""
    if expr.function not in _BOUNDS or expr.dtype != INT32 or expr.args[1].function != "literal":
        return False
    return expr.function == "min" or expr.args[1].value not in (0, zero)


def _spelling(expr: Expr, zero: int) -> tuple[Syntax, int | str]:
    function = expr.function
    if function == "arg":
        return "arg", expr.value
    taken = expr.args[-1].dtype
    if function == "where":
        return "choice", "?"
    if function == "not":
        return "prefix", "!"
    if function == "cast" and expr.dtype == BOOL:
        return "prefix", "0 != "
    if function == "cast" and taken == FLOAT:
        return "call", f"o2m_truncate_{_suffix(expr.dtype)}"
    if function == "cast":
        return "prefix", f"({c_type(expr.dtype)})"
    if taken == FLOAT and function in _INFIX:
        return "infix", _INFIX[function]
    if taken == FLOAT and function in _LIBM:
        return "call", _LIBM[function]
    if _seldom_binds(expr, zero):
        return "call", _BOUNDS[function]
    return "call", f"o2m_{function}_{_suffix(taken)}"


def statements_of(root: Expr, zero: int = 0) -> Statements:
    """`zero` is the result that stands for 0.0."""
    names: dict[Expr, str] = {}
    statements: list[Statement] = []
    tables: dict[str, Array] = {}
    for expr in walk(root):
        if expr.function == "literal":
            names[expr] = c_number(expr.value, expr.dtype)
            continue
        if expr.function == "lookup":
            tables[key := f"table{len(tables)}"] = expr.value
            spelling: tuple[Syntax, int | str] = "lookup", key
        else:
            spelling = _spelling(expr, zero)
        names[expr] = f"v{len(statements)}"
        operands = tuple(names[operand] for operand in expr.args)
        statements.append(Statement(names[expr], c_type(expr.dtype), *spelling, operands))
    used = frozenset(s.operator for s in statements if isinstance(s.operator, int))
    return Statements(tuple(statements), names[root], tables, used)
