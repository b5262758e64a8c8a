"""Any function of one byte is a table of 256 values, which the byte indexes as it lies."""

import numpy as np

from onnx2mcu.backend.c_syntax import narrowest
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.types import FLOAT, UINT8, Array

_FREE = frozenset(("arg", "literal", "cast"))
_LOOKUP_STEPS = 2
_STEPS_PER_BYTE = 10
"""A new table must save about what it takes to fetch from flash."""


def _on_every_byte(expr: ex.Expr, known: dict[ex.Expr, Array]) -> Array | None:
    """None where a table would not be exact, as for a library's floats, or not be defined."""
    if expr.dtype == FLOAT or not all(operand in known for operand in expr.args):
        return None
    if expr.function == "arg":
        is_byte = expr.dtype.kind in "iu" and expr.dtype.itemsize == 1
        return np.arange(256).astype(expr.dtype) if is_byte else None
    operands = [known[operand] for operand in expr.args]
    if expr.function == "lookup" and not np.isin(operands[0], range(len(expr.value))).all():
        return None
    args = tuple(ex.arg(place, operand.dtype) for place, operand in enumerate(expr.args))
    return ex.evaluate(ex.Expr(expr.function, expr.dtype, args, expr.value), operands)


def _as_table(part: ex.Expr, values: Array, count: int) -> ex.Expr | None:
    steps = list(ex.walk(part))
    args = {step.value: step for step in steps if step.function == "arg"}
    if len(args) != 1 or values.dtype.kind not in "iu":
        return None
    table = min(values, narrowest(values), key=lambda table: table.nbytes)
    replaced = [step.value.nbytes for step in steps if step.function == "lookup"]
    saved = sum(step.function not in _FREE for step in steps) + len(replaced) - _LOOKUP_STEPS
    if saved <= 0 or saved * count < _STEPS_PER_BYTE * (table.nbytes - sum(replaced)):
        return None
    (byte,) = args.values()
    return ex.cast(ex.lookup(table, ex.cast(byte, UINT8)), part.dtype)


def with_byte_tables(root: ex.Expr, count: int) -> ex.Expr:
    """The same values, sooner if it is worked out `count` times."""
    known: dict[ex.Expr, Array] = {}
    new: dict[ex.Expr, ex.Expr] = {}
    for expr in ex.walk(root):
        table = None
        if (values := _on_every_byte(expr, known)) is not None:
            known[expr] = values
            table = _as_table(expr, values, count) if values.ndim else None
        operands = tuple(new[operand] for operand in expr.args)
        new[expr] = table or ex.Expr(expr.function, expr.dtype, operands, expr.value)
    return new[root]
