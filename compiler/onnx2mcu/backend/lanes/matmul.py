"""The product of two activations, as dot products of int16 without their zero points."""

import math
from collections.abc import Iterator

from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes.unit import VECTOR_BYTES, Dots, Unit, routine
from onnx2mcu.backend.loops import dense_strides, nest
from onnx2mcu.ir.ops import MatMul
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, limits
from onnx2mcu.targets import Work

_STAGING = Work(6, loads=1, branches=1, code_bytes=24)
_TURN = Work(8, branches=1, code_bytes=30)
_ACCUMULATOR_BITS = 40


def matmul(op: MatMul, request: Request, unit: Unit) -> Iterator[Kernel]:
    (a, b), y = request.inputs, request.y
    if y.dtype not in (INT32, INT64) or any(x.dtype not in (INT8, INT16) for x in (a, b)):
        return
    ends = [
        [end - zero for end in limits(x.dtype)]
        for x, zero in zip((a, b), op.zero_points, strict=True)
    ]
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    most = depth * math.prod(max(map(abs, pair)) for pair in ends)
    if most >> min(8 * y.dtype.itemsize, _ACCUMULATOR_BITS) - 1:
        return
    if any(low < limits(INT16)[0] or high > limits(INT16)[1] for low, high in ends):
        return
    dots = Dots(y.dtype, round_up(depth, 8), columns)
    if (code := unit.dots(dots)) is None:
        return
    batch = nest(y.shape[:-2], *(dense_strides(x.shape)[:-2] for x in (a, b, y)))
    line = depth * _STAGING + _TURN
    matrix = columns * line + rows * (line + code.work(request.target))
    yield Kernel(
        "lanes/matmul",
        {"batch": batch, "rows": rows, "depth": depth, "dots": dots, "zeros": op.zero_points},
        routines={"dots": routine("dots", code, dots=dots)},
        headers=unit.headers,
        work=math.prod(y.shape[:-2]) * matrix + 3 * _TURN,
        needs=Needs(2 * dots.depth * (columns + 1), align=VECTOR_BYTES, overread=VECTOR_BYTES),
        name=f"{unit.name}/matmul",
    )
