"""MaxPool and the global sum, a word of channels at a time."""

from onnx2mcu.backend.kernel import Kernel, Request, rough_work
from onnx2mcu.ir.ops import MaxPool, Reduce
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import INT8, INT16, INT32, limits

_HEADERS = ("onnx2mcu_smlad.h",)
_MOST_MAXIMA = 6
"""Words in registers."""
_MOST_SUMS = 4
"""Input words at a time, whose sums take two registers each."""


def max_pool_kernel(pool: MaxPool, request: Request) -> Kernel | None:
    dtype = request.x.dtype
    pixel_bytes = request.x.shape[3] * dtype.itemsize
    if dtype not in (INT8, INT16) or pixel_bytes < 4 or pool.window.dilations != (1, 1):
        return None
    # The last chunk ends with the pixel, and so may repeat some channels of the one before it.
    words = -(-pixel_bytes // 4)
    chunks = -(-words // min(_MOST_MAXIMA, pixel_bytes // 4))
    params = {
        "window": pool.window,
        "chunks": chunks,
        "words": -(-words // chunks),
        "lowest": limits(dtype)[0],
    }
    return Kernel("smlad/max_pool", params, headers=_HEADERS, work=rough_work(request, 1.5))


def sum_kernel(reduce: Reduce, request: Request) -> Kernel | None:
    x, y = request.x, request.y
    is_global = height(x) > 1 and y.shape == (1, 1, 1, x.shape[3])
    if not is_global or (reduce.kind, x.dtype, y.dtype) != ("sum", INT8, INT32) or y.size % 4:
        return None
    words = max(count for count in range(1, _MOST_SUMS + 1) if y.size // 4 % count == 0)
    return Kernel(
        "smlad/sum",
        {"words": words},
        headers=_HEADERS,
        work=rough_work(request, 1.5),
        needs=Needs(rows=height(x)),
    )
