"""Trees take floats, whose bits they compare: rounding would move their decisions."""

from collections.abc import Sequence

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import integer_form


@integer_form(ops.Forest)
def forest(builder: Builder, op: ops.Forest, inputs: Sequence[Tensor], output: Format) -> Tensor:
    raise NoIntegerForm
