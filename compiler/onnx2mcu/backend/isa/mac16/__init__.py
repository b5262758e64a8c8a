"""Integer kernels for Xtensa cores with MAC16. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.mac16.planes import plane_micros
from onnx2mcu.backend.isa.mac16.products import product_micros
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv


def candidates(request: Request) -> Iterator[Kernel]:
    if isinstance(request.op, Conv) and request.op.rescale is not None:
        yield from conv_kernels(request, plane_micros)
        yield from conv_kernels(request, product_micros)
