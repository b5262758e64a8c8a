"""What the vector families share for layers that are not convolutions.

A family gives a Unit of inner loops. The rest is here: recognizing the layers, the walk over
their rows, the values that fill no whole vector, the C twins and the Work.
"""

from collections.abc import Iterator

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes import copies, maps, matmul, pools
from onnx2mcu.backend.lanes.unit import Unit
from onnx2mcu.ir import ops


def lane_kernels(request: Request, unit: Unit) -> Iterator[Kernel]:
    match op := request.op:
        case ops.Elementwise():
            yield from maps.elementwise(op, request, unit)
        case ops.MaxPool():
            yield from pools.max_pool(op, request, unit)
        case ops.MeanPool():
            yield from pools.mean_pool(op, request, unit)
        case ops.Reduce():
            yield from pools.global_sum(op, request, unit)
        case ops.MatMul():
            yield from matmul.matmul(op, request, unit)
        case ops.Concat():
            yield from copies.concat(op, request, unit)
        case ops.Slice():
            yield from copies.slice_(op, request, unit)
