"""ONNX file to IR: the only stage that knows protobuf, opsets and onnxsim."""

from onnx2mcu.frontend.onnx.inspection import InspectedLayer, InspectedPort, Inspection, inspect
from onnx2mcu.frontend.onnx.loading import Loaded, load, model_sha256

__all__ = [
    "InspectedLayer",
    "InspectedPort",
    "Inspection",
    "Loaded",
    "inspect",
    "load",
    "model_sha256",
]
