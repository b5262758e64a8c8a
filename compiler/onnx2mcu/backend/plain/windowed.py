"""Convolution and pooling, one output at a time."""

import math

from onnx2mcu.backend.c_syntax import c_number, narrowest
from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.backend.sums import plan_sums
from onnx2mcu.ir.ops import Conv, MaxPool, MeanPool
from onnx2mcu.ir.types import FLOAT, Array, limits


def conv(op: Conv, request: Request) -> Kernel:
    params = {"conv": op, "window": op.window, "sums": None, "total": "float"}
    if op.rescale is None:
        constants = {"weights": op.weights, "bias": op.bias}
        if op.weight_scale is not None:
            constants["scales"] = op.weight_scale.astype(FLOAT)
        return Kernel("plain/conv", params, constants, work=rough_work(request, 8))
    sums = plan_sums(op, request.x.dtype)
    constants = {
        "weights": sums.weights,
        "bias": narrowest(sums.bias),
        "shift": narrowest(sums.shift),
    }
    if sums.form != "shift":
        constants["multiplier"] = narrowest(sums.multiplier)
    params |= {"sums": sums, "total": "int64_t" if sums.form == "wide" else "int32_t"}
    return Kernel("plain/conv", params, constants, work=rough_work(request, 8))


def max_pool(op: MaxPool, request: Request) -> Kernel:
    dtype = request.x.dtype
    lowest = c_number(-math.inf if dtype == FLOAT else limits(dtype)[0], dtype)
    return Kernel(
        "plain/max_pool", {"window": op.window, "lowest": lowest}, work=rough_work(request, 8)
    )


def mean_pool(op: MeanPool, request: Request) -> Kernel:
    tables: dict[str, Array] = {"divisor": op.divisors}
    params = {"pool": op, "window": op.window, "total": "float"}
    if op.rescale is not None:
        tables = {"multiplier": op.rescale.multiplier, "shift": op.rescale.shift}
        most = math.prod(op.window.size) << 8 * request.x.dtype.itemsize
        params |= {"total": "int32_t" if most < 2**31 else "int64_t", "bounds": limits(op.dtype)}
    same = {key: int(table.flat[0]) for key, table in tables.items() if table.min() == table.max()}
    constants = {key: narrowest(table) for key, table in tables.items() if key not in same}
    return Kernel(
        "plain/mean_pool", {**params, "same": same}, constants, work=rough_work(request, 8)
    )
