"""Normalization from exact integer moments, with a square root and a division for each group."""

import math
from collections.abc import Sequence

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import Shape
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.ranged import Ranged, kept, register_for
from onnx2mcu.lowering.sums import total
from onnx2mcu.lowering.weighted_sum import WeightedSum, per_tensor, store

_MEAN_BITS = 7
"""Fraction bits of the mean."""
_RESULT_BITS = 28


@integer_form(ops.Normalize)
def normalize(
    builder: Builder, op: ops.Normalize, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    (x,) = inputs
    x = per_tensor(builder, x)
    scale, zero = float(Format.of(x).quant.scale), int(Format.of(x).quant.zero_point)
    count = math.prod(x.shape[axis] for axis in op.axes)
    groups = tuple(1 if axis in op.axes else size for axis, size in enumerate(x.shape))
    # Centring takes the zero point away with the mean.
    zero = 0 if op.center else zero
    steps = Ranged.of(x) - zero
    squares, epsilon = _sum_of_squares(builder, x, zero, op.axes, groups), op.epsilon / scale**2
    spare = (60 - math.ceil(max(squares.high + epsilon * count, count**2)).bit_length()) // 2
    if spare < 0 or epsilon < 0:
        raise NoIntegerForm
    energy, deviations = squares << 2 * spare, steps << _MEAN_BITS
    if op.center:
        sums = total(builder, x, steps, op.axes)
        energy = _centred(squares, sums, count, 2 * spare)
        deviations -= kept(builder, _mean(sums, count, _MEAN_BITS), groups)[1]
    # Integers that are not all equal have an energy of at least a half. If they are, any will do.
    least = max(4**spare // 2, round(epsilon * count * 4**spare), 1)
    root = (energy + round(epsilon * count * 4**spare)).at_least(least).root()
    dividend = root.low << min(22 + 8 * x.dtype.itemsize, 62 - root.low.bit_length())
    _, factors = kept(builder, Ranged.of(dividend).divided(root), groups)
    unit = math.sqrt(count) * 2.0 ** (spare - _MEAN_BITS) / dividend
    # No normalized value exceeds the root of the count; twice that covers every rounding.
    most = math.ceil(2 * math.sqrt(count) / unit)
    results = (deviations * factors).known(-most, most)
    shift = max(results.magnitude.bit_length() - _RESULT_BITS, 0)
    return store(builder, WeightedSum.scaled(results >> shift, unit * 2**shift), x.shape, output)


def _sum_of_squares(
    builder: Builder, x: Tensor, zero: int, axes: tuple[int, ...], groups: Shape
) -> Ranged:
    steps = Ranged.of(x) - zero
    count = x.size // math.prod(groups)
    if math.prod(x.shape[axes[0] :]) != count:
        return total(builder, *kept(builder, steps * steps, x.shape), axes)
    # A group lies in one piece, so its product with itself needs no tensor of squares.
    most, number = count * steps.magnitude**2, math.prod(groups)
    rows, columns = builder.reshape(x, (number, 1, count)), builder.reshape(x, (number, count, 1))
    sums = builder.add(ops.MatMul(register_for(0, most), (zero, zero)), rows, columns)
    return Ranged.of(builder.reshape(sums, groups)).known(0, most)


def _mean(sums: Ranged, count: int, bits: int) -> Ranged:
    """Rounded half up. The offset keeps the dividend positive, where division rounds down."""
    offset = -(sums.low // count)
    return (((sums + offset * count) << bits) + count // 2).divided(count) - (offset << bits)


def _centred(squares: Ranged, sums: Ranged, count: int, bits: int) -> Ranged:
    """sum((x - mean)^2) << bits, by way of the whole number nearest to the mean."""
    near = _mean(sums, count, 0)
    rest = (sums - near * count).known(-count, count)
    about_near = (squares - near * (sums + rest)).known(0, squares.high)
    return (about_near << bits) - (rest * rest << bits).divided(count)
