"""Simple loops for every operator, type and shape: what runs where no family has better."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.plain import elementwise, movement, reduction, windowed
from onnx2mcu.backend.plain.history import recall
from onnx2mcu.backend.plain.recurrence import scan
from onnx2mcu.backend.plain.spectrum import spectrum
from onnx2mcu.backend.plain.suppression import suppress
from onnx2mcu.backend.plain.work import expression_work
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Op

__all__ = ["candidates", "expression_work", "scan"]

_KERNELS: Mapping[type[Op], Callable[[Any, Request], Kernel]] = {
    ops.ArgReduce: reduction.arg_reduce,
    ops.Concat: movement.concat,
    ops.Conv: windowed.conv,
    ops.CumSum: reduction.cum_sum,
    ops.Dequantize: elementwise.dequantize,
    ops.Elementwise: elementwise.elementwise,
    ops.Expand: movement.expand,
    ops.Gather: movement.gather,
    ops.MatMul: reduction.matmul,
    ops.MaxPool: windowed.max_pool,
    ops.MeanPool: windowed.mean_pool,
    ops.Normalize: reduction.normalize,
    ops.Pad: movement.pad,
    ops.Quantize: elementwise.quantize,
    ops.Recall: recall,
    ops.Reduce: reduction.reduce,
    ops.Resample: movement.resample,
    ops.Slice: movement.slice_,
    ops.Softmax: reduction.softmax,
    ops.Spectrum: spectrum,
    ops.Suppress: suppress,
    ops.TopK: reduction.top_k,
    ops.Transpose: movement.transpose,
}


def candidates(request: Request) -> Iterator[Kernel]:
    yield _KERNELS[type(request.op)](request.op, request)
