"""The files that make an output folder an ESP-IDF, CMake, Arduino and PlatformIO library."""

from onnx2mcu.resources import TEMPLATES, render
from onnx2mcu.targets import Target

CMAKE_FUNCTION = TEMPLATES / "cmake" / "onnx2mcu.cmake"

_FILES = ("CMakeLists.txt", "idf_component.yml", "library.json", "library.properties")
_RESERVED_BY_CMAKE = ("all", "clean", "help", "install", "m", "package", "test")


def build_files(name: str, target: Target) -> dict[str, str]:
    values = {
        "name": name,
        "library": f"{name}_model" if name in _RESERVED_BY_CMAKE else name,
        "target": target,
    }
    return {file: render(f"component/{file}.j2", **values) for file in _FILES}
