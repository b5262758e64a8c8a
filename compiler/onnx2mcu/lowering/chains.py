"""Finds the parts of a float expression that are functions of one value, and evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, Array

_PIECEWISE_LINEAR = frozenset(
    {"add", "sub", "neg", "abs", "min", "max", "where", "less", "less_equal", "equal"}
    | {"not", "and", "or", "xor", "sign", "floor", "ceil", "round", "cast"}
)


@dataclass(frozen=True, eq=False)
class Chain:
    """An expression that depends on `source` and on scalars alone."""

    source: ex.Expr
    function: ex.Expr
    """With the source as arg 0."""
    needs_table: bool = False
    """It has a step that integer arithmetic does not do."""

    def at(self, reals: Array) -> Array:
        """Where it is undefined, as for the root of a negative number, the nearest value stands."""
        results = ex.evaluate(self.function, [reals.astype(FLOAT)]).astype(np.float64)
        defined = np.flatnonzero(~np.isnan(results))
        if not defined.size:
            return np.zeros_like(results)
        nearest = np.searchsorted(defined, np.arange(len(results)))
        return np.asarray(results[defined[np.minimum(nearest, len(defined) - 1)]])


def constants_in(root: ex.Expr, inputs: Sequence[Tensor]) -> dict[ex.Expr, Array]:
    """The value of each subexpression that is known at compile time."""
    known: dict[ex.Expr, Array] = {}
    for expr in ex.walk(root):
        if expr.function == "arg":
            if (data := inputs[expr.value].data) is not None and inputs[expr.value].quant is None:
                known[expr] = data
        elif all(operand in known for operand in expr.args):
            args = tuple(ex.arg(place, operand.dtype) for place, operand in enumerate(expr.args))
            step = ex.Expr(expr.function, expr.dtype, args, expr.value)
            known[expr] = ex.evaluate(step, [known[operand] for operand in expr.args])
    return known


def chains_in(
    root: ex.Expr, inputs: Sequence[Tensor], known: dict[ex.Expr, Array]
) -> dict[ex.Expr, Chain]:
    """The longest chain that ends at each run-time subexpression. It may be its own source."""
    chains: dict[ex.Expr, Chain] = {}
    first_read: dict[Tensor, ex.Expr] = {}
    for expr in ex.walk(root):
        if expr in known:
            continue
        links = [chains[operand] for operand in expr.args if operand not in known]
        scalars = all(known[operand].size == 1 for operand in expr.args if operand in known)
        if scalars and len({link.source for link in links}) == 1 and links[0].source.dtype == FLOAT:
            operands = tuple(
                ex.literal(known[x].item(), x.dtype) if x in known else chains[x].function
                for x in expr.args
            )
            curved = any(link.needs_table for link in links) or not _is_arithmetic(expr, known)
            function = ex.Expr(expr.function, expr.dtype, operands, expr.value)
            chains[expr] = Chain(links[0].source, function, curved)
        else:
            is_read = expr.function == "arg"
            source = first_read.setdefault(inputs[expr.value], expr) if is_read else expr
            chains[expr] = Chain(source, ex.arg(0, expr.dtype))
    return chains


def _is_arithmetic(expr: ex.Expr, known: dict[ex.Expr, Array]) -> bool:
    if expr.function == "mul":
        return expr.args[0] is expr.args[1] or any(operand in known for operand in expr.args)
    if expr.function == "div":
        return expr.args[1] in known
    if expr.function == "pow":
        return expr.args[1] in known and known[expr.args[1]].item() == 2
    return expr.function in _PIECEWISE_LINEAR or expr.dtype != FLOAT
