"""Offers kernels, packs weights and writes C."""

from onnx2mcu.backend.sources import Sources, write_c

__all__ = ["Sources", "write_c"]
