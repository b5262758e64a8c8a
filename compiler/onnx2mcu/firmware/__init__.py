"""What takes the C to a chip: build files for the output folder, and an ESP-IDF application."""

from onnx2mcu.firmware.component import CMAKE_FUNCTION, build_files
from onnx2mcu.firmware.project import Project, write_project
from onnx2mcu.firmware.settings import FlashMode, Module, PsramMode
from onnx2mcu.firmware.vectors import make_vectors

__all__ = [
    "CMAKE_FUNCTION",
    "FlashMode",
    "Module",
    "Project",
    "PsramMode",
    "build_files",
    "make_vectors",
    "write_project",
]
