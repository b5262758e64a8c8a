"""Simple loops for every operator, type and shape: what runs where no family has better."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.plain import copying, elementwise, matmul, movement, reduction, windowed
from onnx2mcu.backend.plain.elementwise import fused_map
from onnx2mcu.backend.plain.forest import forest
from onnx2mcu.backend.plain.history import recall
from onnx2mcu.backend.plain.recurrence import scan
from onnx2mcu.backend.plain.spectrum import spectrum
from onnx2mcu.backend.plain.suppression import suppress
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Op

__all__ = ["candidates", "fused_map", "scan"]

_KERNELS: Mapping[type[Op], Callable[[Any, Request], Kernel | Iterator[Kernel]]] = {
    ops.ArgReduce: reduction.arg_reduce,
    ops.Concat: copying.concat,
    ops.Conv: windowed.conv,
    ops.CumSum: reduction.cum_sum,
    ops.Dequantize: elementwise.dequantize,
    ops.Elementwise: elementwise.elementwise,
    ops.Expand: copying.expand,
    ops.Forest: forest,
    ops.Gather: movement.gather,
    ops.MatMul: matmul.matmul,
    ops.MaxPool: windowed.max_pool,
    ops.MeanPool: windowed.mean_pool,
    ops.Normalize: reduction.normalize,
    ops.Pad: movement.pad,
    ops.Quantize: elementwise.quantize,
    ops.Recall: recall,
    ops.Reduce: reduction.reduce,
    ops.Resample: movement.resample,
    ops.Slice: copying.slice_,
    ops.Softmax: reduction.softmax,
    ops.Spectrum: spectrum,
    ops.Suppress: suppress,
    ops.TopK: reduction.top_k,
    ops.Transpose: copying.transpose,
}


def candidates(request: Request) -> Iterator[Kernel]:
    offered = _KERNELS[type(request.op)](request.op, request)
    yield from [offered] if isinstance(offered, Kernel) else offered
