"""Kernels for rv32imc. docs/kernels.md describes them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.riscv.pairs import paired
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8


def candidates(request: Request) -> Iterator[Kernel]:
    op = request.op
    if isinstance(op, Conv) and request.x.dtype == op.weights.dtype == INT8:
        yield from conv_kernels(request, paired)
