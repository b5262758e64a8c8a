"""Integer kernels for cores with ARM's DSP extension. docs/kernels-cortex-m4.md explains them."""

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.kernels.smlad.conv import conv_kernel
from onnx2mcu.backend.kernels.smlad.depthwise import depthwise_kernel
from onnx2mcu.ir.ops import Conv


def select(request: Request) -> Kernel | None:
    op = request.op
    if not isinstance(op, Conv) or op.rescale is None:
        return None
    return depthwise_kernel(op, request) if op.is_depthwise else conv_kernel(op, request)
