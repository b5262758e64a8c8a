"""Pooling and reduction over an image, with several channels at a time in registers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from onnx2mcu.backend.c_syntax import c_number, narrowest
from onnx2mcu.backend.conv.pooling import Fold, global_kernel, is_global, pool_kernel
from onnx2mcu.backend.isa.scalar.compilers import compiler_for, instructions, step_work
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import MaxPool, MeanPool, Reduce
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, Array, DType, limits

_TYPES = (INT8, INT16, FLOAT)
_DIVIDING = instructions(30, branches=2)


@dataclass(frozen=True)
class _Folding:
    """What scalar/fold.j2 prints."""

    x: DType
    is_max: bool
    mean: MeanPool | None = None
    same: Mapping[str, int] = field(default_factory=dict)
    """The mean's numbers that all pixels share. The rest are constants."""

    @property
    def value(self) -> DType:
        """In registers."""
        return FLOAT if self.x == FLOAT else INT32

    @property
    def start(self) -> str:
        lowest = -math.inf if self.x == FLOAT else limits(self.x)[0]
        return c_number(lowest if self.is_max else 0, self.value)

    @property
    def bounds(self) -> tuple[int, int]:
        assert self.mean is not None
        return limits(self.mean.dtype)


def _fold(name: str, folding: _Folding, request: Request) -> Fold:
    compiler = compiler_for(request.target)
    take = compiler.load(folding.x) + step_work(request.target, folding.x)
    take += folding.is_max * instructions(1, branches=0.5)
    store = instructions(2) + _DIVIDING if folding.mean else instructions(2)
    width = compiler.folded_channels
    return Fold(name, "scalar/fold", folding, width, take.unrolled(width), store.unrolled(width))


def _sum_fits(count: int, dtype: DType) -> bool:
    return dtype == FLOAT or count << 8 * dtype.itemsize < 2**31


def max_pool(op: MaxPool, request: Request) -> Iterator[Kernel]:
    if request.x.dtype in _TYPES:
        fold = _fold("scalar/pool", _Folding(request.x.dtype, is_max=True), request)
        yield pool_kernel(request, op.window, fold)


def mean_pool(op: MeanPool, request: Request) -> Iterator[Kernel]:
    dtype = request.x.dtype
    if dtype not in _TYPES or not _sum_fits(math.prod(op.window.size), dtype):
        return
    tables: dict[str, Array] = {"divisor": op.divisors}
    if op.rescale is not None:
        tables = {"multiplier": op.rescale.multiplier, "shift": op.rescale.shift}
    same = {key: int(table.flat[0]) for key, table in tables.items() if table.min() == table.max()}
    varying = {key: narrowest(table) for key, table in tables.items() if key not in same}
    fold = _fold("scalar/pool", _Folding(dtype, is_max=False, mean=op, same=same), request)
    yield pool_kernel(request, op.window, replace(fold, constants=varying))


def reduce(op: Reduce, request: Request) -> Iterator[Kernel]:
    """Takes the global pools."""
    x, y = request.x, request.y
    if not is_global(request) or x.dtype not in _TYPES or op.kind not in ("sum", "mean", "max"):
        return
    count = x.size // y.size
    if op.kind != "max" and (y.dtype not in (INT32, FLOAT) or not _sum_fits(count, x.dtype)):
        return
    fold = _fold("scalar/reduce", _Folding(x.dtype, op.kind == "max"), request)
    yield global_kernel(request, fold, count if op.kind == "mean" else None)
