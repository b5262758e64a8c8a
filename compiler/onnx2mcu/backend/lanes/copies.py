"""Concat and Slice, where what they copy lies in evenly spaced runs of half a vector or more."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes.unit import VECTOR_BYTES, Copy, Unit, routine
from onnx2mcu.backend.loops import dense_strides, nest
from onnx2mcu.ir.ops import Concat, Slice
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import work_rows
from onnx2mcu.targets import Work

_CALL = Work(8, code_bytes=32)
_WORTH_A_CALL = 1024


class _Part(NamedTuple):
    """What one input gives. Its starts count elements."""

    copy: Copy
    runs: int
    read_at: int
    write_at: int


def _copy(run: int, in_step: int, out_step: int, start: int) -> Copy:
    return Copy(run, in_step, out_step, math.gcd(run, in_step, out_step, start, VECTOR_BYTES))


def _kernel(request: Request, unit: Unit, parts: Sequence[_Part]) -> Iterator[Kernel]:
    rows = work_rows(request.node)
    calls, routines, work = math.ceil(rows / request.rows), {}, Work()
    for number, (copy, runs, *_) in enumerate(parts):
        if copy.run < VECTOR_BYTES // 2 or runs % rows or not unit.can_reach(copy.alignment):
            return
        if (code := unit.copy(copy)) is None:
            return
        routines[str(number)] = routine("copy", code, copy=copy)
        work += calls * (_CALL + code.work(request.target, runs / calls))
    yield Kernel(
        "lanes/copies",
        {"parts": parts, "height": rows},
        routines=routines,
        headers=unit.headers,
        work=work,
        needs=Needs(rows=-(-_WORTH_A_CALL * rows // request.y.nbytes), align=VECTOR_BYTES),
        name=f"{unit.name}/copy",
    )


def concat(op: Concat, request: Request, unit: Unit) -> Iterator[Kernel]:
    y, parts, start = request.y, [], 0
    runs, size = math.prod(y.shape[: op.axis]), y.dtype.itemsize
    for x in request.inputs:
        run = x.nbytes // runs
        parts.append(_Part(_copy(run, run, y.nbytes // runs, start * size), runs, 0, start))
        start += run // size
    yield from _kernel(request, unit, parts)


def slice_(op: Slice, request: Request, unit: Unit) -> Iterator[Kernel]:
    y, strides = request.y, dense_strides(request.x.shape)
    walked = nest(y.shape, [a * b for a, b in zip(strides, op.steps, strict=True)])
    if len(walked.sizes) == 2 and walked.strides[0][1] == 1:
        (runs, run), size = walked.sizes, y.dtype.itemsize
        start = int(np.dot(strides, op.starts))
        copy = _copy(run * size, walked.strides[0][0] * size, run * size, start * size)
        yield from _kernel(request, unit, [_Part(copy, runs, start, 0)])
