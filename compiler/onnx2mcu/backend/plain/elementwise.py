"""Kernels that work on each position by itself."""

import math

from onnx2mcu.backend.expression import steps_of
from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.backend.loops import around, dense_strides, nest
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Dequantize, Elementwise, Quantize
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import FLOAT, INT32, Quant, limits

_WORTH_A_CALL = 128
"""Elements, over which the cost of a call is small."""


def rows_worth_a_call(y: Tensor) -> int:
    return -(-_WORTH_A_CALL * height(y) // y.size)


def elementwise(op: Elementwise, request: Request) -> Kernel:
    y, expression = request.y, steps_of(op.expr)
    loops = nest(y.shape, *(dense_strides(x.shape) for x in (*request.inputs, y)))
    params = {"expression": expression, "nest": loops, "height": height(y)}
    return Kernel(
        "plain/elementwise",
        params,
        expression.tables,
        work=rough_work(request, 8),
        needs=Needs(rows=rows_worth_a_call(y)),
    )


def _conversion(direction: str, quant: Quant, request: Request, bounds: tuple[int, int]) -> Kernel:
    """`direction` is quantize or dequantize."""
    shape = request.x.shape
    if quant.axis is None:
        whole = {"count": 1, "inner": math.prod(shape), "outer": 1}
        scalars = {"scale": float(quant.scale), "zero_point": int(quant.zero_point)}
        return Kernel(
            "plain/convert",
            {"direction": direction, "bounds": bounds, **whole, **scalars},
            work=rough_work(request, 8),
        )
    constants = {"scales": quant.scale.astype(FLOAT), "zero_points": quant.zero_point.astype(INT32)}
    params = {"direction": direction, "bounds": bounds, **around(shape, quant.axis)}
    return Kernel("plain/convert", params, constants, work=rough_work(request, 8))


def quantize(op: Quantize, request: Request) -> Kernel:
    return _conversion("quantize", op.quant, request, limits(op.dtype))


def dequantize(op: Dequantize, request: Request) -> Kernel:
    return _conversion("dequantize", op.quant, request, limits(request.x.dtype))
