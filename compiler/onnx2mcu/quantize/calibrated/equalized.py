"""A float node as it works on equalized values: (real - offset) / gain, on both sides."""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.quantize.calibrated.algebra import as_line, variables
from onnx2mcu.quantize.calibrated.layers import equalized_conv
from onnx2mcu.quantize.calibrated.scales import Scales
from onnx2mcu.quantize.calibrated.ties import Ties


def _line(node: Node, slope: Array, intercept: Array, scales: Scales) -> Node:
    (x,), gain = variables(node), scales.gain(node.output)
    shift = intercept + slope * scales.offset(x) - scales.offset(node.output)
    factors = (constant(factor / gain, FLOAT) for factor in (slope * scales.gain(x), shift))
    expr = ex.call("add", ex.call("mul", ex.arg(0, FLOAT), ex.arg(1, FLOAT)), ex.arg(2, FLOAT))
    return replace(node, op=ops.Elementwise(expr), inputs=(x, *factors))


def _wrapped(node: Node, formula: ex.Expr, scales: Scales) -> Node:
    """Any formula, between steps that undo and redo the equalization."""
    inputs = list(node.inputs)

    def apply(name: str, value: ex.Expr, numbers: Array) -> ex.Expr:
        if np.all(numbers == (name == "mul")):
            return value
        if numbers.size == 1:
            return ex.call(name, value, numbers.item())
        inputs.append(constant(numbers, FLOAT))
        return ex.call(name, value, ex.arg(len(inputs) - 1, FLOAT))

    reals = [
        apply("add", apply("mul", ex.arg(place, x.dtype), scales.gain(x)), scales.offset(x))
        for place, x in enumerate(node.inputs)
    ]
    result = apply("sub", ex.substitute(formula, reals), scales.offset(node.output))
    result = apply("mul", result, 1 / scales.gain(node.output))
    return replace(node, op=ops.Elementwise(result), inputs=tuple(inputs))


def _spectrum(op: ops.Spectrum, output: Tensor, scales: Scales) -> ops.Spectrum:
    gain, offset = scales.gain(output).ravel(), scales.offset(output).ravel()
    bias = None if op.bias is None else (op.bias - offset) / gain
    return replace(op, gains=op.gains / gain, bias=bias)


def equalized(node: Node, scales: Scales, ties: Ties) -> Node:
    if isinstance(node.op, ops.Conv) and node.op.rescale is None:
        return replace(node, op=equalized_conv(node, scales))
    if isinstance(node.op, ops.Spectrum):
        return replace(node, op=_spectrum(node.op, node.output, scales))
    if node.op.formula is None or node not in ties.absorbing:
        return node
    if line := as_line(node):
        return _line(node, *line, scales)
    return _wrapped(node, node.op.formula, scales)
