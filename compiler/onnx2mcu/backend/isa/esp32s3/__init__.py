"""Integer kernels for the vector unit of the ESP32-S3. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.esp32s3 import conv, loops, maps
from onnx2mcu.backend.isa.esp32s3.pie import HEADERS
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes import lane_kernels
from onnx2mcu.backend.lanes.unit import VECTOR_BYTES, Unit
from onnx2mcu.ir.ops import Conv

_UNIT = Unit(
    "esp32s3",
    HEADERS,
    VECTOR_BYTES // 2,
    maps.map_loop,
    loops.maximum,
    loops.sums,
    loops.dots,
    loops.copy,
)


def candidates(request: Request) -> Iterator[Kernel]:
    if isinstance(request.op, Conv) and request.op.rescale is not None:
        yield from conv_kernels(request, conv.micros)
    yield from lane_kernels(request, _UNIT)
