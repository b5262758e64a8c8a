"""Convolution and dense layers as dot products of a strip's windows with rows of weights."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from onnx2mcu.backend.isa.mac16.finish import WORD, Finish, plan_finish
from onnx2mcu.backend.isa.mac16.strip import HALF, QUAD, Strip, layouts
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16, INT64, Array

Widening = Literal["none", "scaled", "exact"]
HEADERS = ("onnx2mcu_mac16.h",)

_STORED_WIDE = 512
"""So few weights take less flash as int16 than the code that would widen them."""
_WHOLE_BYTES, _STREAMED_BYTES = 3328, 1280
"""The RAM that a strip should take, with its weights and the outputs that it holds back."""
_FEW_PIXELS, _MOST_BYTES = 8, 6144
"""With fewer pixels, widening the weights costs so much that a strip may grow to this size."""
_MOST_PIXELS = 64
_FEW_OUTPUTS = 16
_DENSE_PIXELS = 3
"""Up to so many pixels, it is quicker to take each weight from flash every time."""


def _filled(strip: Strip, request: Request, row_bytes: int) -> Strip:
    """The strip with as many pixels as suit its RAM, so that a call is strips of equal size."""
    _, height, width, channels = request.y.shape
    streams = request.rows < height
    held_back = 0 if streams else channels * request.y.dtype.itemsize

    def fitting(budget: int) -> int:
        return 1 + (budget - strip.nbytes - row_bytes) // (HALF * strip.pitch + held_back)

    if streams:
        pixels = max(fitting(_STREAMED_BYTES), min(fitting(_MOST_BYTES // 2), _FEW_PIXELS // 2))
    else:
        pixels = max(fitting(_WHOLE_BYTES), min(fitting(_MOST_BYTES), _FEW_PIXELS))
    pixels, rows = min(max(pixels, 1), _MOST_PIXELS), min(request.rows, height)
    if pixels < width or strip.along == "columns":
        return replace(strip, pixels=_equal_part(width, pixels))
    return replace(strip, pixels=width * _equal_part(rows, pixels // width))


def _equal_part(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))


def _cost(strip: Strip, outputs: int, widening: Widening) -> float:
    """Roughly the instructions for one pixel of a group with so many `outputs`."""
    cells = strip.step + (strip.cells - strip.step) / strip.pixels
    each_tap = strip.depth * (2 if strip.by_words else 3) + (4 if strip.along == "columns" else 8)
    gather = cells * strip.cell / strip.depth * each_tap
    each_channel = 25 + (0 if widening == "none" else 1.6 * strip.length)
    dot = strip.length + (0 if strip.pitch == strip.length else 3)
    return gather + outputs * (dot + each_channel / strip.pixels)


def _odd_bytes_first(rows: Array) -> Array:
    """Masks take a word apart into its bytes 1 and 3, and then 0 and 2."""
    return rows.reshape(len(rows), -1, QUAD)[..., [2, 0, 3, 1]].reshape(rows.shape)


def _offset_correction(strip: Strip, finish: Finish) -> Array:
    return np.asarray(-strip.offset * finish.weights.sum((1, 2, 3), INT64) << 8 * finish.scaled)


def _kernel(conv: Conv, request: Request, strip: Strip, records: Array, routine: Routine) -> Kernel:
    group_bytes = records.size // conv.groups
    return Kernel(
        "mac16/products",
        {"conv": conv, "strip": strip, "group_bytes": group_bytes, "cancels": False},
        {"records": np.append(records, np.zeros(WORD, INT8))},
        {routine.template.removeprefix("mac16/"): routine},
        HEADERS,
        work=rough_work(request, 1.5),
        needs=Needs(strip.nbytes, math.ceil(strip.pixels / request.y.shape[2])),
    )


def _dense(conv: Conv, request: Request, strip: Strip, finish: Finish) -> Kernel:
    """One pixel at a time, with int8 weights that are taken apart in registers."""
    rows = _odd_bytes_first(strip.arrange(finish.weights))
    correction = _offset_correction(strip, finish)
    cancels = strip.widens and not finish.form.long
    if cancels:  # See o2m_cancel_low_bytes().
        rows[:, ::2] ^= -128
        correction -= (127 - 255 * strip.offset) * rows[:, ::2].view(np.uint8).sum(1, INT64)
    shape = {"length": strip.length, "channels": len(rows) // conv.groups}
    routine = Routine("mac16/dense", {"form": finish.form, "cancels": cancels, **shape})
    kernel = _kernel(conv, request, strip, finish.records(rows, correction), routine)
    return replace(kernel, params={**kernel.params, "cancels": cancels})


def _dots(conv: Conv, request: Request, strip: Strip, finish: Finish, widening: Widening) -> Kernel:
    # Each dot product ends by loading the first word of weights for the next one.
    rows = np.roll(strip.arrange(finish.weights), -2, axis=1)
    rows = rows.astype(INT16) << 8 * finish.scaled if widening == "none" else _odd_bytes_first(rows)
    shape = {
        "length": strip.length,
        "pitch": strip.pitch,
        "channels": len(rows) // conv.groups,
        "stride": len(rows),
    }
    routine = Routine("mac16/dots", {"form": finish.form, "widening": widening, **shape})
    records = finish.records(rows, _offset_correction(strip, finish))
    kernel = _kernel(conv, request, strip, records, routine)
    return replace(
        kernel, needs=kernel.needs._replace(scratch=strip.nbytes + _row_bytes(strip, widening))
    )


def _row_bytes(strip: Strip, widening: Widening) -> int:
    return 0 if widening == "none" else HALF * strip.length


def _widening(conv: Conv, finish: Finish) -> Widening:
    if conv.weights.dtype == INT16 or conv.weights.size <= _STORED_WIDE:
        return "none"
    return "scaled" if finish.scaled else "exact"


def _best_finish(conv: Conv, request: Request) -> Finish | None:
    """Weights that need widening are best scaled. Others are scaled only where that helps."""
    if conv.weights.dtype == INT16:
        choices = [False]
    else:
        choices = [False, True] if conv.weights.size <= _STORED_WIDE else [True, False]
    finishes = (plan_finish(conv, request.x.dtype, scaled) for scaled in choices)
    return next(filter(None, finishes), None)


def _is_better_in_c(strip: Strip, request: Request, outputs: int, widening: Widening) -> bool:
    """For a lone int8 pixel, C needs no scratch, and is about as fast in these cases."""
    is_lone = request.x.dtype == INT8 and math.prod(request.y.shape[1:3]) == 1
    is_lavish = strip.nbytes > _MOST_BYTES and outputs < _FEW_OUTPUTS
    return is_lone and (widening == "exact" or is_lavish)


def products(conv: Conv, request: Request) -> Kernel | None:
    finish = _best_finish(conv, request)
    if finish is None:
        return None
    widening, choices = _widening(conv, finish), layouts(conv, request)
    strips = [_filled(strip, request, _row_bytes(strip, widening)) for strip in choices]
    outputs = len(conv.weights) // conv.groups
    strip = min(strips, key=lambda strip: _cost(strip, outputs, widening))
    if _is_better_in_c(strip, request, outputs, widening):
        return None
    if widening == "scaled" and strip.pixels <= _DENSE_PIXELS:
        return _dense(conv, request, choices[0], finish)
    return _dots(conv, request, strip, finish, widening)
