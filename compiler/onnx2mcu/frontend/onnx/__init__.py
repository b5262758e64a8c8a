"""Reads ONNX: protobuf, opsets, onnxsim and a lowering for each operator."""
