"""The lowering of each ONNX operator, a module for each family. Importing one registers it."""

from onnx2mcu.frontend.onnx.ops import (
    activations,
    arithmetic,
    constants,
    convolution,
    detection,
    einsum,
    indexing,
    layout,
    machine_learning,
    normalization,
    pooling,
    products,
    quantization,
    quantized_layers,
    recurrent,
    reductions,
    resize,
    sequences,
    spectra,
)
from onnx2mcu.frontend.onnx.registry import OPERATORS

__all__ = [
    "OPERATORS", "activations", "arithmetic", "constants", "convolution", "detection", "einsum",
    "indexing", "layout", "machine_learning", "normalization", "pooling", "products",
    "quantization", "quantized_layers", "recurrent", "reductions", "resize", "sequences", "spectra",
]  # fmt: skip
