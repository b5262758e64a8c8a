"""Operators that add up stored values exactly and rescale the sum."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import INT8, INT16, INT32, Array, Quant, limits
from onnx2mcu.lowering.formats import Format, NoIntegerForm, common
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.ranged import Ranged, emit, register_for
from onnx2mcu.lowering.weighted_sum import WeightedSum, per_tensor, requantize, store

_FEWEST_WEIGHT_STEPS = 2047
"""A constant operand of MatMul gives up precision down to this, to keep the sums in 32 bits."""


def total(builder: Builder, x: Tensor, values: Ranged, axes: tuple[int, ...]) -> Ranged:
    """The sum of `x`, whose elements lie within the bounds of `values`."""
    count = math.prod(x.shape[axis] for axis in axes)
    low, high = count * values.low, count * values.high
    sums = builder.add(ops.Reduce("sum", axes, register_for(low, high)), x)
    return Ranged.of(sums).known(low, high)


def _apart_from(builder: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with scales that do not vary along `axes`."""
    return per_tensor(builder, x) if Format.of(x).quant.axis in axes else x


@integer_form(ops.Reduce)
def reduce_sum(
    builder: Builder, op: ops.Reduce, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    """A sum or a mean."""
    if op.kind == "prod":
        raise NoIntegerForm
    (x,) = inputs
    x = _apart_from(builder, x, op.axes)
    held, count = Format.of(x), math.prod(x.shape[axis] for axis in op.axes)
    scales = held.scales(x.rank) / (count if op.kind == "mean" else 1)
    sums = total(builder, x, Ranged.of(x), op.axes)
    shape = tuple(1 if axis in op.axes else size for axis, size in enumerate(x.shape))
    return store(
        builder, WeightedSum.scaled(sums, scales, count * held.zeros(x.rank)), shape, output
    )


@integer_form(ops.CumSum)
def cumulative_sum(
    builder: Builder, op: ops.CumSum, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    (x,) = inputs
    x = _apart_from(builder, x, [op.axis])
    steps = Ranged.of(x) - Format.of(x).zeros(x.rank)
    most = steps.magnitude * x.shape[op.axis]
    sums = builder.add(op, emit(builder, steps.as_type(register_for(-most, most)), x.shape))
    value = WeightedSum.scaled(Ranged.of(sums).known(-most, most), Format.of(x).scales(x.rank))
    return store(builder, value, x.shape, output)


@integer_form(ops.MeanPool)
def mean_pool(
    builder: Builder, op: ops.MeanPool, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    (x,) = inputs
    if Format.of(x).common_zero is None or Format.of(x).quant.axis in (1, 2):
        x = per_tensor(builder, x)
    held, pooled = Format.of(x), output
    ratio = common(held.scales(4) / output.scales(4))
    if ratio is None or output.common_zero is None:
        # The kernel has one ratio for all channels: keep their scales, as finely as int16 can.
        ratio = 128.0 if x.dtype.itemsize == 1 else 1.0
        zero = 0 if x.dtype.itemsize == 1 else held.quant.zero_point
        pooled = Format(INT16, Quant.of(held.quant.scale / ratio, zero, held.quant.axis))
    largest = math.prod(op.window.size) << 8 * x.dtype.itemsize
    bits = min(31, 62 - largest.bit_length())
    ratios = np.minimum(ratio / op.divisors, 2.0**17)
    rescale = Rescale.by(ratios, pooled.common_zero or 0, bits)
    integer = replace(op, rescale=rescale, zero_point=held.common_zero or 0, dtype=pooled.dtype)
    return requantize(builder, builder.add(integer, x, quant=pooled.quant), output)


@integer_form(ops.MatMul, gives_int32=True)
def matmul(builder: Builder, op: ops.MatMul, inputs: Sequence[Tensor], output: Format) -> Tensor:
    a, b = inputs
    rank, depth = a.rank, a.shape[-1]
    if a.quant is None:
        b = _operand(builder, b, rank - 2)
        a = _weights(a, rank - 2, depth * _centred(b).magnitude)
    else:
        a = _operand(builder, a, rank - 1)
        is_weights = b.quant is None
        reach = depth * _centred(a).magnitude
        b = _weights(b, rank - 1, reach) if is_weights else _operand(builder, b, rank - 2)
    most = depth * _centred(a).magnitude * _centred(b).magnitude
    zeros = Format.of(a).common_zero or 0, Format.of(b).common_zero or 0
    sums = builder.add(ops.MatMul(register_for(-most, most), zeros), a, b)
    scales = Format.of(a).scales(rank) * Format.of(b).scales(rank)
    return store(
        builder, WeightedSum.scaled(Ranged.of(sums).known(-most, most), scales), sums.shape, output
    )


def _centred(x: Tensor) -> Ranged:
    return Ranged.of(x if x.data is None else x.data) - Format.of(x).zeros(x.rank)


def _operand(builder: Builder, x: Tensor, inner: int) -> Tensor:
    x = _apart_from(builder, x, [inner])
    return per_tensor(builder, x) if Format.of(x).common_zero is None else x


def _weights(x: Tensor, axis: int, reach: int) -> Tensor:
    """A float constant in integers, with a scale for each row or column of the product."""
    if x.data is None or not np.all(np.isfinite(x.data)):
        raise NoIntegerForm
    most = limits(INT32)[1] // reach
    most = min(most, limits(INT16)[1]) if most >= _FEWEST_WEIGHT_STEPS else limits(INT16)[1]
    rows = np.moveaxis(x.data, axis, 0).reshape(x.shape[axis], -1).astype(np.float64)
    largest = np.abs(rows).max(axis=1)
    largest[largest == 0] = largest.max() or 1
    steps = _own_steps(rows / largest[:, None], most)
    dtype = INT8 if steps.max() <= limits(INT8)[1] else INT16
    return Format(dtype, Quant.of(largest / steps, 0, axis)).constant(x.data)


def _own_steps(rows: Array, otherwise: int) -> Array:
    """For rows within +-1 that were dequantized from bytes, how many steps make 1."""

    def are_whole(values: Array) -> Array:
        return np.asarray(np.all(np.abs(values - np.rint(values)) < 1e-4, axis=1))

    found = np.full(len(rows), otherwise)
    for steps in range(255, 0, -1):
        likely = np.flatnonzero(are_whole(rows[:, :8] * steps))
        found[likely[are_whole(rows[likely] * steps)]] = steps
    return found
