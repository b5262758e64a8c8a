"""What the form of an Elementwise node says about how it responds to scaling."""

from collections.abc import Collection

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.types import FLOAT, Array

SlopeAndOffset = tuple[Array, Array]
"""The slope and the intercept."""

_KEEP_DEGREE = {"add", "sub", "min", "max", "neg", "abs"}
_COMPARISONS = {"less", "less_equal", "equal"}


def variables(node: Node) -> list[Tensor]:
    return list(dict.fromkeys(x for x in node.inputs if x.data is None))


def is_function_of_one(node: Node) -> bool:
    """One table could stand for it."""
    return isinstance(node.op, Elementwise) and len(node.inputs) == 1


def _common_degree(operands: tuple[ex.Expr, ...], degrees: dict[ex.Expr, int]) -> int | None:
    found = {degrees[x] for x in operands if not (x.function == "literal" and x.value == 0)}
    return None if len(found) > 1 else max(found, default=0)


def _degree(expr: ex.Expr, degrees: dict[ex.Expr, int]) -> int | None:
    operands = [degrees[operand] for operand in expr.args]
    match expr.function:
        case "mul":
            return operands[0] + operands[1]
        case "div":
            return operands[0] - operands[1]
        case "where":
            return _common_degree(expr.args[1:], degrees)
        case name if name in _KEEP_DEGREE:
            return _common_degree(expr.args, degrees)
        case name if name in _COMPARISONS:
            return None if _common_degree(expr.args, degrees) is None else 0
    return None if any(operands) else 0


def is_proportional(node: Node, scaled: Collection[Tensor]) -> bool:
    """A positive factor on the `scaled` inputs comes out as the same factor on the result."""
    assert isinstance(node.op, Elementwise)
    degrees: dict[ex.Expr, int] = {}
    for expr in ex.walk(node.op.expr):
        is_arg = expr.function == "arg"
        degree = int(node.inputs[expr.value] in scaled) if is_arg else _degree(expr, degrees)
        if degree is None:
            return False
        degrees[expr] = degree
    return degrees[node.op.expr] == 1


def _line(expr: ex.Expr, operands: list[SlopeAndOffset], node: Node) -> SlopeAndOffset | None:
    zero, one = np.zeros(()), np.ones(())
    match expr.function, operands:
        case "arg", _:
            data = node.inputs[expr.value].data
            return (one, zero) if data is None else (zero, data.astype(np.float64))
        case "literal", _:
            return zero, one * expr.value
        case "neg", [(a, b)]:
            return -a, -b
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - c, b - d
        case "mul", [(a, b), (c, d)] if not (a.any() and c.any()):
            return (a * d if a.any() else c * b), b * d
        case "div", [(a, b), (c, d)] if not c.any() and d.all():
            return a / d, b / d
    return None


def as_line(node: Node) -> SlopeAndOffset | None:
    """The node as slope * x + intercept, where one of the two differs from place to place."""
    is_float = all(x.dtype == FLOAT for x in node.inputs + node.outputs)
    has_constants = len(node.inputs) > len(variables(node)) == 1
    if not (isinstance(node.op, Elementwise) and is_float and has_constants):
        return None
    if not all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None):
        return None
    lines: dict[ex.Expr, SlopeAndOffset] = {}
    for expr in ex.walk(node.op.expr):
        line = _line(expr, [lines[operand] for operand in expr.args], node)
        if line is None:
            return None
        lines[expr] = line
    return lines[node.op.expr]
