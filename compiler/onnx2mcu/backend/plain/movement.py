"""Kernels that rearrange values."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.backend.c_syntax import c_number, narrowest
from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.backend.loops import around, dense_strides, nest
from onnx2mcu.backend.plain.elementwise import rows_worth_a_call
from onnx2mcu.ir.graph import Node, Origin
from onnx2mcu.ir.ops import Concat, Expand, Gather, Pad, Resample, Slice, Transpose
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height, work_rows
from onnx2mcu.ir.types import FLOAT, INT64, limits


def _strided_read(request: Request, strides: Sequence[int], start: int = 0) -> Kernel:
    y, rows = request.y, work_rows(Node(request.op, request.inputs, request.outputs, Origin("")))
    params = {
        "nest": nest(y.shape, strides, dense_strides(y.shape)),
        "read_at": start,
        "height": rows,
        # Only a Transpose reads across its input's rows.
        "row_step": strides[1] if rows > 1 and isinstance(request.op, Transpose) else None,
    }
    return Kernel(
        "plain/copy", params, work=rough_work(request, 8), needs=Needs(rows=rows_worth_a_call(y))
    )


def transpose(op: Transpose, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    return _strided_read(request, [strides[axis] for axis in op.perm])


def slice_(op: Slice, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    steps = [stride * step for stride, step in zip(strides, op.steps, strict=True)]
    return _strided_read(request, steps, int(np.dot(strides, op.starts)))


def expand(op: Expand, request: Request) -> Kernel:
    return _strided_read(request, dense_strides(request.x.shape))


def pad(op: Pad, request: Request) -> Kernel:
    x, strides = request.x, dense_strides(request.y.shape)
    params = {
        "nest": nest(x.shape, dense_strides(x.shape), strides),
        "write_at": int(np.dot(strides, op.before)),
        "fill": c_number(op.value, x.dtype),
    }
    return Kernel("plain/pad", params, work=rough_work(request, 8))


def concat(op: Concat, request: Request) -> Kernel:
    params = {
        "runs": [math.prod(x.shape[op.axis :]) for x in request.inputs],
        "outer": math.prod(request.y.shape[: op.axis]),
        "height": height(request.y) if op.axis > 1 else 1,
    }
    return Kernel("plain/concat", params, work=rough_work(request, 8))


def gather(op: Gather, request: Request) -> Kernel:
    data, indices = request.inputs
    params = around(data.shape, op.axis) | {"picks": indices.size}
    if indices.data is None:
        return Kernel("plain/gather", params, can_fail=True, work=rough_work(request, 8))
    # The reference refuses constant indices that are out of range.
    Gather(0).run(np.empty(params["count"]), indices.data)
    return Kernel(
        "plain/gather",
        params,
        {"indices": narrowest(indices.data % params["count"])},
        work=rough_work(request, 8),
    )


def resample(op: Resample, request: Request) -> Kernel:
    x, (picks, taps) = request.x, op.indices.shape
    params = {**around(x.shape, op.axis), "picks": picks, "taps": taps, "shift": op.shift}
    weights, total, bounds = op.weights, "float", None
    if x.dtype != FLOAT:
        weights, bounds = narrowest(op.weights), limits(x.dtype)
        most = int(np.abs(op.weights).sum(1, INT64).max()) * (bounds[1] + 1) + (1 << op.shift)
        total = "int32_t" if most < 2**31 else "int64_t"
        if op.weights.min() >= 0 and op.weights.sum(1, INT64).max() <= 1 << op.shift:
            bounds = None  # An average cannot leave the range.
    constants = {"indices": narrowest(op.indices), "weights": weights}
    return Kernel(
        "plain/resample",
        {**params, "total": total, "bounds": bounds},
        constants,
        work=rough_work(request, 8),
    )
