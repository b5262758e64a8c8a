"""Every operator of the IR, each with its checks, shape rule, numpy reference and traits."""

from onnx2mcu.ir.ops.conv import Conv
from onnx2mcu.ir.ops.elementwise import Conversion, Dequantize, Elementwise, Quantize
from onnx2mcu.ir.ops.forest import Forest
from onnx2mcu.ir.ops.fused_conv import FusedConv
from onnx2mcu.ir.ops.matmul import MatMul
from onnx2mcu.ir.ops.movement import (
    Concat,
    Expand,
    Gather,
    Pad,
    Rearrangement,
    Reshape,
    Slice,
    Transpose,
)
from onnx2mcu.ir.ops.normalization import Normalize, Softmax
from onnx2mcu.ir.ops.pool import MaxPool, MeanPool
from onnx2mcu.ir.ops.ranking import ArgReduce, TopK
from onnx2mcu.ir.ops.recall import Recall
from onnx2mcu.ir.ops.reduction import CumSum, Reduce
from onnx2mcu.ir.ops.resample import Resample
from onnx2mcu.ir.ops.scan import Scan
from onnx2mcu.ir.ops.spectrum import Spectrum
from onnx2mcu.ir.ops.suppression import Suppress
from onnx2mcu.ir.ops.window import Window

__all__ = [
    "ArgReduce", "Concat", "Conv", "Conversion", "CumSum", "Dequantize", "Elementwise", "Expand",
    "Forest", "FusedConv", "Gather", "MatMul", "MaxPool", "MeanPool", "Normalize", "Pad",
    "Quantize", "Rearrangement", "Recall", "Reduce", "Resample", "Reshape", "Scan", "Slice",
    "Softmax", "Spectrum", "Suppress", "TopK", "Transpose", "Window",
]  # fmt: skip
