"""Integer kernels for the ESP32-P4's vector unit. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.esp32p4 import conv, copying, folds, maps
from onnx2mcu.backend.isa.esp32p4.pie import HEADERS
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes import lane_kernels
from onnx2mcu.backend.lanes.unit import Unit
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import INT8, INT16

_UNIT = Unit(
    "esp32p4", HEADERS, 1, maps.map_loop, folds.maximum, folds.sums, folds.dots, copying.copy
)


def candidates(request: Request) -> Iterator[Kernel]:
    op = request.op
    if not isinstance(op, Conv):
        yield from lane_kernels(request, _UNIT)
    elif all(dtype in (INT8, INT16) for dtype in (request.x.dtype, op.weights.dtype, op.dtype)):
        yield from conv_kernels(request, conv.micros)
