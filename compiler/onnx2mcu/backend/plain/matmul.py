"""The product of two matrices that are both known only on the chip."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import Nest, dense_strides, largest_divisor, nest
from onnx2mcu.backend.plain.work import arithmetic, loading, loops, straight
from onnx2mcu.ir.ops import MatMul
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT16, INT32, DType, limits
from onnx2mcu.targets import Work

_MOST_PRODUCTS = 24
"""In one turn of the inner loop."""


@dataclass(frozen=True)
class _Tiling:
    """What plain/matmul.c.j2 prints. A last tile steps back over outputs that are done."""

    batch: Nest
    rows: int
    depth: int
    columns: int
    tall: int
    wide: int
    unroll: int
    panel: str | None
    """The C type in which a tile's columns are staged, less their zero point."""
    zero_points: tuple[int, int]


def _kernel(op: MatMul, request: Request, tall: int, wide: int, panel: DType | None) -> Kernel:
    (a, b), y, target = request.inputs, request.y, request.target
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    batch = nest(y.shape[:-2], *(dense_strides(t.shape)[:-2] for t in (a, b, y)))
    unroll = (
        largest_divisor(depth, min(_MOST_PRODUCTS // (tall * wide), 8)) if y.dtype == INT32 else 1
    )
    zeros = (0, 0) if panel else op.zero_points
    tiling = _Tiling(
        batch, rows, depth, columns, tall, wide, unroll, panel and c_type(panel), op.zero_points
    )  # fmt: skip

    loads = loading(a.dtype, target).unrolled(tall) + loading(panel or b.dtype, target).unrolled(
        wide
    )
    steps = 2 * tall * wide + tall * bool(zeros[0]) + wide * bool(zeros[1])
    turn = (loads + arithmetic(steps, y.dtype, target)).unrolled(unroll) + straight(1)
    tile = straight(4 + 2 * tall * wide) + loops([depth // unroll], turn)
    staging = (
        loops([depth], (loading(b.dtype, target) + straight(3)).unrolled(wide)) if panel else Work()
    )
    band = staging + loops([math.ceil(rows / tall)], tile)
    work = straight(20) + loops([*batch.sizes, math.ceil(columns / wide)], band)
    needs = Needs(depth * wide * panel.itemsize if panel else 0)
    return Kernel("plain/matmul", {"tiling": tiling}, work=work, needs=needs)


def matmul(op: MatMul, request: Request) -> Iterator[Kernel]:
    (a, b), y = request.inputs, request.y
    has_many_registers = request.target.isa.startswith("rv32") and y.dtype.itemsize <= 4
    tiles = [(4, 4), (3, 4)] if has_many_registers else [(2, 3), (2, 2), (1, 6)]
    panels: list[DType | None] = [None]
    if y.dtype == INT32 and b.dtype.itemsize <= 2:
        reach = max(abs(end - op.zero_points[1]) for end in limits(b.dtype))
        panels.append(INT16 if reach <= limits(INT16)[1] else INT32)
    tiles += [(1, 4), (1, 8)] if y.dtype.itemsize <= 4 else []
    shapes = dict.fromkeys((min(m, a.shape[-2]), min(n, b.shape[-1])) for m, n in tiles)
    yield from (_kernel(op, request, *shape, panel) for shape in shapes for panel in panels)
