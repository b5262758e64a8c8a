"""Integer kernels for cores with ARM's DSP extension. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.isa.smlad.conv import tile_micros
from onnx2mcu.backend.isa.smlad.depthwise import depthwise_micros
from onnx2mcu.backend.isa.smlad.pooling import global_sum, max_pool
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv, MaxPool, Reduce


def candidates(request: Request) -> Iterator[Kernel]:
    match op := request.op:
        case Conv() if op.rescale is not None:
            yield from conv_kernels(request, depthwise_micros if op.is_depthwise else tile_micros)
        case MaxPool():
            yield from max_pool(op, request)
        case Reduce():
            yield from global_sum(op, request)
