"""Pooling and reduction over an image, with several channels at a time in registers."""

import math
from dataclasses import dataclass

from onnx2mcu.backend.c_syntax import c_number, c_type, narrowest
from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.ir.ops import MaxPool, MeanPool, Reduce
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, Array, DType, limits

_TYPES = (INT8, INT16, FLOAT)


@dataclass(frozen=True)
class Fold:
    """How a channel's values become one. See fold.j2."""

    is_max: bool
    value: str
    """The C type in registers."""
    start: str
    width: int
    """Channels at a time."""


def _fold(is_max: bool, request: Request) -> Fold:
    dtype = request.x.dtype
    held = FLOAT if dtype == FLOAT else INT32
    lowest = -math.inf if dtype == FLOAT else limits(dtype)[0]
    width = 8 if request.target.isa == "rv32imc" else 4
    return Fold(is_max, c_type(held), c_number(lowest if is_max else 0, held), width)


def _sum_fits(count: int, dtype: DType) -> bool:
    return dtype == FLOAT or count << 8 * dtype.itemsize < 2**31


def max_pool(op: MaxPool, request: Request) -> Kernel | None:
    if request.x.dtype not in _TYPES:
        return None
    return Kernel(
        "tiles/pool",
        {"window": op.window, "fold": _fold(True, request), "mean": None},
        work=rough_work(request, 3.5),
    )


def mean_pool(op: MeanPool, request: Request) -> Kernel | None:
    if request.x.dtype not in _TYPES or not _sum_fits(math.prod(op.window.size), request.x.dtype):
        return None
    tables: dict[str, Array] = {"divisor": op.divisors}
    if op.rescale is not None:
        tables = {"multiplier": op.rescale.multiplier, "shift": op.rescale.shift}
    same = {key: int(table.flat[0]) for key, table in tables.items() if table.min() == table.max()}
    params = {
        "window": op.window,
        "fold": _fold(False, request),
        "mean": op,
        "same": same,
        "bounds": None if op.rescale is None else limits(op.dtype),
    }
    varying = {key: narrowest(table) for key, table in tables.items() if key not in same}
    return Kernel("tiles/pool", params, varying, work=rough_work(request, 3.5))


def reduce(op: Reduce, request: Request) -> Kernel | None:
    """Takes the global pools: those that keep only the channels of an image."""
    x, y = request.x, request.y
    is_global = height(x) > 1 and y.shape == (1, 1, 1, x.shape[3])
    if not is_global or x.dtype not in _TYPES or op.kind not in ("sum", "mean", "max"):
        return None
    count = x.size // y.size
    if op.kind != "max" and (y.dtype not in (INT32, FLOAT) or not _sum_fits(count, x.dtype)):
        return None
    divisor = count if op.kind == "mean" else None
    params = {"fold": _fold(op.kind == "max", request), "divisor": divisor}
    return Kernel(
        "tiles/reduce", params, work=rough_work(request, 3.5), needs=Needs(rows=height(x))
    )
