"""Integer kernels for Xtensa cores with MAC16. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.isa.mac16.planes import planes
from onnx2mcu.backend.isa.mac16.products import products
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv


def select(request: Request) -> Kernel | None:
    op = request.op
    if isinstance(op, Conv) and op.rescale is not None:
        return planes(op, request) or products(op, request)
    return None


def candidates(request: Request) -> Iterator[Kernel]:
    if kernel := select(request):
        yield kernel
