"""int8 convolution with two pixels in each word, so that one multiplication serves both.

A pair is x0 + x1 * 2^16. Two of its products with weights, plus 2^15, have the first pixel's part
in the low half, never negative, and so exactly the second pixel's part in the high half. `second`
sums the high halves and `both` the whole words, from which the first pixel's sum follows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.backend.conv.epilogue import HIGH, SHIFT, Epilogue, plan_epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.packer import Field, Packing, round_up
from onnx2mcu.backend.conv.staging import Abreast, RowSource
from onnx2mcu.backend.isa.riscv.routine import MOST_CHANNELS, PairLoops, assembled
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT32, UINT8, UINT32, Array
from onnx2mcu.targets import Work

_PIXELS = 4
_MANY_PIXELS = 9
"""In a call of so many, the few that are left over take a short routine that layers share."""
_UNROLLS = (4, 3, 2, 5)
_STEP_INSTRUCTIONS, _TURN_INSTRUCTIONS = 68, 3
_STAGING = Abreast(lanes=2, value=Work(2.7, loads=1, branches=0.06, code_bytes=300))
_MOST_SPELLED_VALUES, _LONG_RUN = 40, 64
"""Of the staging: the first for all of its pixels, and the second for each."""


@dataclass(frozen=True)
class _Pairing:
    """What riscv/pairs.j2 prints."""

    epilogue: Epilogue
    steps: int
    """Of two values each, in whole turns of the loop."""
    channels: int
    """Of a tile."""

    @staticmethod
    def unroll(sources: list[RowSource], values: int) -> int:
        """The values of each source that the staging takes in a line."""
        if values * len(sources) <= _MOST_SPELLED_VALUES:
            return values
        if len(sources) == _PIXELS:
            return 4
        return 16 if values >= _LONG_RUN else 8


def _unroll(depth: int, channels: int) -> int:
    """The steps of a turn that waste least on filling up the last. A record is whole words."""

    def instructions(steps: int) -> int:
        return math.ceil(depth / (2 * steps)) * (steps * _STEP_INSTRUCTIONS + _TURN_INSTRUCTIONS)

    return min((steps for steps in _UNROLLS if steps * channels % 2 == 0), key=instructions)


def _overflows(weights: Array) -> bool:
    """Two weights of -128 with two inputs of -128 make the one sum that 16 bits cannot hold."""
    least = weights.reshape(len(weights), -1) == -128
    return bool(np.any(least[:, :-1:2] & least[:, 1::2]))


def _packing(epilogue: Epilogue, unroll: int, channels: int) -> Packing:
    fields = [
        Field("bias", epilogue.bias.astype(INT32)),
        Field("weights", epilogue.weights, step=1, multiple=2 * unroll),
        Field("shift", epilogue.shift.astype(UINT8)),
    ]
    if epilogue.form == "high":
        fields.insert(2, Field("multiplier", epilogue.multiplier.astype(INT32)))
    return Packing(tuple(fields), UINT32, channels)


def paired(job: Job) -> Iterator[Micro]:
    conv = job.conv
    if conv.is_depthwise or job.channels < 2 or job.pixels < 2:
        return
    epilogue = plan_epilogue(conv, INT8, (SHIFT, HIGH))
    if epilogue is None or _overflows(epilogue.weights):
        return
    # A layer of a tile or two is shared out evenly, so that few channels are computed twice.
    tiles = math.ceil(job.channels / MOST_CHANNELS)
    channels = math.ceil(job.channels / tiles) if tiles <= 2 else MOST_CHANNELS
    unroll = _unroll(job.taps * job.depth, channels)
    packing = _packing(epilogue, unroll, channels)
    steps = round_up(job.taps * job.depth, 2 * unroll) // 2
    tile = PairLoops(2, channels, unroll, epilogue.form == "high", conv.dtype)
    pair = replace(tile, pairs=1, unroll=1 if job.pixels >= _MANY_PIXELS else unroll)
    loops = {"tile": tile, "pair": pair}

    def work(pixels: int) -> Work:
        chosen, tiles = tile if pixels == _PIXELS else pair, packing.records(job.channels)
        return assembled(chosen).call_work(job.request.target, tiles, steps // chosen.unroll)

    def routine(key: str) -> Routine:
        code = assembled(loops[key])
        return Routine("riscv/tile", {"loops": loops[key], "assembly": code}, code.code_bytes)

    used = ["tile"] * (job.pixels >= _PIXELS) + ["pair"] * (job.across.outputs % _PIXELS > 0)
    is_padded = job.down.is_padded or job.across.is_padded
    yield Micro(
        "riscv/conv",
        "riscv/pairs",
        _Pairing(epilogue, steps, channels),
        Strips(_PIXELS, (2, 1)) if "tile" in used else Strips(2, (1,)),
        _STAGING,
        {"weights": packing},
        {key: routine(key) for key in used},
        work,
        Needs(steps * _PIXELS * UINT32.itemsize),
        ("onnx2mcu_riscv.h",),
        {"padding": np.full(job.depth, conv.pad_value, INT8)} if is_padded else {},
    )
