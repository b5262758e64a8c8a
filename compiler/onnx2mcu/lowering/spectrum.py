"""A Spectrum in integers, with an exponent for each frame."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fft import MOST_TOTAL
from onnx2mcu.ir.fixed_point import LONGEST_SHIFT
from onnx2mcu.ir.fixed_spectrum import LOG_BITS, ROOT_BITS, FixedSpectrum
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.spectrum import MAGNITUDE, PARTS, Lift
from onnx2mcu.ir.types import INT32, INT64, UINT32, Array
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.weighted_sum import per_tensor, requantize

_MOST_LIFT = 2.0**60
"""An energy stays within 63 bits when this much is added, before and after the bands."""
_LEAST_LOG = -1024
"""Binary. It stands for the logarithm of zero, and saturates any format."""


@integer_form(ops.Spectrum)
def spectrum(
    builder: Builder, op: ops.Spectrum, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    x = per_tensor(builder, inputs[0])
    target = output if output.quant.axis is None else Format.covering(output.magnitude)
    fixed = _fixed(op, Format.of(x), target)
    y = builder.add(replace(op, fixed=fixed), x, quant=target.quant)
    return requantize(builder, y, output)


def _filling(values: Array, total: int) -> tuple[Array, float]:
    """Whole numbers whose magnitudes add up to at most `total` in each row, and their step."""
    step = float(np.abs(values).sum(-1).max() or 1) / (total - values.shape[-1])
    return np.rint(values / step), step


def _most_boost(bits: int, lifts: Sequence[tuple[float, int]]) -> int:
    """A frame far below what is added to its energies needs no more bits."""
    for boost in range(bits, -1, -1):
        if all(energy * 2.0 ** (degree * boost) <= _MOST_LIFT for energy, degree in lifts):
            return boost
    raise NoIntegerForm


def _fixed(op: ops.Spectrum, source: Format, output: Format) -> FixedSpectrum:
    bits, zero_point = 8 * source.dtype.itemsize, source.common_zero
    if zero_point is None:
        raise NoIntegerForm
    # Each `unit` is the real value of 1 in a frame with no boost.
    taper, taper_step = _filling(op.taper, 2 * MOST_TOTAL)
    part_unit = float(source.quant.scale) * taper_step * 2.0 ** (bits + 1)
    unit = {PARTS: part_unit, MAGNITUDE: part_unit / 2**ROOT_BITS}.get(op.measure, part_unit**2)
    bands = None
    if op.bands is not None:
        bands, band_step = _filling(op.bands, 2**32 - 1)
        unit *= band_step * 2.0**32
    bin_lift, log_lift = op.bin_lift.times(part_unit**-2), (op.log_lift or Lift()).times(1 / unit)
    lifts = (bin_lift.offset, 2), (bin_lift.floor, 2), (log_lift.offset, op.measure)
    most_boost = _most_boost(bits, lifts)
    bin_offset, bin_floor, log_offset = (int(x * 2.0 ** (n * most_boost)) for x, n in lifts)

    drop, least = 0, max(log_lift.offset, log_lift.floor)
    if op.bias is not None:
        slopes = op.gains * math.log(2) / 2**LOG_BITS
        intercepts = op.gains * math.log(unit) + op.bias
    else:
        if op.measure != PARTS:
            gains = np.abs(op.gains[op.gains != 0])
            largest = output.magnitude / (unit * gains.min(initial=np.inf))
            drop = int(np.clip(np.ceil(np.log2(largest)) - 30, 0, 31))
        slopes, intercepts = op.gains * unit * 2.0**drop, np.zeros(len(op.gains))
    multipliers, addends, shift = _stored_line(slopes, intercepts, output)
    return FixedSpectrum(
        zero_point,
        taper.astype(INT32),
        most_boost,
        bin_offset,
        bin_floor,
        None if bands is None else bands.astype(UINT32),
        log_offset,
        round((math.log2(least) if least else _LEAST_LOG) * 2**LOG_BITS),
        drop,
        multipliers,
        addends,
        shift,
        output.dtype,
    )


def _stored_line(slopes: Array, intercepts: Array, output: Format) -> tuple[Array, Array, int]:
    """Multipliers, addends and the shift that round level * slope + intercept half up."""
    slopes = slopes / output.quant.scale
    intercepts = intercepts / output.quant.scale + output.quant.zero_point + 0.5
    slope_bits, intercept_bits = (math.frexp(np.abs(x).max())[1] for x in (slopes, intercepts))
    shift = min(30 - slope_bits, 61 - intercept_bits, LONGEST_SHIFT)
    if shift < 1:
        raise NoIntegerForm
    multipliers, addends = (np.rint(x * 2.0**shift) for x in (slopes, intercepts))
    return multipliers.astype(INT32), addends.astype(INT64), shift
