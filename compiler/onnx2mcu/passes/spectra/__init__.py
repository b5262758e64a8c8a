"""Finds the front ends of sound models, however they were exported, and makes each one Spectrum."""

from onnx2mcu.passes.spectra.fusion import fuse_spectra

__all__ = ["fuse_spectra"]
