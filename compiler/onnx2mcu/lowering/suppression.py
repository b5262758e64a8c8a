"""Suppression compares scores, and ratios of areas: one scale for each keeps both."""

import math
from collections.abc import Sequence
from dataclasses import replace

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.suppression import Suppress
from onnx2mcu.ir.types import limits
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.weighted_sum import per_tensor, requantize


@integer_form(Suppress)
def suppress(
    builder: Builder, op: Suppress, inputs: Sequence[Tensor], output: Format
) -> Sequence[Tensor]:
    boxes, scores, *labels = inputs
    if scores.quant is None:
        raise NoIntegerForm
    if boxes.data is not None:
        boxes = requantize(builder, boxes, Format.covering(float(abs(boxes.data).max())))
    boxes, scores = per_tensor(builder, boxes), per_tensor(builder, scores)
    if op.threshold is not None:
        quant, (least, most) = Format.of(scores).quant, limits(scores.dtype)
        edge = op.threshold / float(quant.scale) + int(quant.zero_point)
        if edge >= most:
            op = replace(op, threshold=None, per_class=0)
        else:
            op = replace(op, threshold=None if edge < least else math.floor(edge))
    return builder.add_all(op, boxes, scores, *labels)
