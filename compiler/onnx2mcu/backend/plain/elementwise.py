"""Kernels that work on each position by itself."""

from dataclasses import dataclass

from onnx2mcu.backend.expression import Statements, statements_of
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import Blocks, Nest, around, dense_strides, in_blocks, nest
from onnx2mcu.backend.plain.byte_tables import with_byte_tables
from onnx2mcu.backend.plain.work import (
    arithmetic,
    block_loops,
    evaluation,
    loops,
    reading,
    steps_in,
    straight,
    worth_unrolling,
)
from onnx2mcu.ir.expr import Expr
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import Dequantize, Elementwise, FusedConv, Quantize
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import FLOAT, INT32, Array, DType, Quant, limits
from onnx2mcu.targets import Target, Work

_WORTH_A_CALL = 128
"""Elements, over which the cost of a call is small."""


def rows_worth_a_call(y: Tensor) -> int:
    return -(-_WORTH_A_CALL * height(y) // y.size)


@dataclass(frozen=True)
class Map:
    """An expression at every position of a tensor: what plain/map.j2 prints."""

    root: Expr
    expression: Statements
    blocks: Blocks
    start: int = 0
    """The first position, within a pixel."""

    @property
    def held(self) -> list[int]:
        """The args that are the same throughout a block, and are loaded once for it."""
        used = sorted(self.expression.used) if self.blocks.block.sizes else []
        return [arg for arg in used if not self.blocks.at(arg)]

    def work(self, target: Target) -> Work:
        element = evaluation(self.root, target) + straight(1 - len(self.held))
        return straight(8) + block_loops(self.blocks, element)


def _map(root: Expr, y: Tensor, walked: Nest, rows: int, start: int = 0) -> Map:
    root, zero = with_byte_tables(root, y.size), int(y.quant.zero_point.min()) if y.quant else 0
    blocks = in_blocks(walked, worth_unrolling(steps_in(root) + 1, y.size), rows)
    return Map(root, statements_of(root, zero), blocks, start)


def fused_map(op: FusedConv, node: Node, channels: range | None = None) -> Map:
    """What follows the convolution of each image, or of some of its output channels."""
    y = node.output
    channels = channels or range(y.shape[3])
    strides = [dense_strides(y.shape[1:])] * len(node.inputs)
    walked = nest((*y.shape[1:3], len(channels)), *strides)
    return _map(op.expr, y, walked, y.shape[1], channels.start)


def elementwise(op: Elementwise, request: Request) -> Kernel:
    y = request.y
    walked = nest(y.shape, *(dense_strides(x.shape) for x in (*request.inputs, y)))
    mapped = _map(op.expr, y, walked, height(y))
    params, tables = {"map": mapped, "height": height(y)}, mapped.expression.tables
    work, needs = mapped.work(request.target), Needs(rows=rows_worth_a_call(y))
    return Kernel("plain/elementwise", params, tables, work=work, needs=needs)


def _conversion(direction: str, quant: Quant, request: Request, dtype: DType) -> Kernel:
    """`direction` is quantize or dequantize, and `dtype` the type of the integers."""
    params: dict[str, object] = {"direction": direction, "bounds": limits(dtype)}
    constants: dict[str, Array] = {}
    if quant.axis is None:
        axis = {"outer": 1, "count": 1, "inner": request.x.size}
        params |= {"scale": float(quant.scale), "zero_point": int(quant.zero_point)}
    else:
        axis = around(request.x.shape, quant.axis)
        constants["scales"] = quant.scale.astype(FLOAT)
        constants["zero_points"] = quant.zero_point.astype(INT32)
    value = straight(4, 1) + arithmetic(6 if direction == "quantize" else 2, FLOAT, request.target)
    work = straight(8) + loops(axis.values(), value) + reading(constants.values())
    return Kernel("plain/convert", params | axis, constants, work=work, name=f"plain/{direction}")


def quantize(op: Quantize, request: Request) -> Kernel:
    return _conversion("quantize", op.quant, request, op.dtype)


def dequantize(op: Dequantize, request: Request) -> Kernel:
    return _conversion("dequantize", op.quant, request, request.x.dtype)
