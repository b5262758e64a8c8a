"""Register-tiled C99 for any core. docs/kernels.md describes the kernels."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onnx2mcu.backend.isa.scalar import pooling
from onnx2mcu.backend.isa.scalar.arithmetic import numbers_of
from onnx2mcu.backend.isa.scalar.products import tiled
from onnx2mcu.backend.isa.scalar.sliding import slides, sliding
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Op


def _conv(op: ops.Conv, request: Request) -> Kernel | None:
    numbers = numbers_of(op, request.x.dtype)
    if numbers is None:
        return None
    return (sliding if slides(op, numbers, request) else tiled)(op, numbers, request)


_KERNELS: Mapping[type[Op], Callable[[Any, Request], Kernel | None]] = {
    ops.Conv: _conv,
    ops.MaxPool: pooling.max_pool,
    ops.MeanPool: pooling.mean_pool,
    ops.Reduce: pooling.reduce,
}


def select(request: Request) -> Kernel | None:
    kernel = _KERNELS.get(type(request.op))
    # Padding is found by its distance from the input, so both must lie in the arena.
    return kernel(request.op, request) if kernel and request.x.data is None else None


def candidates(request: Request) -> Iterator[Kernel]:
    if kernel := select(request):
        yield kernel
