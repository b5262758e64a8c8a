"""Kernels that look along whole axes."""

import math

from onnx2mcu.backend.c_syntax import c_number, c_type
from onnx2mcu.backend.expression import statements_of
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import around, dense_strides, in_blocks, nest
from onnx2mcu.backend.plain.work import (
    arithmetic,
    block_loops,
    evaluation,
    library_call,
    loops,
    steps_in,
    straight,
    worth_unrolling,
)
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.ops import ArgReduce, CumSum, Normalize, Reduce, Softmax, TopK
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, DType, Shape, limits
from onnx2mcu.targets import Work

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


def _along_lines(axis: dict[str, int], value: Work) -> Work:
    """`value` is done for each value of each line along an axis."""
    line = straight(8) + loops([axis["count"]], value)
    return straight(8) + loops([axis["outer"], axis["inner"]], line)


def reduce(op: Reduce, request: Request) -> Kernel:
    x, y, function = request.x, request.y, _COMBINE[op.kind]
    kept_shape, reduced_shape = _split(x.shape, op.axes)
    kept = nest(kept_shape, dense_strides(x.shape), dense_strides(y.shape))
    # Narrow integers are compared in a whole register.
    held = (
        INT32
        if function in ("max", "min") and y.dtype.kind in "iu" and y.dtype.itemsize < 4
        else y.dtype
    )
    rows, combining = height(x) if 1 in op.axes else 1, _combining(function, x.dtype, held)
    value = evaluation(combining, request.target) + Work(-1, loads=-1)  # Arg 0 is not loaded.
    most = worth_unrolling(steps_in(combining), x.size)
    reduced = in_blocks(nest(reduced_shape, dense_strides(x.shape)), most, rows)
    params = {
        "expression": statements_of(combining),
        "kept": kept,
        "held": c_type(held),
        "reduced": reduced,
        "neutral": _neutral(function, y.dtype),
        "divisor": x.size // y.size if op.kind == "mean" else None,
        "height": rows,
    }
    result = straight(6, loads=1) * -(-rows // request.rows)
    result += block_loops(reduced, value)
    work = straight(10) + loops(kept.sizes, result)
    return Kernel("plain/reduce", params, work=work, needs=Needs(rows=rows))


def arg_reduce(op: ArgReduce, request: Request) -> Kernel:
    axis = around(request.x.shape, op.axis)
    beats = (">" if op.largest else "<") + "=" * op.last
    work = _along_lines(axis, straight(6, 2) + arithmetic(1, request.x.dtype, request.target))
    return Kernel("plain/arg_reduce", {**axis, "beats": beats, "take_last": op.last}, work=work)


def top_k(op: TopK, request: Request) -> Kernel:
    axis = around(request.x.shape, op.axis)
    work = _along_lines(axis, straight(30, 4) + arithmetic(2, request.x.dtype, request.target))
    more, less = ("value", "held") if op.largest else ("held", "value")
    return Kernel("plain/top_k", {**axis, "more": more, "less": less, "k": op.count}, work=work)


def cum_sum(op: CumSum, request: Request) -> Kernel:
    x = request.x
    axis, adding = around(x.shape, op.axis), _combining("add", x.dtype, x.dtype)
    work = _along_lines(axis, evaluation(adding, request.target))
    return Kernel("plain/cum_sum", {**axis, "expression": statements_of(adding)}, work=work)


def softmax(op: Softmax, request: Request) -> Kernel:
    axis, target = around(request.x.shape, op.axis), request.target
    work = _along_lines(axis, straight(20, 4) + arithmetic(5, FLOAT, target) + library_call(target))
    return Kernel("plain/softmax", {**axis, "log": op.log}, work=work)


def normalize(op: Normalize, request: Request) -> Kernel:
    shapes, strides = _split(request.x.shape, op.axes), dense_strides(request.x.shape)
    kept, reduced = (nest(shape, strides) for shape in shapes)
    params = {
        "kept": kept,
        "reduced": reduced,
        "count": math.prod(reduced.sizes),
        "epsilon": op.epsilon,
        "center": op.center,
    }
    value = straight(12, 3) + arithmetic(7 if op.center else 3, FLOAT, request.target)
    line = straight(20) + library_call(request.target) + loops(reduced.sizes, value)
    return Kernel("plain/normalize", params, work=straight(8) + loops(kept.sizes, line))
