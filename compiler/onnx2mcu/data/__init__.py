"""Calibration and test samples, from the files that users have."""

from onnx2mcu.data.dataset import Dataset, load_samples
from onnx2mcu.data.images import ImageOptions
from onnx2mcu.data.noise import noise_samples
from onnx2mcu.data.recordings import RecordingOptions

__all__ = ["Dataset", "ImageOptions", "RecordingOptions", "load_samples", "noise_samples"]
