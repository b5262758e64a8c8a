"""Float graphs as integer graphs. docs/quantization.md describes the method."""

from onnx2mcu.quantize.calibrated.pins import PIN_TYPES
from onnx2mcu.quantize.calibrated.post_training import Quantized
from onnx2mcu.quantize.calibrated.remedies import Mode
from onnx2mcu.quantize.calibrated.states import is_growing
from onnx2mcu.quantize.calibrated.workload import node_runs
from onnx2mcu.quantize.detectors.whole import quantize
from onnx2mcu.quantize.imported.importer import import_quantized
from onnx2mcu.quantize.islands import float_islands
from onnx2mcu.quantize.noise import LayerNoise
from onnx2mcu.quantize.stacks import StackRunner
from onnx2mcu.quantize.weights_only import quantize_weights

__all__ = [
    "PIN_TYPES", "LayerNoise", "Mode", "Quantized", "StackRunner", "float_islands",
    "import_quantized", "is_growing", "node_runs", "quantize", "quantize_weights",
]  # fmt: skip
