import json
import os
import shutil
import subprocess
import sysconfig

import pytest

from onnx2mcu.firmware import CMAKE_FUNCTION
from support.models import compiled, small_cnn

MAIN = """#include <stdio.h>
#include "net.h"
int main(void) { puts(NET_FINGERPRINT); return net_invoke(); }
"""


@pytest.fixture
def cmake_project(tmp_path):
    """Builds main.c with some more lines of CMake, and gives the build's log and the program's."""
    if not shutil.which("cmake"):
        assert not os.environ.get("CI"), "CI must have cmake"
        pytest.skip("cmake is not installed")
    home = tmp_path / "a project"
    home.mkdir()
    (home / "main.c").write_text(MAIN)

    def build(lines):
        start = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app main.c)\n"
        (home / "CMakeLists.txt").write_text(start + lines)
        scripts = f"-DCMAKE_PROGRAM_PATH={sysconfig.get_path('scripts')}"
        subprocess.run(["cmake", "-S", home, "-B", home / "build", scripts], check=True)
        log = subprocess.check_output(["cmake", "--build", home / "build"], text=True)
        return log, subprocess.check_output([home / "build" / "app"], text=True).strip()

    return home, build


def test_the_folder_is_a_cmake_library(cmake_project):
    home, build = cmake_project
    manifest = json.loads((compiled(small_cnn(home)) / "net.json").read_text())
    _, said = build("add_subdirectory(out)\ntarget_link_libraries(app PRIVATE onnx2mcu::net)\n")
    assert said == manifest["fingerprint"]


def test_the_cmake_function_recompiles_only_when_the_model_changes(cmake_project):
    home, build = cmake_project
    lines = (
        f'include("{CMAKE_FUNCTION.as_posix()}")\n'
        "onnx2mcu_add_model(app MODEL net.onnx NAME net CALIBRATION samples.npz\n"
        "                   OPTIONS --quantize int8)\n"
    )
    small_cnn(home)
    (_, first), (idle, _) = build(lines), build(lines)
    small_cnn(home, seed=1)
    assert "Compiling the model" not in idle
    assert build(lines)[1] != first


def test_library_metadata(tmp_path):
    out = compiled(small_cnn(tmp_path), target="esp32p4")
    assert json.loads((out / "library.json").read_text())["headers"] == "net.h"
    fields = dict(
        line.split("=", 1) for line in (out / "library.properties").read_text().splitlines()
    )
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= set(
        fields
    )
    assert 'idf: ">=5.3"' in (out / "idf_component.yml").read_text()
