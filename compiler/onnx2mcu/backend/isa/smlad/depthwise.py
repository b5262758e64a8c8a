"""Depthwise convolution: blocks along each output row, or down the rows of a 1-D layer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from onnx2mcu.backend.conv.axis import WindowAxis
from onnx2mcu.backend.conv.epilogue import Epilogue
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.line import Line
from onnx2mcu.backend.conv.micro import Micro, Strips
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.conv.staging import RowPointers
from onnx2mcu.backend.isa.smlad.block import BlockCode, Depthwise, RowBlock
from onnx2mcu.backend.isa.smlad.rescaling import ThumbRescaling, any_epilogue, record_fields
from onnx2mcu.backend.isa.smlad.thumb import HEADERS
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16, UINT32, Array
from onnx2mcu.targets import Work

_MOST_TAPS = 81
_MOST_ROWS = 16
_MOST_BLOCK_KINDS = 4
_LONGEST_PIECE = 6
"""Of a 1-D kernel: three registers of weights."""
_ARGUMENTS = Work(6, code_bytes=20)

_block_code = lru_cache(maxsize=512)(BlockCode)


class Stretch(NamedTuple):
    """Like blocks side by side, from an output column and an input column on."""

    routine: str
    blocks: int
    outputs: int
    output: int
    column: int


def _stretches(across: WindowAxis, most: int) -> tuple[dict[RowBlock, str], list[Stretch]]:
    """Whole blocks in the middle. The two ends, which the padding sets apart, share the rest."""
    middle = -(-across.outputs // most) - 2
    rest = across.outputs - middle * most
    sizes = [across.outputs] if middle < 0 else [rest - rest // 2, *[most] * middle, rest // 2]
    placed, stretches, names = [], [], dict[RowBlock, str]()
    for outputs, output in zip(sizes, accumulate(sizes, initial=0), strict=False):
        left = across.start(output).constant
        column = min(max(left, 0), across.inputs)
        inside = max(min(left + across.reach(outputs), across.inputs) - column, 0)
        placed.append((RowBlock(outputs, column - left, inside), output, column))
    for block, (first, *others) in groupby(placed, lambda entry: entry[0]):
        name = names.setdefault(block, f"block{len(names)}")
        stretches.append(Stretch(name, 1 + len(others), block.outputs, *first[1:]))
    return names, stretches


def _records(layer: Depthwise, epilogue: Epilogue, weights: Array) -> dict[str, Packing]:
    taps, rows = np.array(layer.taps), weights.reshape(len(weights), -1)
    halves = (rows[:, taps] * (taps >= 0)) << epilogue.gain[:, None]
    order = ", then ".join(" woven with ".join(f"row {r}" for r in rows) for rows in layer.passes)
    field = Field(f"(weights of {order})", halves.astype(INT16))
    return {"weights": Packing(record_fields(field, epilogue), UINT32)}


def _routines(codes: Mapping[str, BlockCode]) -> dict[str, Routine]:
    return {key: Routine("smlad/block", {"code": c}, c.code_bytes) for key, c in codes.items()}


def _padding_share(down: WindowAxis) -> float:
    rows = np.arange(down.outputs)[:, None] * down.stride + np.arange(down.size) - down.before
    return float(np.mean((rows < 0) | (rows >= down.inputs)))


def _along_rows(
    job: Job, layer: Depthwise, epilogue: Epilogue, staging: RowPointers
) -> Iterator[Micro]:
    names, stretches = _stretches(job.across, layer.most_outputs)
    if len(names) > _MOST_BLOCK_KINDS:
        return
    masks, target = staging.padding == "masked", job.request.target
    outside = _padding_share(job.down) if masks else 0
    codes = {name: _block_code(layer, block, outside) for block, name in names.items()}
    calls = (each.blocks * (codes[each.routine].work(target) + _ARGUMENTS) for each in stretches)
    work = sum(calls, Work())
    yield Micro(
        "smlad/depthwise" + " masked" * masks,
        "smlad/depthwise",
        stretches,
        Strips(job.across.outputs),
        staging,
        _records(layer, epilogue, epilogue.weights),
        _routines(codes),
        lambda _: work,
        Needs(staging.scratch(job)),
        HEADERS,
    )


def _down_the_line(job: Job, layer: Depthwise, epilogue: Epilogue) -> Iterator[Micro]:
    """A 1-D kernel is cut into pieces, which the blocks take as the rows of a 2-D one.

    The last piece ends with the kernel, and has zeros where it overlaps the one before it.
    """
    down, target = job.down, job.request.target
    count = -(-down.size // _LONGEST_PIECE)
    length = -(-down.size // count)
    starts = [min(index * length, down.size - length) for index in range(count)]
    weights = np.stack([epilogue.weights[:, start : start + length] for start in starts], axis=1)
    weights[:, -1, : count * length - down.size] = 0
    layer = replace(layer, window=Window((count, length), (1, down.stride), (1, down.dilation)))
    records, piece = _records(layer, epilogue, weights), replace(down, size=length)

    def micro(most: int) -> Micro:
        codes = {n: _block_code(layer, RowBlock(n, 0, piece.reach(n))) for n in (most, 1)}
        return Micro(
            f"smlad/signal {most}",
            "smlad/signal",
            starts,
            Strips(most, (1,)),
            Line(),
            records,
            _routines({"most": codes[most], "one": codes[1]}),
            lambda outputs: codes[outputs].work(target) + _ARGUMENTS + count * Work(2),
            Needs(Line.scratch(job, most)),
            HEADERS,
        )

    return map(micro, range(2, min(layer.most_outputs, job.rows) + 1))


def depthwise_micros(job: Job) -> Iterator[Micro]:
    conv, gains = job.conv, range(9 if job.conv.weights.dtype == INT8 else 1)
    if job.taps > _MOST_TAPS or (epilogue := any_epilogue(job, gains)) is None:
        return
    sizes, types = (job.channels, job.in_pitch), (job.x.dtype, job.y.dtype)
    layer = Depthwise(conv.window, conv.pad_value, *sizes, *types, ThumbRescaling.of(epilogue))
    if Line.suits(job):
        yield from _down_the_line(job, layer, epilogue)
    if job.down.size <= _MOST_ROWS and layer.most_outputs > 0:
        yield from _along_rows(job, layer, epilogue, RowPointers("filled"))
        if RowPointers.can_mask(job):
            yield from _along_rows(job, layer, epilogue, RowPointers("masked"))
