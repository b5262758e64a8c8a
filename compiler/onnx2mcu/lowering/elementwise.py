"""Elementwise nodes: the cheapest translation that is measured to be accurate."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Array, Shape, limits
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.ranged import Ranged, emit, numbered
from onnx2mcu.lowering.translator import Translator
from onnx2mcu.lowering.weighted_sum import requantize

_LONGEST = 200
"""Steps of an expression. The translator recurses over them."""
_PROBES = 4096
_ATTEMPTS = ((15, {1: 0.75, 2: 2.5}), (24, {1: 1.5, 2: 16.0}))
"""Bits of intermediate values, and the steps of error that pass for outputs of 1 and 2 bytes."""
_OUTLIERS = 0.005
"""The share of probes that may be further off: those beside a jump or a pole."""


@integer_form(ops.Quantize)
def quantize(
    builder: Builder, op: ops.Quantize, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    """Where a part that the model itself has in integers begins."""
    if op.dtype not in (INT8, INT16) or not np.all(op.quant.scale > 0):
        raise NoIntegerForm
    return requantize(builder, inputs[0], Format(op.dtype, op.quant))


@integer_form(ops.Dequantize)
def dequantize(
    builder: Builder, op: ops.Dequantize, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    (x,) = inputs
    if x.dtype not in (INT8, INT16) or x.quant is None or not x.quant.same_as(op.quant):
        raise NoIntegerForm
    return requantize(builder, x, output)


@integer_form(ops.Elementwise, takes_int32=True)
def elementwise(
    builder: Builder, op: ops.Elementwise, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    root, shape = op.expr, np.broadcast_shapes(*(x.shape for x in inputs))
    if sum(1 for expr in ex.walk(root) if expr.args) > _LONGEST:
        raise NoIntegerForm
    for bits, allowed in _ATTEMPTS:
        translator = Translator(root, inputs, output, bits)
        try:
            expr = translator.translate()
        except NoIntegerForm:
            continue
        limit = allowed[min(output.dtype.itemsize, 2)] if root.dtype == FLOAT else 0
        if not translator.rounds_inside or _error(root, expr, inputs, output) <= limit:
            return emit(builder, expr, shape, output.quant if root.dtype == FLOAT else None)
    raise NoIntegerForm


def magnitude_of(root: ex.Expr, inputs: Sequence[Tensor]) -> float:
    """A bound on the absolute value of a float expression."""
    return Translator(root, inputs, Format.covering(1), _ATTEMPTS[-1][0]).magnitude()


def _error(root: ex.Expr, integer: ex.Expr, inputs: Sequence[Tensor], output: Format) -> float:
    """How many steps the integer expression is from the float one, on seeded random inputs."""
    rank = inputs[0].rank
    shapes = [Format.of(x).scales(rank).shape for x in inputs if x.quant is not None]
    shapes += [x.shape for x in inputs if x.data is not None]
    channels = np.broadcast_shapes(output.scales(rank).shape, *shapes)
    shape, random = (-(-_PROBES // math.prod(channels)), *channels), np.random.default_rng(0)
    stored = {x: probes(x, shape, random) for x in inputs}
    want = ex.evaluate(root, [_meaning(x, stored[x]) for x in inputs]).astype(np.float64)
    if root.dtype == FLOAT:
        want = np.clip(want / output.scales(rank) + output.zeros(rank), *limits(output.dtype))
    expr, operands = numbered(integer)
    got = ex.evaluate(expr, [stored[x] if x.data is None else x.data for x in operands])
    errors = np.nan_to_num(np.abs(got - want))
    # Where both saturate there is nothing to learn, and most probes may end there.
    telling = errors[(errors > 0) | ~np.isin(want, limits(output.dtype))]
    return float(np.quantile(telling, 1 - _OUTLIERS)) if telling.size else 0.0


def probes(x: Tensor, shape: Shape, random: np.random.Generator) -> Array:
    """Stored values of all sizes: uniform ones alone would mostly saturate the output."""
    if x.data is not None:
        return x.data
    whole = Ranged.of(x)
    zero = 0 if x.quant is None else Format.of(x).zeros(x.rank)
    spread = random.uniform(whole.low - 0.5, whole.high + 0.5, shape) - zero
    shrunk = (
        spread / 2.0 ** random.integers(0, 4 * x.dtype.itemsize if x.quant else 1, shape) + zero
    )
    return np.asarray(np.clip(np.rint(shrunk), whole.low, whole.high).astype(x.dtype))


def _meaning(x: Tensor, stored: Array) -> Array:
    if x.quant is None:
        return stored
    held = Format.of(x)
    return np.asarray((stored - held.zeros(x.rank)) * held.scales(x.rank), FLOAT)
