"""Builds an output folder's C, runs it on the host or an emulated core, and compares."""

from onnx2mcu.verify.accuracy import Accuracy, OutputAccuracy
from onnx2mcu.verify.machine import BuildOptions
from onnx2mcu.verify.profiling import LayerCost, Profile, profile
from onnx2mcu.verify.runner import Difference, RunFault, Runner
from onnx2mcu.verify.verification import Expected, Verification, verify, verify_with

__all__ = [
    "Accuracy",
    "BuildOptions",
    "Difference",
    "Expected",
    "LayerCost",
    "OutputAccuracy",
    "Profile",
    "RunFault",
    "Runner",
    "Verification",
    "profile",
    "verify",
    "verify_with",
]
