"""Makes the IR's Conv from weights, for every operator that multiplies by constants."""

import math

import numpy as np

from onnx2mcu.frontend.onnx.builder import OnnxBuilder, narrowest
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import FLOAT, INT16, INT32, INT64, Array


def can_be_weights(weights: Tensor) -> bool:
    """Integer weights are int16 differences from a zero point, as `without_zero_point` gives."""
    return weights.data is not None and weights.size > 0 and weights.dtype in (FLOAT, INT16)


def conv_layer(
    builder: OnnxBuilder,
    x: Tensor,
    weights: Tensor,
    bias: Array | None = None,
    window: Window | None = None,
    groups: int = 1,
) -> Tensor:
    """Float operands give floats, and int16 operands give exact int32 sums."""
    assert weights.data is not None
    outputs, window = weights.shape[0], window or Window()
    if weights.dtype != FLOAT:
        unchanged = Rescale.by(np.ones(outputs))
        zeros = np.zeros(outputs, INT64)
        op = Conv(narrowest(weights.data), zeros, window, groups, rescale=unchanged, dtype=INT32)
        return builder.add(op, x)
    stored = builder.stored_integers(weights, outputs)
    if stored is None and weights in builder.ledger.steps:
        builder.ledger.notice(
            f"the quantized weights of {quoted(builder.origin.name)} are kept as float32: "
            "integer weights need one scale for each output channel, and at most 16 bits"
        )
    values, scale = stored or (np.ascontiguousarray(weights.data), None)
    offsets = np.zeros(outputs, FLOAT) if bias is None else np.ascontiguousarray(bias, FLOAT)
    return builder.add(Conv(values, offsets, window, groups, weight_scale=scale), x)


def dense(builder: OnnxBuilder, x: Tensor, weights: Tensor, bias: Array | None = None) -> Tensor:
    """[..., inputs] by constant [outputs, inputs]."""
    outputs, depth = weights.shape
    rows = builder.reshape(x, (1, math.prod(x.shape[:-1]), 1, depth))
    y = conv_layer(builder, rows, builder.reshape(weights, (outputs, 1, 1, depth)), bias)
    return builder.reshape(y, (*x.shape[:-1], outputs))
