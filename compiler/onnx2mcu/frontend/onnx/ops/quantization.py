"""Conversions between real numbers and stored integers."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axis
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, maximum, minimum, mul, sub
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.frontend.onnx.registry import MICROSOFT, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, clamp, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Dequantize, Quantize
from onnx2mcu.ir.types import FLOAT, INT32, UINT8, DType, Quant, limits


@dataclass(frozen=True)
class ScaleAndZero:
    """A scale and a zero point, shaped to broadcast over their tensor."""

    scale: Tensor
    zero_point: Tensor

    def quant(self, rank: int) -> Quant | None:
        """None unless the IR's own conversions can hold it."""
        scale, zero = self.scale.data, self.zero_point.data
        if scale is None or zero is None or not scale.size or scale.min() <= 0:
            return None
        scale, zero = np.broadcast_arrays(scale, zero)
        axes = [axis for axis, size in enumerate(scale.shape, rank - scale.ndim) if size > 1]
        return Quant.of(scale, zero, max(axes, default=None)) if len(axes) <= 1 else None


def spread(node: OnnxNode, values: Tensor, what: str, x: Tensor, axis: int | None) -> Tensor:
    """One value, or one for each index or block along `axis`, shaped to broadcast over `x`."""
    builder = node.builder
    if values.size == 1:
        return builder.reshape(values, ())
    require(axis is not None, f"{what} must be one value, not shape {list(values.shape)}")
    axis = checked_axis(axis or 0, x.rank)
    block, size = node.integer("block_size", 0, least=0), x.shape[axis]
    shape = (*x.shape[:axis], -(-size // block), *x.shape[axis + 1 :]) if block else (size,)
    require(
        values.shape == shape,
        f"{what} has shape {list(values.shape)}, but axis {axis} of shape {list(x.shape)} "
        f"needs {list(shape)} or one value",
    )
    if block:
        return builder.take(values, axis, np.arange(size) // block)
    return builder.along(values, axis, x.rank)


def scale_at(node: OnnxNode, position: int) -> Tensor:
    scale = node.input(position)
    require(scale.dtype == FLOAT, f"the scale (input {position}) must be float")
    if scale.data is not None:
        bad = scale.data[~np.isfinite(scale.data)]
        require(not bad.size, f"the scale must be finite, but holds {bad[:4].tolist()}")
    return scale


def grid_at(
    node: OnnxNode, position: int, x: Tensor, dtype: DType, axis: int | None = None
) -> ScaleAndZero:
    """From the scale at `position` and the optional zero point after it."""
    zero = node.optional(position + 1) or constant(0, dtype)
    require(dtype.kind in "iu", f"quantized values must be integers, not {dtype.name}")
    require(zero.dtype == dtype, f"the zero point is {zero.dtype.name}, but must be {dtype.name}")
    return ScaleAndZero(
        spread(node, scale_at(node, position), "the scale", x, axis),
        spread(node, zero, "the zero point", x, axis),
    )


def dequantize(builder: OnnxBuilder, x: Tensor, grid: ScaleAndZero) -> Tensor:
    quant = grid.quant(x.rank)
    if quant is not None:
        y = builder.add(Dequantize(quant), x)
    else:
        y = builder.map(_real, x, grid.scale, grid.zero_point)
    if y.data is not None and grid.scale.data is not None and y.size:
        builder.ledger.steps[y] = np.broadcast_to(np.abs(grid.scale.data), y.shape)
    return y


def _real(stored: Expr, scale: Expr, zero: Expr) -> Expr:
    return mul(cast(sub(cast(stored, INT32), cast(zero, INT32)), FLOAT), scale)


def quantize(builder: OnnxBuilder, x: Tensor, grid: ScaleAndZero) -> Tensor:
    dtype, quant = grid.zero_point.dtype, grid.quant(x.rank)
    require(dtype.itemsize <= 2, f"it must give integers of 8 or 16 bits, not {dtype.name}")
    if x.data is None and grid.scale.data is not None:
        require(grid.scale.data.all(), "the scale must not be zero")
    if quant is not None:
        return builder.add(Quantize(quant, dtype), x)

    def stored(real: Expr, scale: Expr, zero: Expr) -> Expr:
        steps = add(call("round", div(real, scale)), cast(zero, FLOAT))
        return cast(clamp(steps, *limits(dtype)), dtype)

    return builder.map(stored, x, grid.scale, grid.zero_point)


_NOTE = "8 and 16 bits; per tensor, per axis or in blocks"


@lowers("QuantizeLinear", note=_NOTE)
@lowers("QuantizeLinear", domain=MICROSOFT, note=_NOTE)
def _quantize_linear(node: OnnxNode) -> Tensor:
    x, zero = node.builder.cast(node.input(0), FLOAT), node.optional(2)
    if x.data is not None:
        node.weights(0)
    code = node.integer("output_dtype", 0)
    dtype = node.element_type(code) if code else UINT8 if zero is None else zero.dtype
    return quantize(node.builder, x, grid_at(node, 1, x, dtype, node.integer("axis", 1)))


@lowers("DequantizeLinear", note=f"{_NOTE}. Also int32, and 4-bit initializers")
@lowers("DequantizeLinear", domain=MICROSOFT, note=_NOTE)
def _dequantize_linear(node: OnnxNode) -> Tensor:
    x = node.input(0)
    if code := node.integer("output_dtype", 0):
        require(node.element_type(code) == FLOAT, "output_dtype must be a float type")
    return dequantize(node.builder, x, grid_at(node, 1, x, x.dtype, node.integer("axis", 1)))


def dynamic_grid(builder: OnnxBuilder, x: Tensor) -> ScaleAndZero:
    """The uint8 grid that spans zero and all the values of `x`."""
    require(x.size and x.dtype == FLOAT, "its input must be floats, and not empty")
    low = builder.reshape(reduce("min", builder, x, range(x.rank)), ())
    high = builder.reshape(reduce("max", builder, x, range(x.rank)), ())

    def scale_of(low: Expr, high: Expr) -> Expr:
        width = sub(maximum(high, 0), minimum(low, 0))
        return where(equal(width, 0), 1, div(width, 255))

    def zero_of(low: Expr, scale: Expr) -> Expr:
        return cast(call("round", clamp(sub(0, div(low, scale)), 0, 255)), UINT8)

    scale = builder.map(scale_of, low, high)
    return ScaleAndZero(scale, builder.map(zero_of, low, scale))


@lowers("DynamicQuantizeLinear")
def _dynamic_quantize_linear(node: OnnxNode) -> list[Tensor]:
    grid = dynamic_grid(node.builder, node.input(0))
    return [quantize(node.builder, node.input(0), grid), grid.scale, grid.zero_point]
