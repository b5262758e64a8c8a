"""Operators on stored integers.

One with scales becomes Dequantize, the float operator and Quantize, just as a QDQ model has it.
"""

from collections.abc import Callable

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import broadcasts_to
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axes
from onnx2mcu.frontend.onnx.ops import windows
from onnx2mcu.frontend.onnx.ops.activations import activate
from onnx2mcu.frontend.onnx.ops.convolution import convolution
from onnx2mcu.frontend.onnx.ops.formulas import mul, sub
from onnx2mcu.frontend.onnx.ops.layout import concatenated
from onnx2mcu.frontend.onnx.ops.pooling import average_pool
from onnx2mcu.frontend.onnx.ops.products import gemm, matmul, require_filled, swap_last
from onnx2mcu.frontend.onnx.ops.quantization import (
    ScaleAndZero,
    dequantize,
    dynamic_grid,
    grid_at,
    quantize,
    scale_at,
    spread,
)
from onnx2mcu.frontend.onnx.ops.recurrent import recurrence
from onnx2mcu.frontend.onnx.ops.reductions import along_softmax_axis, drop_reduced, reduce
from onnx2mcu.frontend.onnx.registry import MICROSOFT, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import cast, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Softmax
from onnx2mcu.ir.types import FLOAT, INT16, INT32, DType


def _real(node: OnnxNode, position: int, axis: int | None = None) -> Tensor:
    """The input at `position`, by the scale and the zero point that follow it."""
    x = node.weights(position)
    return dequantize(node.builder, x, grid_at(node, position + 1, x, x.dtype, axis))


def _stored(node: OnnxNode, y: Tensor, position: int, default: DType) -> Tensor:
    zero = node.optional(position + 1)
    dtype = default if zero is None else zero.dtype
    return quantize(node.builder, y, grid_at(node, position, y, dtype))


def _real_bias(node: OnnxNode, position: int, first: int, second: int, alpha: float = 1) -> Tensor:
    """An int32 bias is at the product of the two operands' scales."""
    builder, bias = node.builder, node.weights(position)
    require(bias.dtype == INT32, f"the bias must be int32, not {bias.dtype.name}")
    a, b = (builder.reshape(s, (s.size,)) for s in (node.input(first), node.input(second)))
    return builder.map(lambda v, s, t: mul(cast(v, FLOAT), mul(mul(s, t), alpha)), bias, a, b)


@lowers("QLinearConv")
def _qlinear_conv(node: OnnxNode) -> Tensor:
    builder = node.builder
    x, weights = windows.channels_last(builder, _real(node, 0)), _real(node, 3, axis=0)
    bias = _real_bias(node, 8, 1, 4) if node.has_input(8) else None
    y = windows.channels_first(builder, convolution(node, x, weights, bias))
    return _stored(node, y, 6, node.input(0).dtype)


def _per_line(node: OnnxNode, values: Tensor, what: str, x: Tensor, axis: int) -> Tensor:
    """A matrix operand's parameter: one, or one for each row (axis -2) or column (axis -1)."""
    if values.rank <= 1:
        return spread(node, values, what, x, axis)
    require(
        broadcasts_to(values.shape, x.shape) and values.shape[-3 - axis] == 1,
        f"{what} of shape {list(values.shape)} does not fit shape {list(x.shape)}",
    )
    return values


def _real_matrix(node: OnnxNode, position: int, axis: int) -> Tensor:
    x = node.weights(position)
    scale = _per_line(node, scale_at(node, position + 1), "the scale", x, axis)
    zero = _per_line(node, node.input(position + 2), "the zero point", x, axis)
    require_filled(x)
    return dequantize(node.builder, x, ScaleAndZero(scale, zero))


@lowers("QLinearMatMul")
def _qlinear_matmul(node: OnnxNode) -> Tensor:
    y = matmul(node.builder, _real_matrix(node, 0, -2), _real_matrix(node, 3, -1))
    return _stored(node, y, 6, node.input(0).dtype)


@lowers("QGemm", domain=MICROSOFT)
def _qgemm(node: OnnxNode) -> Tensor:
    a, b = _real(node, 0), _real(node, 3, axis=0 if node.flag("transB") else 1)
    alpha = node.number("alpha", 1)
    y = gemm(node, a, b, _real_bias(node, 6, 1, 4, alpha) if node.has_input(6) else None, alpha)
    return _stored(node, y, 7, node.input(0).dtype) if node.has_input(7) else y


