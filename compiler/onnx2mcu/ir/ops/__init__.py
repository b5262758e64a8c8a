"""Every operator of the IR, each with its argument checks, shape rule and numpy reference."""

from onnx2mcu.ir.ops.conv import Conv, FusedConv
from onnx2mcu.ir.ops.elementwise import Dequantize, Elementwise, Quantize
from onnx2mcu.ir.ops.matmul import MatMul
from onnx2mcu.ir.ops.movement import (
    Concat,
    Expand,
    Gather,
    Pad,
    Resample,
    Reshape,
    Slice,
    Transpose,
)
from onnx2mcu.ir.ops.pool import MaxPool, MeanPool
from onnx2mcu.ir.ops.reduction import ArgReduce, CumSum, Normalize, Reduce, Softmax, TopK
from onnx2mcu.ir.ops.scan import Scan
from onnx2mcu.ir.ops.window import Window

__all__ = [
    "ArgReduce", "Concat", "Conv", "CumSum", "Dequantize", "Elementwise", "Expand", "FusedConv",
    "Gather", "MatMul", "MaxPool", "MeanPool", "Normalize", "Pad", "Quantize", "Reduce",
    "Resample", "Reshape", "Scan", "Slice", "Softmax", "TopK", "Transpose", "Window",
]  # fmt: skip
