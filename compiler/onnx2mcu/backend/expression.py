"""An Expr as a list of steps for templates/kernels/expression.j2."""

from dataclasses import dataclass

from onnx2mcu.backend.c_syntax import c_number, c_type
from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.types import BOOL, Array, DType


@dataclass(frozen=True)
class Step:
    name: str
    function: str
    ctype: str
    suffix: str
    """Of the result's type, as in onnx2mcu_math.h."""
    operands: tuple[str, ...]
    operand_suffix: str
    source: int | str | None
    """An arg's position, or the key of a lookup's table."""


@dataclass(frozen=True)
class Steps:
    steps: tuple[Step, ...]
    result: str
    tables: dict[str, Array]
    used: frozenset[int]


def _suffix(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def steps_of(root: Expr) -> Steps:
    names: dict[Expr, str] = {}
    steps: list[Step] = []
    tables: dict[str, Array] = {}
    for expr in walk(root):
        if expr.function == "literal":
            names[expr] = c_number(expr.value, expr.dtype)
            continue
        source = expr.value
        if expr.function == "lookup":
            source = f"table{len(tables)}"
            tables[source] = expr.value
        names[expr] = f"v{len(steps)}"
        operands = tuple(names[operand] for operand in expr.args)
        taken = _suffix(expr.args[-1].dtype) if expr.args else ""
        kind = c_type(expr.dtype), _suffix(expr.dtype)
        steps.append(Step(names[expr], expr.function, *kind, operands, taken, source))
    used = frozenset(step.source for step in steps if isinstance(step.source, int))
    return Steps(tuple(steps), names[root], tables, used)
