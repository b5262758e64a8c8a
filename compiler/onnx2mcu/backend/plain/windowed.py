"""Convolution and pooling, one output at a time."""

import math
from dataclasses import replace

from onnx2mcu.backend.c_syntax import c_number, c_type, narrowest
from onnx2mcu.backend.conv.epilogue import ALWAYS_EXACT, FULL, HIGH, SHIFT, plan_epilogue
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.plain.work import (
    arithmetic,
    loops,
    reading,
    straight,
)
from onnx2mcu.ir.bands import Bands, is_banded
from onnx2mcu.ir.ops import Conv, MaxPool, MeanPool, Window
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array, limits
from onnx2mcu.targets import Work


def _each_output(request: Request, window: Window, tap: Work, finish: Work) -> Work:
    """The place of each tap is found anew for each output."""
    finding = straight(14 if window.is_padded else 8)
    output = straight(4) + loops(window.size, finding + tap) + finish
    return straight(20) + loops(request.y.shape[1:], output)


def conv(op: Conv, request: Request) -> Kernel:
    depth, target = op.weights.shape[3], request.target
    if op.rescale is None:
        epilogue, total, finish = None, FLOAT, arithmetic(4, FLOAT, target)
        constants = {"weights": op.weights, "bias": op.bias}
        if op.weight_scale is not None:
            constants["scales"] = op.weight_scale.astype(FLOAT)
    else:
        epilogue = plan_epilogue(op, request.x.dtype, (SHIFT, HIGH, FULL, ALWAYS_EXACT))
        assert epilogue is not None
        total = INT64 if epilogue.is_long else INT32
        finish = straight({"shift": 12, "high": 20}.get(epilogue.form, 60), loads=3)
        constants = {
            "weights": epilogue.weights,
            "bias": narrowest(epilogue.bias),
            "shift": narrowest(epilogue.shift),
        }
        if epilogue.form != "shift":
            constants["multiplier"] = narrowest(epilogue.multiplier)
    product = straight(4, loads=2) + arithmetic(2 + ("scales" in constants), total, target)
    if has_bands := op.groups == 1 and is_banded(op.weights):
        matrix = constants["weights"].reshape(-1, depth)
        bands = Bands.of(matrix)
        constants["weights"] = bands.packed(matrix)
        constants |= {"firsts": narrowest(bands.firsts), "widths": narrowest(bands.widths)}
    tap = loops([math.ceil(constants["weights"].size * depth / op.weights.size)], product)
    work = _each_output(request, op.window, tap + straight(6, 2) * has_bands, finish)
    work += replace(reading(constants.values()), sweeps=math.prod(request.y.shape[1:3]))
    params = {
        "conv": op,
        "window": op.window,
        "epilogue": epilogue,
        "total": c_type(total),
        "depth": depth,
        "group_outputs": len(op.weights) // op.groups,
    }
    name = "plain/bands" if has_bands else ""
    return Kernel("plain/conv", params, constants, work=work, name=name)


def max_pool(op: MaxPool, request: Request) -> Kernel:
    dtype = request.x.dtype
    lowest = c_number(-math.inf if dtype == FLOAT else limits(dtype)[0], dtype)
    tap = straight(2, loads=1) + arithmetic(2, dtype, request.target)
    work = _each_output(request, op.window, tap, straight(2))
    return Kernel("plain/max_pool", {"window": op.window, "lowest": lowest}, work=work)


def mean_pool(op: MeanPool, request: Request) -> Kernel:
    tables: dict[str, Array] = {"divisor": op.divisors}
    params = {"pool": op, "window": op.window, "total": "float"}
    finish = arithmetic(3, FLOAT, request.target)
    if op.rescale is not None:
        tables = {"multiplier": op.rescale.multiplier, "shift": op.rescale.shift}
        most = math.prod(op.window.size) << 8 * request.x.dtype.itemsize
        params |= {"total": "int32_t" if most < 2**31 else "int64_t", "bounds": limits(op.dtype)}
        finish = straight(40)
    same = {key: int(table.flat[0]) for key, table in tables.items() if table.min() == table.max()}
    constants = {key: narrowest(table) for key, table in tables.items() if key not in same}
    tap = straight(2, loads=1) + arithmetic(1, request.x.dtype, request.target)
    work = _each_output(request, op.window, tap, finish) + reading(constants.values())
    return Kernel("plain/mean_pool", {**params, "same": same}, constants, work=work)
