"""Compiles ONNX and .tflite models to standalone C for microcontrollers."""

from onnx2mcu.api import compile, inspect, profile, profile_board, project, verify
from onnx2mcu.data import ImageOptions, RecordingOptions
from onnx2mcu.errors import InputError, Onnx2McuError, ToolError
from onnx2mcu.firmware import Project
from onnx2mcu.folder.manifest import Manifest
from onnx2mcu.frontend import Inspection
from onnx2mcu.options import Options
from onnx2mcu.verify import BuildOptions, Profile, Verification
from onnx2mcu.verify.board import BoardProfile, SerialPort

__all__ = [
    "BoardProfile", "BuildOptions", "ImageOptions", "InputError", "Inspection", "Manifest",
    "Onnx2McuError", "Options", "Profile", "Project", "RecordingOptions", "SerialPort",
    "ToolError", "Verification",
    "compile", "inspect", "profile", "profile_board", "project", "verify",
]  # fmt: skip
