"""Register-tiled C99 for any core. docs/kernels-portable.md describes the kernels."""

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.kernels.tiles.arithmetic import numbers_of
from onnx2mcu.backend.kernels.tiles.products import tiled
from onnx2mcu.backend.kernels.tiles.sliding import slides, sliding
from onnx2mcu.ir.ops import Conv


def select(request: Request) -> Kernel | None:
    op = request.op
    if isinstance(op, Conv) and (numbers := numbers_of(op, request.x.dtype)):
        return (sliding if slides(op, numbers, request) else tiled)(op, numbers, request)
    return None
