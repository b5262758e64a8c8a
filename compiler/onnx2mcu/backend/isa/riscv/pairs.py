"""int8 convolution with two pixels in each word, so that one multiplication serves both.

A pair is x0 + x1 * 2^16. Two of its products with weights, plus 2^15, have the first pixel's part
in the low half, never negative, and so exactly the second pixel's part in the high half. `second`
sums the high halves and `both` the whole words, from which the first pixel's sum follows.
"""

import math

import numpy as np

from onnx2mcu.backend.isa.scalar import layout
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.backend.sums import Sums, plan_sums
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT32, UINT8, UINT32, Array

_PIXELS, _CHANNELS = 4, 4
"""Of a tile. Its 16 sums and all else that the loop needs fill the 28 free registers."""
_FEWEST_CHANNELS = 8
"""With fewer outputs in a group, pairing the pixels costs more than it saves."""
_STEP_COST, _LOOP_COST = 68, 3
"""Instructions for two values of each pixel, and for one round of the loop."""
_MOST_STREAMED_SCRATCH = 1200
_MOST_SCRATCH = 10_240


def _steps(depth: int) -> tuple[int, int]:
    """Steps of two values, padded to a whole number of rounds; and the steps in a round."""

    def rounds(unroll: int) -> int:
        return math.ceil(depth / (2 * unroll))

    unroll = min((4, 3, 2, 5), key=lambda u: rounds(u) * (u * _STEP_COST + _LOOP_COST))
    return rounds(unroll) * unroll, unroll


def _words(sums: Sums, tiles: Array, weights: Array) -> Array:
    """For each tile, in reading order: biases, weights, any multipliers, and shifts."""
    parts = [sums.bias[tiles].astype(INT32), weights]
    if sums.form == "high":
        parts.append(sums.multiplier[tiles].astype(INT32))
    parts.append(sums.shift[tiles].astype(UINT8))
    rows = [np.ascontiguousarray(part).reshape(len(tiles), -1).view(UINT8) for part in parts]
    return np.concatenate(rows, axis=1).view(UINT32)


def paired(conv: Conv, request: Request) -> Kernel | None:
    outputs, depth = len(conv.weights), conv.weights[0].size
    steps, unroll = _steps(depth)
    scratch = 2 * steps * (_PIXELS // 2) * UINT32.itemsize
    limit = _MOST_STREAMED_SCRATCH if layout.is_streamed(request) else _MOST_SCRATCH
    is_small = outputs // conv.groups < _FEWEST_CHANNELS or layout.pixels_of(request) < 2
    if is_small or scratch > limit:
        return None
    sums = plan_sums(conv, INT8)
    tiles = layout.tiled_channels(outputs, conv.groups, _CHANNELS)
    padding = ((0, 0), (0, 2 * steps - depth), (0, 0))
    weights = np.pad(layout.in_reading_order(sums.weights, tiles), padding)
    # Two weights of -128 with two inputs of -128 make the one sum that 16 bits cannot hold.
    overflows = (weights.reshape(len(tiles), steps, 2, _CHANNELS) == -128).all(axis=2).any()
    if overflows or sums.form not in ("shift", "high"):
        return None

    def routine(pairs: int) -> Routine:
        params = {"pairs": pairs, "unroll": unroll, "form": sums.form, "y": conv.dtype}
        return Routine("riscv/tile", params)

    routines = {"tile": routine(2)}
    if request.y.shape[2] % _PIXELS:
        routines["pair"] = routine(1)
    words = _words(sums, tiles, weights)
    constants = {"weights": words.ravel()}
    if conv.window.is_padded:
        constants["padding"] = np.full(conv.weights.shape[3], conv.pad_value, INT8)
    params = {
        "window": conv.window,
        "sums": sums,
        "steps": steps,
        "groups": conv.groups,
        "group_words": words.size // conv.groups,
    }
    rows = layout.rows_for(request, _PIXELS)
    return Kernel(
        "riscv/conv",
        params,
        constants,
        routines,
        ("onnx2mcu_riscv.h",),
        work=rough_work(request, 2.6),
        needs=Needs(scratch, rows),
    )
