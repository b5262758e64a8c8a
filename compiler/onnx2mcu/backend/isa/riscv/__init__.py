"""Kernels for rv32imc. docs/kernels.md describes them."""

from collections.abc import Iterator

from onnx2mcu.backend.isa.riscv.pairs import paired
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8


def select(request: Request) -> Kernel | None:
    op = request.op
    if isinstance(op, Conv) and request.x.dtype == op.weights.dtype == INT8:
        return paired(op, request)
    return None


def candidates(request: Request) -> Iterator[Kernel]:
    if kernel := select(request):
        yield kernel
