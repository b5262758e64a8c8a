"""Register-tiled C99 for any core. docs/kernels.md describes the kernels."""

from collections.abc import Iterator
from functools import partial

from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro
from onnx2mcu.backend.isa.scalar import pooling
from onnx2mcu.backend.isa.scalar.arithmetic import Numbers, numbers_of
from onnx2mcu.backend.isa.scalar.products import tiled
from onnx2mcu.backend.isa.scalar.sliding import slides, sliding
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir import ops


def micros(numbers: Numbers, job: Job) -> Iterator[Micro]:
    return (sliding if slides(job, numbers) else tiled)(job, numbers)


def candidates(request: Request) -> Iterator[Kernel]:
    # Padding is found by its distance from the input, so both must lie in the arena.
    if request.x.data is not None:
        return
    match op := request.op:
        case ops.Conv() if numbers := numbers_of(op, request.x.dtype):
            yield from conv_kernels(request, partial(micros, numbers))
        case ops.MaxPool():
            yield from pooling.max_pool(op, request)
        case ops.MeanPool():
            yield from pooling.mean_pool(op, request)
        case ops.Reduce():
            yield from pooling.reduce(op, request)
