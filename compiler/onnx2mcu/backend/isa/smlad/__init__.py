"""Integer kernels for cores with ARM's DSP extension. docs/kernels.md explains them."""

from collections.abc import Iterator

from onnx2mcu.backend.isa.smlad.conv import conv_kernel
from onnx2mcu.backend.isa.smlad.depthwise import depthwise_kernel
from onnx2mcu.backend.isa.smlad.pooling import max_pool_kernel, sum_kernel
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Conv, MaxPool, Reduce


def select(request: Request) -> Kernel | None:
    match op := request.op:
        case Conv() if op.rescale is not None:
            return (depthwise_kernel if op.is_depthwise else conv_kernel)(op, request)
        case MaxPool():
            return max_pool_kernel(op, request)
        case Reduce():
            return sum_kernel(op, request)
    return None


def candidates(request: Request) -> Iterator[Kernel]:
    if kernel := select(request):
        yield kernel
