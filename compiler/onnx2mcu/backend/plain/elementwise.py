"""Kernels that work on each position by itself."""

from onnx2mcu.backend.expression import statements_of
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import around, dense_strides, nest
from onnx2mcu.backend.plain.work import (
    arithmetic,
    evaluation,
    loops,
    reading,
    straight,
)
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Dequantize, Elementwise, Quantize
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import FLOAT, INT32, Array, DType, Quant, limits

_WORTH_A_CALL = 128
"""Elements, over which the cost of a call is small."""


def rows_worth_a_call(y: Tensor) -> int:
    return -(-_WORTH_A_CALL * height(y) // y.size)


def elementwise(op: Elementwise, request: Request) -> Kernel:
    y, expression = request.y, statements_of(op.expr)
    walked = nest(y.shape, *(dense_strides(x.shape) for x in (*request.inputs, y)))
    params = {"expression": expression, "nest": walked, "height": height(y)}
    work = straight(8) + loops(walked.sizes, evaluation(op.expr, request.target) + straight(1))
    needs = Needs(rows=rows_worth_a_call(y))
    return Kernel("plain/elementwise", params, expression.tables, work=work, needs=needs)


def _conversion(direction: str, quant: Quant, request: Request, dtype: DType) -> Kernel:
    """`direction` is quantize or dequantize, and `dtype` the type of the integers."""
    params: dict[str, object] = {"direction": direction, "bounds": limits(dtype)}
    constants: dict[str, Array] = {}
    if quant.axis is None:
        axis = {"outer": 1, "count": 1, "inner": request.x.size}
        params |= {"scale": float(quant.scale), "zero_point": int(quant.zero_point)}
    else:
        axis = around(request.x.shape, quant.axis)
        constants["scales"] = quant.scale.astype(FLOAT)
        constants["zero_points"] = quant.zero_point.astype(INT32)
    value = straight(4, 1) + arithmetic(6 if direction == "quantize" else 2, FLOAT, request.target)
    work = straight(8) + loops(axis.values(), value) + reading(constants.values())
    return Kernel("plain/convert", params | axis, constants, work=work, name=f"plain/{direction}")


def quantize(op: Quantize, request: Request) -> Kernel:
    return _conversion("quantize", op.quant, request, op.dtype)


def dequantize(op: Dequantize, request: Request) -> Kernel:
    return _conversion("dequantize", op.quant, request, request.x.dtype)
