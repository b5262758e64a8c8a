"""Softmax and LogSoftmax: a maximum, a table of exponentials, their sum, and a factor a row."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.lowering.formats import Format
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.ranged import Ranged, kept
from onnx2mcu.lowering.sums import total
from onnx2mcu.lowering.tables import ROUNDING, WHOLE_TABLE, changing_part, tabulate
from onnx2mcu.lowering.weighted_sum import WeightedSum, per_tensor, store

_FRACTION_BITS = 16
"""Of a base-2 exponent, and of a logarithm's mantissa."""
_LOG_BITS = 20
_SHARE_BITS = 30


@integer_form(ops.Softmax, takes_int32=True)
def softmax(builder: Builder, op: ops.Softmax, inputs: Sequence[Tensor], output: Format) -> Tensor:
    (x,) = inputs
    x = per_tensor(builder, x)
    scale, axes = float(Format.of(x).quant.scale), (op.axis,)
    top = builder.add(ops.Reduce("max", axes, x.dtype), x, quant=x.quant)
    below = Ranged.of(top) - Ranged.of(x)
    below = below.known(0, below.high)
    bits = _exponential_bits(x.shape[op.axis], output)
    one = (1 << bits) - 1
    held, powers = kept(builder, _exponentials(below, scale, one), x.shape)
    # The largest value's own term is `one`.
    sums = total(builder, held, powers, axes)
    sums = sums.known(one, sums.high)
    if op.log:
        _, logs = kept(builder, _log2(sums), top.shape)
        value = WeightedSum.scaled(below, -scale) + WeightedSum.constant(math.log(one))
        return store(
            builder, value - WeightedSum.scaled(logs, math.log(2) / 2**_LOG_BITS), x.shape, output
        )
    _, factors = kept(builder, Ranged.of(1 << bits + _SHARE_BITS).divided(sums), top.shape)
    shares = (powers * factors >> bits).known(0, 1 << _SHARE_BITS)
    return store(builder, WeightedSum.scaled(shares, 2.0**-_SHARE_BITS), x.shape, output)


def _exponential_bits(count: int, output: Format) -> int:
    """Enough that the roundings of all terms together stay near a step of the output."""
    needed = -math.log2(float(output.quant.scale.min())) + math.log2(count) - 1
    if needed <= 16:
        return 16
    in_a_word = 31 - (count - 1).bit_length()
    return min(in_a_word, 24) if in_a_word >= min(needed, 22) else 24


def _exponentials(below: Ranged, scale: float, one: int) -> Ranged:
    """one * exp(-below * scale)."""
    if below.high < WHOLE_TABLE:
        values = np.rint(one * np.exp(-scale * np.arange(below.high + 1)))
        _, last = changing_part(values)
        return below.at_most(last).look_up(values[: last + 1])
    # 2^-t is a table of t's fraction, shifted right by its whole part.
    unit = 1 << _FRACTION_BITS
    last = (one.bit_length() + 2) * unit - 1
    t = WeightedSum.scaled(below, scale / math.log(2)).rounded(1 / unit, 0, last)
    values = one * 2.0 ** (-np.arange(unit) / unit)
    mantissa = tabulate(t.low_bits(_FRACTION_BITS), values, ROUNDING + values / 2**17)
    return mantissa.rounded_shift(t >> _FRACTION_BITS).known(0, one)


def _log2(x: Ranged) -> Ranged:
    """In fixed point: the position of the leading bit, and a table of the bits behind it."""
    unit = 1 << _FRACTION_BITS
    wide = x << _FRACTION_BITS + 1
    position = x.bit_length() - 1
    mantissa = wide.rounded_shift(position + 1).known(unit, 2 * unit)
    values = np.log2(np.arange(mantissa.low, mantissa.high + 1) / unit) * 2**_LOG_BITS
    return (position << _LOG_BITS) + tabulate(mantissa, values, 2 ** (_LOG_BITS - 16))
