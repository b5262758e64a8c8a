"""Kernels that copy values along strides, a word at a time where they can."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import Blocks, Nest, dense_strides, in_blocks, nest
from onnx2mcu.backend.plain.elementwise import rows_worth_a_call
from onnx2mcu.backend.plain.work import block_loops, straight, worth_unrolling
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Concat, Expand, Slice, Transpose
from onnx2mcu.ir.plan import WORD, Needs
from onnx2mcu.ir.rows import height, row_bytes, work_rows
from onnx2mcu.ir.types import Shape
from onnx2mcu.targets import Work

_MOVE = straight(2, loads=1)
_FAR = 128
"""Steps of so many soon outrun the offset that a load can have."""


@dataclass(frozen=True)
class _Copy:
    """What plain/copy.c.j2 prints for one input. Its starts count elements."""

    blocks: Blocks
    unit: str
    """The C type that is moved, which the strides of `blocks` count."""
    read_at: int
    write_at: int
    row_step: int | None
    """Set if a row of the output comes from all over the input."""

    @property
    def parts(self) -> tuple[Nest, Nest]:
        """The loops of a block whose reads lie far apart, and the others."""
        block = self.blocks.block
        far = [i for i, step in enumerate(block.strides[0]) if abs(step) >= _FAR]
        far = far if len(far) < len(block.sizes) else []
        return block.part(far), block.part([i for i in range(len(block.sizes)) if i not in far])

    @property
    def work(self) -> Work:
        return straight(5) + block_loops(self.blocks, _MOVE)


def _copy(
    x: Tensor,
    y: Tensor,
    shape: Shape,
    strides: Sequence[int],
    rows: int,
    starts: tuple[int, int] = (0, 0),
    row_step: int | None = None,
) -> _Copy:
    """A box of `shape` in `y`, from the values that lie `strides` apart in `x`."""
    walked, unit = nest(shape, strides, dense_strides(y.shape)), c_type(y.dtype)
    row_steps = [row_bytes(y), row_bytes(x) if row_step is None else row_step * x.dtype.itemsize]
    offsets = [start * x.dtype.itemsize for start in starts] + row_steps * (rows > 1)
    if x.dtype.itemsize < WORD and not any(offset % WORD for offset in offsets):
        words = walked.joined(WORD // x.dtype.itemsize)
        walked, unit = (words, "o2m_word") if words else (walked, unit)
    most = worth_unrolling(2, math.prod(walked.sizes))
    return _Copy(in_blocks(walked, most, rows), unit, *starts, row_step)


def _kernel(request: Request, copies: list[_Copy], rows: int, name: str = "") -> Kernel:
    params, needs = {"copies": copies, "height": rows}, Needs(rows=rows_worth_a_call(request.y))
    work = sum((copy.work for copy in copies), straight(3))
    return Kernel("plain/copy", params, work=work, needs=needs, name=name)


def _strided(
    request: Request, strides: Sequence[int], start: int = 0, across: bool = False
) -> Kernel:
    x, y, rows = request.x, request.y, work_rows(request.node)
    row_step = strides[1] if across and rows > 1 else None
    return _kernel(request, [_copy(x, y, y.shape, strides, rows, (start, 0), row_step)], rows)


def transpose(op: Transpose, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    return _strided(request, [strides[axis] for axis in op.perm], across=True)


def slice_(op: Slice, request: Request) -> Kernel:
    strides = dense_strides(request.x.shape)
    steps = [stride * step for stride, step in zip(strides, op.steps, strict=True)]
    return _strided(request, steps, int(np.dot(strides, op.starts)))


def expand(op: Expand, request: Request) -> Kernel:
    return _strided(request, dense_strides(request.x.shape))


def concat(op: Concat, request: Request) -> Kernel:
    y, copies, start = request.y, [], 0
    rows = height(y) if op.axis > 1 else 1
    for x in request.inputs:
        copies.append(_copy(x, y, x.shape, dense_strides(x.shape), rows, (0, start)))
        start += math.prod(x.shape[op.axis :])
    return _kernel(request, copies, rows, "plain/concat")
