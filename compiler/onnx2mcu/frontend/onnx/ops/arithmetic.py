"""Arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, less, mul, square, sub
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.expr import Expr, call, cast, literal, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, INT64, DType

_SAME_NAME = (
    "Abs Ceil Cos Equal Erf Exp Expm1 Floor Less Log Log1p Neg Not Round Sign Sin Sqrt And Or Xor "
    "Acos Acosh Asin Asinh Atan"
)
_FORMULAS: Mapping[str, Callable[..., Expr]] = {
    **{name: partial(call, name.lower()) for name in _SAME_NAME.split()},
    **{f"Bitwise{name}": partial(call, name.lower()) for name in ("And", "Or", "Xor")},
    "BitwiseNot": lambda x: call("xor", x, cast(literal(-1, INT64), x.dtype)),
    "LessOrEqual": partial(call, "less_equal"),
    "Greater": lambda a, b: less(b, a),
    "GreaterOrEqual": lambda a, b: call("less_equal", b, a),
    "Reciprocal": lambda x: div(1, x),
    "Tan": lambda x: div(call("sin", x), call("cos", x)),
    "Sinh": lambda x: mul(sub(call("expm1", x), call("expm1", call("neg", x))), 0.5),
    "Cosh": lambda x: mul(add(call("exp", x), call("exp", call("neg", x))), 0.5),
    "Atanh": lambda x: mul(sub(call("log1p", x), call("log1p", call("neg", x))), 0.5),
    "IsNaN": lambda x: call("not", equal(x, x)),
    "Where": where,
}
_FOLDS = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}
_QUICK_POWERS: Mapping[float, Callable[[Expr], Expr]] = {
    2: square,
    3: lambda x: mul(square(x), x),
    4: lambda x: square(square(x)),
}


@lowers(*_FORMULAS)
def _formula(node: OnnxNode) -> Tensor:
    return node.builder.map(_FORMULAS[node.op], *node.all_inputs())


@lowers("Add", "Sub", "Mul", "Div")
def _binary(node: OnnxNode) -> Tensor:
    if node.op == "Div":
        _check_divisor(node.input(1))
    return node.builder.apply(node.op.lower(), node.operand(0), node.operand(1))


def _check_divisor(divisor: Tensor) -> None:
    if divisor.data is not None and divisor.dtype != FLOAT:
        require(divisor.data.all(), "it divides integers by a constant zero")


@lowers("Mod")
def _mod(node: OnnxNode) -> Tensor:
    _check_divisor(node.input(1))
    return node.builder.apply("fmod" if node.flag("fmod") else "mod", *node.all_inputs())


@lowers(*_FOLDS)
def _variadic(node: OnnxNode) -> Tensor:
    operands = [node.operand(position) for position in range(len(node.all_inputs()))]
    result = reduce(partial(node.builder.apply, _FOLDS[node.op]), operands)
    if node.op == "Mean" and len(operands) > 1:
        return node.builder.map(lambda total: div(total, len(operands)), result)
    return result


@lowers("Pow")
def _pow(node: OnnxNode) -> Tensor:
    builder, base, exponent = node.builder, node.input(0), node.operand(1, "the exponent")
    known = exponent.data
    if known is not None and exponent.size == 1:
        if known.item() in _QUICK_POWERS:
            return builder.map(lambda x, _: _QUICK_POWERS[known.item()](x), base, exponent)
        if known.item() == 0.5 and base.dtype == FLOAT:
            return builder.map(lambda x, _: call("sqrt", x), base, exponent)
    is_whole = exponent.dtype != FLOAT or (known is not None and np.all(known % 1 == 0))
    dtype = base.dtype if is_whole else FLOAT

    def formula(x: Expr, y: Expr) -> Expr:
        return cast(call("pow", cast(x, dtype), cast(y, dtype)), base.dtype)

    return builder.map(formula, base, exponent)


@lowers("IsInf")
def _is_inf(node: OnnxNode) -> Tensor:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    sought = [value for name, value in signs.items() if node.flag(name, True)]
    if not sought:
        return node.builder.filled(node.input(0).shape, False, BOOL)
    return node.builder.map(
        lambda x: equal(call("abs", x) if len(sought) == 2 else x, sought[0]), node.input(0)
    )


@lowers("BitShift")
def _bit_shift(node: OnnxNode) -> Tensor:
    function = "shl" if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else "shr"
    dtype = node.input(0).dtype
    require(dtype.kind == "u", f"only unsigned integers can be shifted, not {dtype.name}")
    bits = 8 * dtype.itemsize
    return node.builder.map(
        lambda x, count: where(
            less(count, bits), call(function, x, call("and", count, bits - 1)), 0
        ),
        *node.all_inputs(),
    )


@lowers("Cast", note="To bool, floats, and integers of 8 to 64 bits")
def _cast(node: OnnxNode) -> Tensor:
    return _converted(node, node.element_type(node.integer("to")))


@lowers("CastLike")
def _cast_like(node: OnnxNode) -> Tensor:
    return _converted(node, node.input(1).dtype)


def _converted(node: OnnxNode, dtype: DType) -> Tensor:
    x = node.input(0)
    if x.dtype == FLOAT and dtype.kind in "iu" and dtype.itemsize < INT32.itemsize:
        # ONNX leaves a float out of range undefined. ONNX Runtime wraps it by way of int32.
        return node.builder.map(lambda value: cast(cast(value, INT32), dtype), x)
    return node.builder.cast(x, dtype)
