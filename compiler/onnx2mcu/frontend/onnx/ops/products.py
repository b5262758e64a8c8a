"""Matrix products."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder, broadcasts_to
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.formulas import add, mul
from onnx2mcu.frontend.onnx.ops.layers import can_be_weights, dense
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import MatMul
from onnx2mcu.ir.types import INT16, INT32


def _is_layer(weights: Tensor) -> bool:
    return can_be_weights(weights) and math.prod(weights.shape[:-2]) == 1


def swap_last(builder: OnnxBuilder, x: Tensor) -> Tensor:
    return builder.move_axis(x, -1, -2) if x.rank > 1 else x


def matmul(builder: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    """numpy.matmul. int16 operands give int32."""
    both = f"{list(a.shape)} and {list(b.shape)}"
    require(a.rank and b.rank, f"both operands need an axis, but their shapes are {both}")
    inner = b.shape[-2 if b.rank > 1 else 0]
    require(
        a.shape[-1] == inner,
        f"the inner sizes of shapes {both} must be equal, but are {a.shape[-1]} and {inner}",
    )
    rank = max(a.rank, b.rank, 2)
    left = builder.with_rank(a, rank)
    right = builder.with_rank(b if b.rank > 1 else builder.reshape(b, (inner, 1)), rank)
    y = _product(builder, left, right)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    return builder.reshape(y, y.shape[:-2] + rows + columns)


def _product(builder: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    if a.data is None and _is_layer(b):
        return dense(builder, a, swap_last(builder, builder.reshape(b, b.shape[-2:])))
    if b.data is None and _is_layer(a):
        weights = builder.reshape(a, a.shape[-2:])
        return swap_last(builder, dense(builder, swap_last(builder, b), weights))
    return builder.add(MatMul(INT32 if a.dtype == INT16 else a.dtype), a, b)


def require_filled(*operands: Tensor) -> None:
    for x in operands:
        require(x.size, f"shape {list(x.shape)} has a size of zero, but a layer cannot be empty")


@lowers("MatMul")
def _matmul(node: OnnxNode) -> Tensor:
    a, b = node.weights(0), node.weights(1)
    require_filled(a, b)
    return matmul(node.builder, a, b)


def gemm(node: OnnxNode, a: Tensor, b: Tensor, c: Tensor | None, alpha: float) -> Tensor:
    """alpha * a * b + c, after the node's transpositions."""
    builder = node.builder
    require(
        b.rank == 2 and (a.rank == 2 or (a.rank and node.opset >= 29)),
        f"A and B must be matrices, but have shapes {list(a.shape)} and {list(b.shape)}",
    )
    require_filled(a, b)
    a = swap_last(builder, a) if node.flag("transA") else a
    b = swap_last(builder, b) if node.flag("transB") else b
    shape = (*a.shape[:-1], b.shape[1])
    if c is not None:
        require(
            broadcasts_to(c.shape, shape),
            f"the bias C of shape {list(c.shape)} does not broadcast to the product {list(shape)}",
        )
        is_row = math.prod(c.shape[:-1]) == 1
        is_plain = alpha == 1 and a.shape[-1] == b.shape[0] and can_be_weights(b)
        if c.data is not None and is_row and is_plain:
            bias = np.broadcast_to(c.data.ravel(), shape[-1:])
            return dense(builder, a, swap_last(builder, b), bias)
    y = times(builder, matmul(builder, a, b), alpha)
    return y if c is None else builder.map(add, y, c)


def times(builder: OnnxBuilder, x: Tensor, factor: float) -> Tensor:
    require(
        x.dtype.kind == "f" or (factor % 1 == 0 and abs(factor) < 2**31),
        f"integers can be scaled only by whole numbers, not by {factor}",
    )
    return x if factor == 1 else builder.map(lambda value: mul(value, factor), x)


@lowers("Gemm")
def plain_gemm(node: OnnxNode) -> Tensor:
    beta, c = node.number("beta", 1), None
    if node.has_input(2) and beta:
        c = times(node.builder, node.operand(2, "the bias"), beta)
    return gemm(node, node.weights(0), node.weights(1), c, node.number("alpha", 1))
