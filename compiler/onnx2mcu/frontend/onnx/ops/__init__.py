"""The lowering of each ONNX operator, a module for each family. Importing one registers it."""

from onnx2mcu.frontend.onnx.ops import (
    activations,
    arithmetic,
    constants,
    control_flow,
    convolution,
    detection,
    einsum,
    encoders,
    fused,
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
    slicing,
    spectra,
    support_vectors,
    trees,
    unpooling,
)
from onnx2mcu.frontend.onnx.registry import OPERATORS

__all__ = [
    "OPERATORS", "activations", "arithmetic", "constants", "control_flow", "convolution",
    "detection", "einsum", "encoders", "fused", "indexing", "layout", "machine_learning",
    "normalization", "pooling", "products", "quantization", "quantized_layers", "recurrent",
    "reductions", "resize", "sequences", "slicing", "spectra", "support_vectors", "trees",
    "unpooling",
]  # fmt: skip
