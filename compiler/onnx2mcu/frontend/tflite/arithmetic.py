"""Operators that work on each value, or along some axes."""

import math
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.step import Step, translates
from onnx2mcu.frontend.tflite.writer import real_values
from onnx2mcu.ir.types import FLOAT, INT32, limits

_ALIKE = {
    "ABS": "Abs", "ADD": "Add", "ADD_N": "Sum", "CEIL": "Ceil", "COS": "Cos", "DIV": "Div",
    "ELU": "Elu", "EQUAL": "Equal", "EXP": "Exp", "FLOOR": "Floor", "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual", "HARD_SWISH": "HardSwish", "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual", "LOG": "Log", "LOGICAL_AND": "And", "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or", "LOGISTIC": "Sigmoid", "LOG_SOFTMAX": "LogSoftmax", "MAXIMUM": "Max",
    "MINIMUM": "Min", "MUL": "Mul", "NEG": "Neg", "POW": "Pow", "PRELU": "PRelu", "RELU": "Relu",
    "ROUND": "Round", "SELECT_V2": "Where", "SIGN": "Sign", "SIN": "Sin", "SQRT": "Sqrt",
    "SUB": "Sub", "TANH": "Tanh",
}  # fmt: skip
_CLAMPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_REDUCTIONS = {
    "MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd", "REDUCE_ALL": "ReduceMin", "REDUCE_ANY": "ReduceMax",
}  # fmt: skip
_LEAST_NORM = 1e-6
_ONE = 1 << 31


@translates(*_ALIKE)
def alike(step: Step) -> str:
    return step.activated(step.writer.node(_ALIKE[step.operator.name], *step.reals()))


@translates(*_CLAMPS)
def clamp(step: Step) -> str:
    return step.clamped(step.real(), *_CLAMPS[step.operator.name])


@translates("QUANTIZE")
def quantize(step: Step) -> str | None:
    source, target = step.input(), step.output
    if target.dtype != INT32 or not (source.quant and target.quant) or source.dtype.itemsize > 2:
        return step.real()
    # QuantizeLinear gives at most 16 bits. Counting from the least value, Div rounds down.
    writer, least = step.writer, limits(source.dtype)[0]
    ratio = source.quant.scale.item() / target.quant.scale.item()
    start = (least - source.quant.zero_point.item()) * ratio + target.quant.zero_point.item() + 0.5
    require(ratio * 2**16 + abs(start) < 2**31, "its results do not fit 32 bits")
    x = writer.node("Cast", writer.stored(source), to=TensorProto.INT64)
    for op, number in (
        ("Sub", least),
        ("Mul", round(ratio * _ONE)),
        ("Add", round(start % 1 * _ONE)),
        ("Div", _ONE),
        ("Add", math.floor(start)),
    ):
        x = writer.node(op, x, writer.constant(number))
    writer.put_stored(target, writer.node("Cast", x, to=TensorProto.INT32))
    return None


@translates("DEQUANTIZE")
def dequantize(step: Step) -> str | None:
    if (constant := step.writer.fixed(step.input())) is None:
        return step.real() if step.input().quant else cast(step)
    if constant.quant is None:
        constant = replace(constant, kind="FLOAT32", data=real_values(constant))
    step.writer.put_constant(step.output, constant)
    return None


def _cast(step: Step, x: str, dtype: np.dtype) -> str:
    return step.writer.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@translates("CAST")
def cast(step: Step) -> None:
    stored = step.writer.stored(step.input())
    step.writer.put_stored(step.output, _cast(step, stored, step.output.dtype))


@translates("NOT_EQUAL")
def not_equal(step: Step) -> str:
    return step.writer.node("Not", step.writer.node("Equal", *step.reals()))


@translates("SELECT")
def select(step: Step) -> str:
    """A vector of conditions goes along the first axis."""
    shape = step.input().shape + (1,) * (step.input(1).rank - step.input().rank)
    return step.writer.node("Where", step.writer.reshape(step.real(), shape), *step.reals()[1:])


@translates("SQUARE", "SQUARED_DIFFERENCE")
def square(step: Step) -> str:
    x = step.real() if step.operator.name == "SQUARE" else step.writer.node("Sub", *step.reals())
    return step.writer.node("Mul", x, x)


@translates("RSQRT")
def reciprocal_root(step: Step) -> str:
    return step.writer.node("Reciprocal", step.writer.node("Sqrt", step.real()))


@translates("FLOOR_DIV", "FLOOR_MOD")
def floored(step: Step) -> str:
    node, a, b, wants_rest = (
        step.writer.node,
        step.real(),
        step.real(1),
        "MOD" in step.operator.name,
    )
    if step.input().dtype != FLOAT and step.input().quant is None:
        rest = node("Mod", a, b)
        return rest if wants_rest else node("Div", node("Sub", a, rest), b)
    if not wants_rest:
        return node("Floor", node("Div", a, b))
    rest = node("Mod", a, b, fmod=1)
    is_opposed = node("Less", node("Mul", rest, node("Sign", b)), step.writer.number(0))
    return node("Where", is_opposed, node("Add", rest, b), rest)


@translates("LEAKY_RELU")
def leaky_relu(step: Step) -> str:
    return step.writer.node("LeakyRelu", step.real(), alpha=float(step.option("Alpha")))


@translates("GELU")
def gelu(step: Step) -> str:
    way = "tanh" if step.option("Approximate") else "none"
    return step.writer.node("Gelu", step.real(), approximate=way)


@translates("SOFTMAX")
def softmax(step: Step) -> str:
    x, beta = step.real(), step.option("Beta")
    if beta != 1:
        x = step.writer.node("Mul", x, step.writer.number(beta))
    return step.writer.node("Softmax", x)


@translates("L2_NORMALIZATION")
def normalize(step: Step) -> str:
    if step.input().quant is not None:
        return step.writer.node("LpNormalization", step.real())
    node, x = step.writer.node, step.real()
    norm = node("ReduceL2", x, step.writer.constant([-1]))
    return node("Div", x, node("Max", norm, step.writer.number(_LEAST_NORM)))


@translates(*_REDUCTIONS)
def reduce(step: Step) -> str:
    writer, x, is_bool = step.writer, step.real(), step.input().kind == "BOOL"
    axes = sorted({step.axis(axis, step.input().rank) for axis in step.integers(1)})
    x = _cast(step, x, np.dtype(np.int32)) if is_bool else x
    op, keeps = _REDUCTIONS[step.operator.name], int(step.option("KeepDims"))
    x = writer.node(op, x, writer.constant(axes), keepdims=keeps, noop_with_empty_axes=1)
    return _cast(step, x, step.output.dtype) if is_bool else x


@translates("ARG_MAX", "ARG_MIN")
def rank(step: Step) -> str:
    op, (axis,) = "ArgMax" if step.operator.name == "ARG_MAX" else "ArgMin", step.integers(1, 1)
    return _cast(step, step.writer.node(op, step.real(), axis=axis, keepdims=0), step.output.dtype)


@translates("CUMSUM")
def running_sum(step: Step) -> str:
    (axis,) = step.integers(1, 1)
    ways = {"exclusive": int(step.option("Exclusive")), "reverse": int(step.option("Reverse"))}
    return step.writer.node("CumSum", step.real(), step.writer.constant(axis), **ways)
