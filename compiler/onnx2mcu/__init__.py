"""Compiles ONNX models to standalone C for microcontrollers."""
