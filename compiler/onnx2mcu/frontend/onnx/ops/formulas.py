"""Short names for writing scalar expressions."""

from functools import partial

from onnx2mcu.ir.expr import Expr, call

add = partial(call, "add")
sub = partial(call, "sub")
mul = partial(call, "mul")
div = partial(call, "div")
less = partial(call, "less")
equal = partial(call, "equal")
maximum = partial(call, "max")
minimum = partial(call, "min")


def square(x: Expr) -> Expr:
    return mul(x, x)


def scale_and_shift(x: Expr, scale: Expr | float, shift: Expr | float) -> Expr:
    return add(mul(x, scale), shift)
