"""Kernels that look along whole axes."""

import math

from onnx2mcu.backend.c_syntax import c_number
from onnx2mcu.backend.expression import steps_of
from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.backend.loops import around, dense_strides, nest
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.ops import ArgReduce, CumSum, MatMul, Normalize, Reduce, Softmax, TopK
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import BOOL, FLOAT, DType, Shape, limits

_COMBINE = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}


def _neutral(function: str, dtype: DType) -> str:
    if dtype in (FLOAT, BOOL):
        least, most = (-math.inf, math.inf) if dtype == FLOAT else (0, 1)
    else:
        least, most = limits(dtype)
    return c_number({"add": 0, "mul": 1, "max": least, "min": most}[function], dtype)


def _combining(function: str, taken: DType, held: DType) -> ex.Expr:
    """Arg 0 is the result so far, and arg 1 the next value."""
    return ex.call(function, ex.arg(0, held), ex.cast(ex.arg(1, taken), held))


def _split(shape: Shape, axes: tuple[int, ...]) -> tuple[Shape, Shape]:
    """The shape of what is kept, and of what is reduced."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return kept, tuple(size if axis in axes else 1 for axis, size in enumerate(shape))


def reduce(op: Reduce, request: Request) -> Kernel:
    x, y, function = request.x, request.y, _COMBINE[op.kind]
    kept, reduced = _split(x.shape, op.axes)
    rows = height(x) if 1 in op.axes else 1
    params = {
        "expression": steps_of(_combining(function, x.dtype, y.dtype)),
        "kept": nest(kept, dense_strides(x.shape), dense_strides(y.shape)),
        "reduced": nest(reduced, dense_strides(x.shape)),
        "neutral": _neutral(function, y.dtype),
        "divisor": x.size // y.size if op.kind == "mean" else None,
        "height": rows,
    }
    return Kernel("plain/reduce", params, work=rough_work(request, 8), needs=Needs(rows=rows))


def arg_reduce(op: ArgReduce, request: Request) -> Kernel:
    params = {**around(request.x.shape, op.axis), "largest": op.largest, "take_last": op.last}
    return Kernel("plain/arg_reduce", params, work=rough_work(request, 8))


def top_k(op: TopK, request: Request) -> Kernel:
    params = {**around(request.x.shape, op.axis), "largest": op.largest, "k": op.count}
    return Kernel("plain/top_k", params, work=rough_work(request, 8))


def cum_sum(op: CumSum, request: Request) -> Kernel:
    x = request.x
    expression = steps_of(_combining("add", x.dtype, x.dtype))
    return Kernel(
        "plain/cum_sum",
        {**around(x.shape, op.axis), "expression": expression},
        work=rough_work(request, 8),
    )


def softmax(op: Softmax, request: Request) -> Kernel:
    return Kernel(
        "plain/softmax",
        {**around(request.x.shape, op.axis), "log": op.log},
        work=rough_work(request, 8),
    )


def normalize(op: Normalize, request: Request) -> Kernel:
    (kept, reduced), strides = _split(request.x.shape, op.axes), dense_strides(request.x.shape)
    params = {
        "kept": nest(kept, strides),
        "reduced": nest(reduced, strides),
        "count": math.prod(reduced),
        "epsilon": op.epsilon,
        "center": op.center,
    }
    return Kernel("plain/normalize", params, work=rough_work(request, 8))


def _largest_divisor(size: int, most: int) -> int:
    return max(part for part in range(1, most + 1) if size % part == 0)


def matmul(op: MatMul, request: Request) -> Kernel:
    (a, b), y = request.inputs, request.y
    factors = [ex.cast(ex.arg(i + 1, x.dtype), y.dtype) for i, x in enumerate((a, b))]
    left, right = (
        ex.call("sub", factor, zero) if zero else factor
        for factor, zero in zip(factors, op.zero_points, strict=True)
    )
    step = ex.call("add", ex.arg(0, y.dtype), ex.call("mul", left, right))
    has_many_registers = request.target.isa == "rv32imc" and y.dtype.itemsize <= 4
    wide = _largest_divisor(b.shape[-1], 4 if has_many_registers else 2)
    params = {
        "expression": steps_of(step),
        "batch": nest(y.shape[:-2], *(dense_strides(t.shape)[:-2] for t in (a, b, y))),
        "rows": a.shape[-2],
        "depth": a.shape[-1],
        "columns": b.shape[-1],
        "wide": wide,
        "tall": _largest_divisor(a.shape[-2], (12 if has_many_registers else 4) // wide),
    }
    return Kernel("plain/matmul", params, work=rough_work(request, 8))
