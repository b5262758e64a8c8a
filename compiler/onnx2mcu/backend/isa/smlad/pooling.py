"""MaxPool and the global sum, a word of channels at a time."""

import math
from collections.abc import Iterator

from onnx2mcu.backend.conv.pooling import Fold, global_kernel, is_global, pool_kernel
from onnx2mcu.backend.isa.smlad.thumb import HEADERS
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import MaxPool, Reduce
from onnx2mcu.ir.types import INT8, INT16, INT32, limits
from onnx2mcu.targets import Work

_MOST_WORDS = 6
"""In registers."""


def max_pool(pool: MaxPool, request: Request) -> Iterator[Kernel]:
    dtype, pixel_bytes = request.x.dtype, request.x.shape[3] * request.x.dtype.itemsize
    if dtype in (INT8, INT16) and pixel_bytes >= 4:
        chunks = math.ceil(pixel_bytes / 4 / min(_MOST_WORDS, pixel_bytes // 4))
        words, lowest = math.ceil(pixel_bytes / 4 / chunks), limits(dtype)[0]
        take, store = Work(3, loads=1, code_bytes=12).unrolled(words), Work(2).unrolled(words)
        name, channels = "smlad/max_pool", 4 * words // dtype.itemsize
        fold = Fold(name, name, lowest, channels, take, store, steps_back=True, headers=HEADERS)
        yield pool_kernel(request, pool.window, fold)


def global_sum(reduce: Reduce, request: Request) -> Iterator[Kernel]:
    x, y = request.x, request.y
    is_sum = (reduce.kind, x.dtype, y.dtype) == ("sum", INT8, INT32)
    if is_sum and is_global(request) and y.size % 4 == 0:
        take, store = Work(5, loads=1, code_bytes=20).unrolled(2), Work(2).unrolled(8)
        yield global_kernel(
            request, Fold("smlad/sum", "smlad/sum", None, 8, take, store, headers=HEADERS)
        )