@lowers("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def _qlinear_binary(node: OnnxNode) -> Tensor:
    y = node.builder.apply(node.op.removeprefix("QLinear").lower(), _real(node, 0), _real(node, 3))
    return _stored(node, y, 6, node.input(0).dtype)


def _unary(node: OnnxNode, function: Callable[[Tensor], Tensor]) -> Tensor:
    return _stored(node, function(_real(node, 0)), 3, node.input(0).dtype)


@lowers("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def _qlinear_activation(node: OnnxNode) -> Tensor:
    return _unary(node, lambda x: activate(node, node.op.removeprefix("QLinear"), x))


@lowers("QLinearAveragePool", domain=MICROSOFT)
def _qlinear_average_pool(node: OnnxNode) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        builder = node.builder
        if node.flag("channels_last"):
            return average_pool(node, x)
        return windows.channels_first(
            builder, average_pool(node, windows.channels_last(builder, x))
        )

    node.input(0, 3)
    return _unary(node, pool)


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def _qlinear_global_average_pool(node: OnnxNode) -> Tensor:
    rank = node.input(0, 3).rank
    axes = range(1, rank - 1) if node.flag("channels_last") else range(2, rank)
    return _unary(node, lambda x: reduce("mean", node.builder, x, axes))


@lowers("QLinearReduceMean", domain=MICROSOFT)
def _qlinear_reduce_mean(node: OnnxNode) -> Tensor:
    rank = node.input(0).rank
    axes = checked_axes(node.ints("axes", []) or range(rank), rank)
    return _unary(node, lambda x: drop_reduced(node, reduce("mean", node.builder, x, axes), axes))


@lowers("QLinearSoftmax", domain=MICROSOFT)
def _qlinear_softmax(node: OnnxNode) -> Tensor:
    def softmax(x: Tensor, axis: int) -> Tensor:
        return node.builder.add(Softmax(axis), x)

    return _unary(node, lambda x: along_softmax_axis(node, x, node.integer("opset"), softmax))


@lowers("QLinearConcat", domain=MICROSOFT)
def _qlinear_concat(node: OnnxNode) -> Tensor:
    dtype = node.input(2).dtype
    parts = [_real(node, position) for position in range(2, len(node.inputs), 3)]
    return _stored(node, concatenated(node, parts), 0, dtype)


@lowers("QLinearWhere", domain=MICROSOFT)
def _qlinear_where(node: OnnxNode) -> Tensor:
    y = node.builder.map(where, node.input(0), _real(node, 1), _real(node, 4))
    return _stored(node, y, 7, node.input(1).dtype)


def _without_zero_point(node: OnnxNode, x: Tensor, zero: Tensor) -> Tensor:
    require(
        x.dtype.kind in "iu" and x.dtype.itemsize == 1 and zero.dtype == x.dtype,
        f"an operand and its zero point must both be int8 or uint8, not {x.dtype.name} "
        f"and {zero.dtype.name}",
    )
    return node.builder.map(lambda v, z: sub(cast(v, INT16), cast(z, INT16)), x, zero)


def _zero_point(node: OnnxNode, position: int, x: Tensor) -> Tensor:
    return node.optional(position) or constant(0, x.dtype)


@lowers("ConvInteger")
def _conv_integer(node: OnnxNode) -> Tensor:
    builder, x, w = node.builder, node.input(0), node.weights(1)
    x = _without_zero_point(node, x, spread(node, _zero_point(node, 2, x), "x_zero_point", x, None))
    w = _without_zero_point(node, w, spread(node, _zero_point(node, 3, w), "w_zero_point", w, 0))
    y = convolution(node, windows.channels_last(builder, x), w, None)
    return windows.channels_first(builder, y)


def _integer_product(node: OnnxNode, a: Tensor, a_zero: Tensor, b_zero_position: int) -> Tensor:
    b = node.weights(1)
    require_filled(a, b)
    b_zero = _per_line(node, _zero_point(node, b_zero_position, b), "b_zero_point", b, -1)
    a = _without_zero_point(node, a, _per_line(node, a_zero, "a_zero_point", a, -2))
    return matmul(node.builder, a, _without_zero_point(node, b, b_zero))


@lowers("MatMulInteger")
def _matmul_integer(node: OnnxNode) -> Tensor:
    a = node.weights(0)
    return _integer_product(node, a, _zero_point(node, 2, a), 3)


def _real_product(node: OnnxNode, sums: Tensor, a: Tensor, b: Tensor, bias_position: int) -> Tensor:
    """From integer sums and the two operands' scales."""
    builder = node.builder
    a, b = _per_line(node, a, "a_scale", sums, -2), _per_line(node, b, "b_scale", sums, -1)
    y = builder.map(lambda v, scale: mul(cast(v, FLOAT), scale), sums, builder.map(mul, a, b))
    return (
        builder.apply("add", y, node.weights(bias_position)) if node.has_input(bias_position) else y
    )


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def _matmul_integer_to_float(node: OnnxNode) -> Tensor:
    a = node.weights(0)
    sums = _integer_product(node, a, _zero_point(node, 4, a), 5)
    return _real_product(node, sums, scale_at(node, 2), scale_at(node, 3), 6)


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_quantize_matmul(node: OnnxNode) -> Tensor:
    grid = dynamic_grid(node.builder, node.input(0))
    sums = _integer_product(node, quantize(node.builder, node.input(0), grid), grid.zero_point, 3)
    return _real_product(node, sums, grid.scale, scale_at(node, 2), 4)


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT, note="Integer weights, float activations")
def _dynamic_quantize_lstm(node: OnnxNode) -> list[Tensor | None]:
    builder = node.builder

    def real(position: int, first: int) -> Tensor:
        """Stored as [directions, inputs, gates], with a scale for each direction or gate."""
        stored = node.weights(position)
        parts = [scale_at(node, first), node.input(first + 1)]
        require(
            stored.rank == 3
            and stored.dtype.kind in "iu"
            and all(part.shape in (stored.shape[:1], stored.shape[::2]) for part in parts),
            f"weights of shape {list(stored.shape)} do not fit their scales and zero points",
        )
        shaped = (
            builder.reshape(part, (part.shape[0], 1, *(part.shape[1:] or [1]))) for part in parts
        )
        return swap_last(builder, dequantize(builder, stored, ScaleAndZero(*shaped)))

    node.notice("its activations stay float32, where ONNX Runtime rounds them to 8 bits")
    return recurrence(node, "LSTM", real(1, 8), real(2, 10))
