"""Chooses kernels, packs weights and writes C."""

from onnx2mcu.backend.selection import Selection
from onnx2mcu.backend.sources import Sources, write_c

__all__ = ["Selection", "Sources", "write_c"]
