"""A model file to IR: the only stage that knows file formats, opsets and onnxsim."""

from onnx2mcu.frontend.inspection import InspectedLayer, InspectedPort, Inspection, inspect
from onnx2mcu.frontend.loading import Loaded, load, model_sha256

__all__ = [
    "InspectedLayer",
    "InspectedPort",
    "Inspection",
    "Loaded",
    "inspect",
    "load",
    "model_sha256",
]
