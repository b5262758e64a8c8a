"""Kernels that rearrange values."""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap

import numpy as np

from onnx2mcu.backend.c_syntax import c_number, narrowest
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import around, dense_strides, nest
from onnx2mcu.backend.plain.elementwise import rows_worth_a_call
from onnx2mcu.backend.plain.work import (
    arithmetic,
    loops,
    reading,
    straight,
)
from onnx2mcu.ir.ops import Concat, Expand, Gather, Pad, Resample, Slice, Transpose
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height, work_rows
from onnx2mcu.ir.types import FLOAT, INT64, Array, limits
from onnx2mcu.targets import Work

_MOVE = straight(3, loads=1)
_MOST_HELD_TAPS = 12
"""So many taps are written out, with their weights and places found once for the inner axes."""
_LEAST_RUN = 64
"""So many indices in a row, as between the ends of a reflected signal, stay out of the table."""
_MOST_ABREAST = 4
"""So many inner elements, such as a pixel's colours, are summed together over adjacent taps."""


def _copy(request: Request, strides: Sequence[int], start: int = 0, across: bool = False) -> Kernel:
    """`across` says that a row of the output comes from all over the input."""
    y, rows = request.y, work_rows(request.node)
    walked = nest(y.shape, strides, dense_strides(y.shape))
    row_step = strides[1] if across and rows > 1 else None
    params = {"nest": walked, "read_at": start, "height": rows, "row_step": row_step}
    work = straight(8) + loops(walked.sizes, _MOVE)
    return Kernel("plain/copy", params, work=work, needs=Needs(rows=rows_worth_a_call(y)))


def transpose(op: Transpose, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    return _copy(request, [strides[axis] for axis in op.perm], across=True)


def slice_(op: Slice, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    steps = [stride * step for stride, step in zip(strides, op.steps, strict=True)]
    return _copy(request, steps, int(np.dot(strides, op.starts)))


def expand(op: Expand, request: Request) -> Kernel:
    return _copy(request, dense_strides(request.x.shape))


def pad(op: Pad, request: Request) -> Kernel:
    x, y, rows = request.x, request.y, work_rows(request.node)
    inner = slice(2 if rows > 1 else 0, None)
    shape, strides = x.shape[inner], dense_strides(y.shape[inner])
    walked = nest(shape, dense_strides(shape), strides)
    params = {
        "nest": walked,
        "write_at": int(np.dot(strides, op.before[inner])),
        "fill": c_number(op.value, x.dtype),
        "height": rows,
        "top": op.before[1] if rows > 1 else 0,
    }
    copying = loops([x.size // math.prod(shape), *walked.sizes], _MOVE)
    work = straight(8) + loops([rows, y.size // rows], straight(1)) + copying
    return Kernel("plain/pad", params, work=work, needs=Needs(rows=rows_worth_a_call(y)))


def concat(op: Concat, request: Request) -> Kernel:
    y = request.y
    runs, outer = (
        [math.prod(x.shape[op.axis :]) for x in request.inputs],
        math.prod(y.shape[: op.axis]),
    )
    params = {"runs": runs, "outer": outer, "height": height(y) if op.axis > 1 else 1}
    calls = straight(7 * len(runs)) + len(runs) * Work(15, branches=3)
    work = straight(8) + loops([outer], calls) + Work(y.nbytes, y.nbytes / 4)
    return Kernel("plain/concat", params, work=work)


def _picking(request: Request, axis: int, picks: int) -> dict[str, int]:
    """What `each_pick` in kernels/plain/lines.j2 takes."""
    sizes = {"axis": axis, "picks": picks, "height": work_rows(request.node)}
    return around(request.x.shape, axis) | sizes


def _longest_run(table: Array) -> range:
    """The places at which the indices count up by one."""
    breaks = np.flatnonzero(np.diff(table.ravel().astype(INT64)) != 1) + 1
    return max(starmap(range, pairwise([0, *breaks.tolist(), table.size])), key=len)


def gather(op: Gather, request: Request) -> Kernel:
    indices = request.inputs[1]
    params = _picking(request, op.axis, indices.size)
    pick = straight(8, loads=1) + loops([params["inner"]], _MOVE)
    work = straight(8) + loops([params["outer"], indices.size], pick)
    if indices.data is None:
        return Kernel("plain/gather", params, work=work, can_fail=True)
    # The reference refuses constant indices that are out of range.
    Gather(0).run(np.empty(params["count"]), indices.data)
    table = narrowest(indices.data % params["count"])
    left_out = None
    if len(run := _longest_run(table)) >= max(_LEAST_RUN, table.size / 2):
        left_out = run.start, run.stop, int(table.flat[run.start]) - run.start
        table = np.delete(table, run)
        work += params["outer"] * indices.size * straight(2)
    work, needs = work + reading([table]), Needs(rows=rows_worth_a_call(request.y))
    printed = {**params, "run": left_out}
    return Kernel("plain/gather", printed, {"indices": table}, work=work, needs=needs)


def resample(op: Resample, request: Request) -> Kernel:
    x, (picks, taps) = request.x, op.indices.shape
    params = _picking(request, op.axis, picks) | {"taps": taps, "shift": op.shift}
    weights, total, bounds = op.weights, "float", None
    if x.dtype != FLOAT:
        weights, bounds = narrowest(op.weights), limits(x.dtype)
        most = int(np.abs(op.weights).sum(1, INT64).max()) * (bounds[1] + 1) + (1 << op.shift)
        total = "int32_t" if most < 2**31 else "int64_t"
        excess = int(op.weights.sum(1, INT64).max()) - (1 << op.shift)
        if op.weights.min() >= 0 and 2 * excess * (bounds[1] + 1) < 1 << op.shift:
            bounds = None  # An average cannot leave the range.
    inner, picks_rows = params["inner"], op.axis == 1 and params["height"] > 1
    is_abreast = inner <= _MOST_ABREAST and not picks_rows and np.all(np.diff(op.indices) == 1)
    indices = op.indices[:, 0] if is_abreast else op.indices
    constants = {"indices": narrowest(indices), "weights": weights}
    held = taps if taps <= _MOST_HELD_TAPS else 0
    product = straight(2, loads=1) + arithmetic(2, x.dtype, request.target)
    if is_abreast:
        tap = sum([product] * inner, straight(1, loads=1))
        pick = sum([tap] * held, straight(5 + 3 * inner, 1)) if held else loops([taps], tap)
    else:
        taken = sum([product] * held, Work()) if held else loops([taps], product + straight(6, 2))
        pick = straight(5 * held, 2 * held) + loops([inner], taken + straight(4))
    work = straight(12) + loops([params["outer"], picks], pick) + reading(constants.values())
    unrolled = {"held": range(held), "abreast": range(inner if is_abreast else 0)}
    printed = {**params, **unrolled, "total": total, "bounds": bounds}
    needs = Needs(rows=rows_worth_a_call(request.y))
    return Kernel("plain/resample", printed, constants, work=work, needs=needs)
