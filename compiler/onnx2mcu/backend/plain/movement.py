"""Kernels that rearrange values."""

import math
from itertools import pairwise, starmap

import numpy as np

from onnx2mcu.backend.c_syntax import c_number, c_type, narrowest
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import around, dense_strides, in_blocks, nest
from onnx2mcu.backend.plain.elementwise import rows_worth_a_call
from onnx2mcu.backend.plain.work import (
    arithmetic,
    block_loops,
    loading,
    loops,
    reading,
    straight,
    worth_unrolling,
)
from onnx2mcu.ir.ops import Gather, Pad, Resample
from onnx2mcu.ir.plan import WORD, Needs
from onnx2mcu.ir.rows import work_rows
from onnx2mcu.ir.types import FLOAT, INT64, Array, limits

_MOVE = straight(3, loads=1)
_MOST_HELD_TAPS = 12
"""So many taps are written out, with their weights and places found once for the inner axes."""
_LEAST_RUN = 64
"""So many indices in a row, as between the ends of a reflected signal, stay out of the table."""
_MOST_ABREAST = 4
"""So many inner elements, such as a pixel's colours, are summed together over adjacent taps."""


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
    sizes, dtype = _picking(request, op.axis, indices.size), request.x.dtype
    values = nest((sizes["inner"],), (1,))
    words = values.joined(WORD // dtype.itemsize) if dtype.itemsize < WORD else None
    blocks = in_blocks(words or values, worth_unrolling(2, request.y.size))
    params = {**sizes, "blocks": blocks, "unit": "o2m_word" if words else c_type(dtype)}
    pick = straight(4, loads=1) + block_loops(blocks, straight(2, loads=1))
    work = straight(8) + loops([sizes["outer"], indices.size], pick)
    if indices.data is None:
        return Kernel("plain/gather", params, work=work, can_fail=True)
    # The reference refuses constant indices that are out of range.
    Gather(0).run(np.empty(sizes["count"]), indices.data)
    table = narrowest(indices.data % sizes["count"])
    left_out = None
    if len(run := _longest_run(table)) >= max(_LEAST_RUN, table.size / 2):
        left_out = run.start, run.stop, int(table.flat[run.start]) - run.start
        table = np.delete(table, run)
        work += sizes["outer"] * indices.size * straight(2)
    work, needs = work + reading([table]), Needs(rows=rows_worth_a_call(request.y))
    printed = {**params, "run": left_out}
    return Kernel("plain/gather", printed, {"indices": table}, work=work, needs=needs)


def resample(op: Resample, request: Request) -> Kernel:
    x, (picks, taps) = request.x, op.indices.shape
    params = _picking(request, op.axis, picks) | {"taps": taps, "shift": op.shift}
    weights, total, bounds = op.weights, "float", None
    if x.dtype != FLOAT:
        weights, bounds = narrowest(op.weights), limits(x.dtype)
        reach = int(np.abs(op.weights).sum(1, INT64).max()) * (bounds[1] + 1) + (1 << op.shift)
        total = "int32_t" if reach < 2**31 else "int64_t"
        excess = int(op.weights.sum(1, INT64).max()) - (1 << op.shift)
        if op.weights.min() >= 0 and 2 * excess * (bounds[1] + 1) < 1 << op.shift:
            bounds = None  # An average cannot leave the range.
    inner, picks_rows = params["inner"], op.axis == 1 and params["height"] > 1
    is_abreast = inner <= _MOST_ABREAST and not picks_rows and np.all(np.diff(op.indices) == 1)
    indices = op.indices[:, 0] if is_abreast else op.indices
    constants = {"indices": narrowest(indices), "weights": weights}
    held = taps if taps <= _MOST_HELD_TAPS else 0
    product = loading(x.dtype, request.target) + arithmetic(2, x.dtype, request.target)
    most = worth_unrolling(3 * taps + 2, request.y.size) if total == "int32_t" else 1
    blocks = in_blocks(nest((inner,), (1,)), most)
    if is_abreast:
        tap = sum([product] * inner, straight(1, loads=1))
        pick = sum([tap] * held, straight(5 + 3 * inner, 1)) if held else loops([taps], tap)
    elif held:
        value = product.unrolled(held) + straight(2)
        pick = straight(5 * held, 2 * held) + block_loops(blocks, value)
    else:
        pick = loops([inner], loops([taps], product + straight(6, 2)) + straight(4))
    work = straight(12) + loops([params["outer"], picks], pick) + reading(constants.values())
    unrolled = {"held": range(held), "abreast": range(inner if is_abreast else 0)}
    printed = {**params, **unrolled, "blocks": blocks, "total": total, "bounds": bounds}
    needs = Needs(rows=rows_worth_a_call(request.y))
    return Kernel("plain/resample", printed, constants, work=work, needs=needs)
