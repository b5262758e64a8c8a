"""Steps that every way to a detector's rows shares."""

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import INT32, along


def part(builder: Builder, x: Tensor, start: int, stop: int) -> Tensor:
    """Of the last axis."""
    starts, shape = (*[0] * (x.rank - 1), start), (*x.shape[:-1], stop - start)
    return builder.add(ops.Slice(starts, (1,) * x.rank, shape), x)


def corners_of(builder: Builder, boxes: Tensor) -> Tensor:
    """From centres and sizes. A size below zero leaves no area."""

    def corner(side: str) -> Tensor:
        def formula(centre: ex.Expr, size: ex.Expr) -> ex.Expr:
            return ex.call(side, centre, ex.call("mul", ex.call("max", size, 0), 0.5))

        return builder.map(formula, centres, sizes)

    centres, sizes = part(builder, boxes, 0, 2), part(builder, boxes, 2, 4)
    return builder.add(ops.Concat(boxes.rank - 1), corner("sub"), corner("add"))


def zeroed_beyond(builder: Builder, x: Tensor, axis: int, count: Tensor) -> Tensor:
    def formula(row: ex.Expr, count: ex.Expr, value: ex.Expr) -> ex.Expr:
        return ex.where(ex.call("less", row, count), value, 0)

    rows = constant(along(np.arange(x.shape[axis]), axis, x.rank), INT32)
    return builder.map(formula, rows, count, x)


def count_port(output: str) -> Port:
    return Port(f"{output}.rows", (1,), INT32, is_count=True)
