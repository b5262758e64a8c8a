"""Pools, with a pixel's channels across the lanes."""

import math
from collections.abc import Iterator

from onnx2mcu.backend.c_syntax import narrowest
from onnx2mcu.backend.conv.axis import WindowAxis, axes_of
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.conv.pooling import is_global
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes.unit import VECTOR_BYTES, Maximum, SumLoop, Sums, Unit, routine
from onnx2mcu.ir.ops import MaxPool, MeanPool, Reduce
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import INT8, INT16, INT32, limits
from onnx2mcu.targets import Work

_CALL = Work(8, branches=1, code_bytes=36)
_ROW = Work(6, branches=1, code_bytes=30)
_CLIPPING = Work(10, code_bytes=40)
_CLEARING = Work(1.3, branches=0.1, code_bytes=12)
_TOTAL = Work(6, loads=1, branches=1, code_bytes=24)
_MEAN = Work(17, loads=1, branches=2, code_bytes=70)


def _taps_inside(axis: WindowAxis) -> list[int]:
    """For each output."""
    starts = (output * axis.stride - axis.before for output in range(axis.outputs))
    return [sum(0 <= s + k * axis.dilation < axis.inputs for k in range(axis.size)) for s in starts]


def _pixel_bytes(request: Request, unit: Unit) -> int | None:
    """Where the unit can load the input's pixels."""
    x = request.x
    size = x.shape[3] * x.dtype.itemsize
    return size if x.dtype in (INT8, INT16) and unit.can_reach(size) else None


def max_pool(op: MaxPool, request: Request, unit: Unit) -> Iterator[Kernel]:
    x, (down, across) = request.x, axes_of(op.window, request.x.shape)
    pixel, heights, widths = _pixel_bytes(request, unit), _taps_inside(down), _taps_inside(across)
    if pixel is None or 0 in heights + widths:
        return
    usual = max(heights), max(widths)
    taps = Maximum(x.dtype, x.shape[3], across.dilation * pixel, across.stride * pixel, usual)
    if (code := unit.maximum(taps)) is None:
        return
    clear = len(across.clear_outputs)
    edges = (across.outputs - clear) * (_CALL + _CLIPPING + code.work(request.target))
    row = down.size * _ROW + _CALL + code.work(request.target, clear) + edges
    yield Kernel(
        "lanes/max_pool",
        {"down": down, "across": across, "pixel": pixel},
        routines={"maximum": routine("maximum", code, taps=taps)},
        headers=unit.headers,
        work=down.outputs * row,
        needs=Needs(align=VECTOR_BYTES, overread=VECTOR_BYTES),
        name=f"{unit.name}/max_pool",
    )


def _sum_loop(
    request: Request, unit: Unit, count: int, spacing: int
) -> tuple[Sums, SumLoop] | None:
    """For up to `count` pixels in all, of which a call takes every `spacing`th."""
    x, pixel = request.x, _pixel_bytes(request, unit)
    if pixel is None or count << 8 * x.dtype.itemsize >= 2**31:
        return None
    sums = Sums(x.dtype, x.shape[3], spacing * pixel)
    return (sums, loop) if (loop := unit.sums(sums)) else None


def _total_bytes(sums: Sums, loop: SumLoop) -> int:
    return round_up(sums.channels, 16) * loop.total.itemsize


def global_sum(op: Reduce, request: Request, unit: Unit) -> Iterator[Kernel]:
    x, y = request.x, request.y
    if not is_global(request) or op.kind != "sum" or y.dtype != INT32:
        return
    if not (found := _sum_loop(request, unit, x.size // y.size, 1)):
        return
    (sums, loop), calls = found, math.ceil(height(x) / request.rows)
    size = _total_bytes(sums, loop)
    call = 3 * _CALL + size / 4 * _CLEARING + y.size * _TOTAL
    yield Kernel(
        "lanes/global_sum",
        {"total": loop.total, "total_bytes": size},
        routines={"sums": routine("sums", loop.code, sums=sums, total=loop.total)},
        headers=unit.headers,
        work=calls * (call + loop.code.work(request.target, x.size / y.size / calls)),
        needs=Needs(size, height(x), VECTOR_BYTES, overread=VECTOR_BYTES),
        name=f"{unit.name}/sum",
    )


def mean_pool(op: MeanPool, request: Request, unit: Unit) -> Iterator[Kernel]:
    down, across = axes_of(op.window, request.x.shape)
    # A 1-D window is a run of rows, unless those lie in a ring.
    is_line = across.inputs == across.size == 1 and not across.is_padded
    spacing = down.dilation if is_line else across.dilation
    found = _sum_loop(request, unit, down.size * across.size, spacing)
    if op.rescale is None or not found or 0 in _taps_inside(down) + _taps_inside(across):
        return
    sums, loop = found
    tables = {"multiplier": op.rescale.multiplier, "shift": op.rescale.shift}
    same = {key: int(table.flat[0]) for key, table in tables.items() if table.min() == table.max()}
    varying = {key: narrowest(table) for key, table in tables.items() if key not in same}
    size = _total_bytes(sums, loop)
    calls = 1 if is_line and request.rows >= down.outputs else down.size
    adding = _CALL + loop.code.work(request.target, down.size * across.size / calls)
    pixel = 2 * _CALL + size / 4 * _CLEARING + calls * adding + sums.channels * _MEAN
    params = {"down": down, "across": across, "is_line": is_line, "mean": op, "same": same}
    yield Kernel(
        "lanes/mean_pool",
        params | {"total": loop.total, "total_bytes": size, "bounds": limits(op.dtype)},
        varying,
        {"sums": routine("sums", loop.code, sums=sums, total=loop.total)},
        unit.headers,
        work=down.outputs * across.outputs * pixel,
        needs=Needs(size, align=VECTOR_BYTES, overread=VECTOR_BYTES),
        name=f"{unit.name}/mean_pool",
    )
