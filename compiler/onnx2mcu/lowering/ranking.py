"""Operators that only compare values, which one scale keeps in order."""

from collections.abc import Sequence

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.lowering.formats import Format
from onnx2mcu.lowering.forms import integer_form
from onnx2mcu.lowering.weighted_sum import per_tensor, requantize


@integer_form(ops.ArgReduce)
def arg_reduce(
    builder: Builder, op: ops.ArgReduce, inputs: Sequence[Tensor], output: Format
) -> Tensor:
    return builder.add(op, per_tensor(builder, inputs[0]))


@integer_form(ops.TopK)
def top_k(
    builder: Builder, op: ops.TopK, inputs: Sequence[Tensor], output: Format
) -> Sequence[Tensor]:
    x = per_tensor(builder, inputs[0])
    values, positions = builder.add_all(op, x, quants=[x.quant, None])
    return requantize(builder, values, output), positions
