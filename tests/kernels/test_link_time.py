"""Two models with assembly routines link into one program under link-time optimisation."""

from pathlib import Path

import pytest

from kernels.conv_cases import SAME, Cases
from onnx2mcu.codegen import generate
from onnx2mcu.folder.writing import write_folder
from onnx2mcu.ir.types import INT8
from onnx2mcu.options import Options
from onnx2mcu.verify import xtensa
from onnx2mcu.verify.cores import CLANG, library_headers
from onnx2mcu.verify.process import started
from onnx2mcu.verify.tools import tool
from onnx2mcu.verify.vector import esp32p4
from support.c import as_model, reference
from support.emulators import need_emulator

MAIN = """
#include "one/one.h"
#include "two/two.h"
#include "onnx2mcu_meter.h"
static int8_t x[ONE_INPUT_0_BYTES], y[2][ONE_OUTPUT_0_BYTES];
int main(void) {
    onnx2mcu_meter_read(x, sizeof x);
    const int failed = one_run(x, y[0]) || two_run(x, y[1]);
    onnx2mcu_meter_write(y, sizeof y);
    return failed;
}
"""


def two_models(path, target):
    """The program's C files, its input, and the output that it should give."""
    cases = Cases(0, INT8, INT8, is_usual=True)
    x = cases.conv(cases.input((1, 8, 8, 8)), SAME, 16)
    graph, sample = cases.builder.graph(cases.conv(x, SAME, 16, groups=16)), cases.samples()[0]
    for name in ("one", "two"):
        files = generate(as_model(graph), name, Options(target=target), b"", {}).files
        assert b".pushsection" in files[f"{name}.c"]
        write_folder(path / name, name, files)
    (path / "main.c").write_text(MAIN)
    (wanted,) = reference(graph, [sample])[0]
    return sorted(path.rglob("*.c")), sample[0].tobytes(), 2 * wanted.tobytes()


def llvm_plugin(clang):
    plugin = Path(tool(clang, "-print-resource-dir").strip()).parents[1] / "LLVMgold.so"
    if not plugin.exists():
        pytest.skip(f"{plugin} is missing")
    return plugin


def run(core, objects, path, data):
    core.link(objects, path / "program.elf")
    with started(core.command(path / "program.elf"), path, [data], patience=60) as output:
        return output.read_rest()


@pytest.mark.parametrize(("compiler", "flag"), [("gcc", "-flto"), ("clang", "-flto=thin")])
def test_on_cortex_m4(compiler, flag, tmp_path):
    core = need_emulator("cortex-m4", compiler, [flag])
    sources, data, wanted = two_models(tmp_path, "cortex-m4")
    objects = [source.with_suffix(".o") for source in sources]
    for source, output in zip(sources, objects, strict=True):
        core.compile(source, output)
    flags = ["-flto", "-flto-partition=max"]  # Each function gets an object file of its own.
    if compiler == "clang":
        flags = ["-fno-lto", f"-Wl,-plugin,{llvm_plugin(core.clang)},-plugin-opt=mcpu=cortex-m4"]
    assert run(core, [*flags, *objects], tmp_path, data) == wanted


def test_on_xtensa(tmp_path):
    """By way of assembly text, whose literals need the same correction as in any other build."""
    core = need_emulator("xtensa")
    sources, data, wanted = two_models(tmp_path, "esp32")
    flags = ["--target=xtensa", "-flto", *core.flags, *library_headers(core.gcc)]
    flags += xtensa._features(f"windowed {xtensa._FEATURES}")
    objects, text = [source.with_suffix(".o") for source in sources], tmp_path / "all.s"
    for source, output in zip(sources, objects, strict=True):
        tool(CLANG, *flags, "-c", source, "-o", output)
    plugin = ["-plugin", llvm_plugin(CLANG), "-plugin-opt=mcpu=esp32", "-plugin-opt=emit-asm"]
    tool(core.binutil("ld"), *plugin, "-e", "main", *objects, "-o", text)
    text.write_bytes(xtensa._LITERAL.sub(xtensa._LITERAL_IN_OWN_SECTION, text.read_bytes()))
    core.compile(text, tmp_path / "all.o")
    assert run(core, [tmp_path / "all.o"], tmp_path, data) == wanted


def test_on_the_esp32p4(tmp_path):
    core = need_emulator("esp32p4", "gcc", ["-flto", "-Os"])
    sources, data, wanted = two_models(tmp_path, "esp32p4")
    objects, macros = [source.with_suffix(".o") for source in sources], tmp_path / "macros.s"
    for source, output in zip(sources, objects, strict=True):
        tool(*core.gcc, *core.flags, "-D__riscv_xespv", "-c", source, "-o", output)
    macros.write_text(esp32p4.macros())
    flags = ["-flto", "-flto-partition=max", f"-Wa,{macros}"]
    assert run(core, [*flags, *objects], tmp_path, data) == wanted
