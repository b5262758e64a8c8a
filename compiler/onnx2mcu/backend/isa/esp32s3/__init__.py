"""Integer kernels for the vector unit of the ESP32-S3. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.esp32s3 import conv
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv


def candidates(request: Request) -> Iterator[Kernel]:
    if isinstance(request.op, Conv) and request.op.rescale is not None:
        yield from conv_kernels(request, conv.micros)
