"""Translates a .tflite file to ONNX, so that nothing after it knows of TensorFlow Lite.

An integer file becomes a QDQ graph, and each variable an input and an output.
"""

from onnx2mcu.frontend.tflite.translation import Translation, translate
from onnx2mcu.frontend.tflite.writer import Variable

__all__ = ["Translation", "Variable", "translate"]
