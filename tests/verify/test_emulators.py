import subprocess
import sys
from pathlib import Path

import pytest

from onnx2mcu.verify import BuildOptions, profile, verify
from support.emulators import TARGET_OF_ISA, need_emulator, run_program
from support.onnx_graphs import OnnxGraph

HERE = Path(__file__).parent
ROOT = HERE.parent.parent


@pytest.mark.parametrize("isa", TARGET_OF_ISA)
def test_the_counter_is_exact(isa):
    assert run_program(isa, [HERE / "selftest.c"]) == b"ok\n"


@pytest.mark.parametrize("isa", TARGET_OF_ISA)
def test_a_core_gives_the_references_bits_and_shows_a_fault(isa, chain, wrap):
    need_emulator(isa, "clang")
    folder = chain(quantize="int8", target=TARGET_OF_ISA[isa])
    result = verify(folder, on="emulator", build=BuildOptions(("-Os",), "clang"))
    assert result.passed and result.bit_exact and result.place == isa
    jump = "void (*volatile nowhere)(void) = (void (*)(void))0x70000000; nowhere(); return 0;"
    wrap(folder, "net_invoke", f"onnx2mcu_status net_invoke(void) {{ {jump} }}")
    assert "processor fault" in verify(folder, on="emulator").difference.message


@pytest.mark.parametrize("isa", TARGET_OF_ISA)
def test_the_profile_accounts_for_the_cost(isa, compiled, wrap):
    need_emulator(isa)
    g = OnnxGraph()
    x = g.Relu(g.Conv(g.input(1, 8, 12, 12), g.weights(16, 8, 3, 3), name="heavy"))
    folder = compiled(
        g, g.Conv(x, g.weights(2, 16, 1, 1)), quantize="int8", target=TARGET_OF_ISA[isa]
    )
    result, manifest = profile(folder), folder.manifest
    assert result.difference is None and 0.06 < result.per_mac < 20
    assert max(result.layers, key=lambda layer: layer.instructions).name == "heavy"
    assert sum(layer.macs for layer in result.layers) == result.macs
    assert sum(x.instructions for x in result.layers) == pytest.approx(result.instructions, 0.01)
    assert 0 <= result.static_ram_bytes - manifest["arena_bytes"] <= 64
    assert 0 < result.flash_bytes - manifest["weight_bytes"] < 20_000

    hungry = "volatile char pad[5000], i = 0; pad[+i] = 0; int s = original(); return s + pad[+i];"
    wrap(folder, "net_invoke", f"onnx2mcu_status net_invoke(void) {{ {hungry} }}")
    assert 4900 <= profile(folder, layers=False).stack_bytes - result.stack_bytes <= 5200


def test_streamed_layers_are_one_row(compiled):
    need_emulator("rv32imc")
    g = OnnxGraph()
    x = g.Relu(g.Conv(g.input(1, 2, 32, 16), g.weights(32, 2, 3, 3)))
    folder = compiled(g, g.Conv(x, g.weights(2, 32, 3, 3)), quantize="int8", optimize="ram")
    rows = profile(folder).layers
    assert any(row.last > row.first for row in rows)
    covered = [index for row in rows for index in range(row.first, row.last + 1)]
    assert covered == list(range(len(folder.manifest["layers"])))


def test_the_benchmark_prints_a_row_for_the_example():
    need_emulator("rv32imc")
    script = [sys.executable, ROOT / "benchmarks" / "speed.py", ROOT / "examples"]
    flags = ["--target", "esp32c3", "--optimize", "speed"]
    table = subprocess.run([*script, *flags], check=True, capture_output=True, text=True).stdout
    name, numbers, _, millions, ram, flash = map(str.strip, table.splitlines()[-1].split("|")[1:-1])
    assert (name, numbers) == ("fashion_mnist", "int8") and 0.1 < float(millions) < 2
    assert 784 < int(ram.replace(",", "")) < int(flash.replace(",", ""))
