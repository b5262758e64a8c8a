import dataclasses
import json
import shutil

import numpy as np
import pytest

from onnx2mcu.data import Dataset
from onnx2mcu.errors import InputError, ToolError
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.ir.reference import invoke_model, stored_inputs
from onnx2mcu.verify import BuildOptions, RunFault, Runner, verify, verify_with
from onnx2mcu.verify.harness import open_harness
from onnx2mcu.verify.layers import first_wrong_layer
from onnx2mcu.verify.machine import Host
from support.onnx_graphs import OnnxGraph


def take_c(folder, other, pattern="*.[ch]"):
    for file in other.path.glob(pattern):
        shutil.copy(file, folder.path)


def test_a_moved_folder_verifies_without_data(chain, tmp_path):
    moved = shutil.move(chain(quantize="int8").path, tmp_path / "else where")
    (moved / "main.c").write_text("a file of the user's")
    with (moved / "net.c").open("a") as source:
        source.write("/* Only results count. */\n")
    steps = []
    result = verify(open_folder(moved), progress=lambda task, done, total: steps.append(done))
    assert result.passed and result.bit_exact and result.accuracy.sqnr > 25
    assert steps == list(range(result.samples + 1)) and result.samples > 0
    assert json.loads(json.dumps(dataclasses.asdict(result), allow_nan=False))["place"] == "host"


@pytest.mark.parametrize("stored", [False, True])
def test_the_first_wrong_layer_is_named(stored, chain):
    folder = chain(stored=stored)
    take_c(folder, chain(0.5, stored))
    result = verify(folder)
    assert not result.passed and not result.bit_exact
    assert result.difference.layer_name == "second" and "'second'" in result.difference.message


def test_one_integer_step_does_not_hide_behind_floats(chain):
    def drowned(g, x):
        return g.Add(g.Mul(x, g.input(1, 8)), 1e6)

    folder = chain(stored=True, tail=drowned)
    assert verify(folder).passed
    take_c(folder, chain(0.02, stored=True, tail=drowned))
    assert verify(folder).difference.layer_name == "second"


def test_magnified_rounding_is_no_difference(compiled):
    g = OnnxGraph()
    sums = g.MatMul(g.input(1, 300), g.weights(300, 64))
    folder = compiled(g, g.Sin(g.Mul(g.MatMul(g.Tanh(sums), g.weights(64, 8)), 1e5)))
    result = verify(dataclasses.replace(folder, onnx=b""))
    assert result.passed and not result.bit_exact


def test_another_models_c_is_a_difference(chain, compiled):
    folder = chain()
    take_c(folder, chain(0.5))
    assert "another model" in verify(folder).difference.message
    g = OnnxGraph()
    take_c(folder, compiled(g, g.Relu(g.input(1, 3))))
    assert "does not build" in verify(folder).difference.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("abort();", "crashed"),
        ("exit(0);", "stopped early"),
        ("return ONNX2MCU_ARENA_TOO_SMALL;", "returned ONNX2MCU_ARENA_TOO_SMALL"),
        ("return ONNX2MCU_OK;", "net_invoke is unlike net_invoke_in"),
        ("return undeclared;", "does not build"),
    ],
)
def test_c_that_fails_is_a_difference(body, words, chain, wrap):
    folder = chain()
    wrap(folder, "net_invoke", f"onnx2mcu_status net_invoke(void) {{ {body} }}")
    assert words in verify(folder).difference.message


def test_a_sanitizers_finding_is_a_difference(chain, wrap):
    folder = chain()
    body = "volatile int most = 0x7fffffff; most += 1; return original();"
    wrap(folder, "net_invoke", f"onnx2mcu_status net_invoke(void) {{ {body} }}")
    result = verify(folder, build=BuildOptions(("-fsanitize=undefined",)))
    assert "signed integer overflow" in result.difference.message


def test_c_that_hangs_is_stopped(chain, wrap):
    folder = chain()
    wrap(folder, "net_invoke", "onnx2mcu_status net_invoke(void) { for (;;); }")
    with open_harness(folder, Host()) as harness, pytest.raises(RunFault, match="no answer"):
        harness.patience = 0.1
        next(harness.invoke(folder.samples))


def test_a_crash_is_put_down_to_the_layer_after_the_last_hook(chain):
    folder = chain()
    source = folder.sources[0]
    crash = "(index == 1 ? __builtin_trap() : net_after_layer(index))"
    source.write_text(source.read_text().replace("net_after_layer(index)", crash))
    inputs = stored_inputs(folder.model, folder.samples[0])
    with open_harness(folder, Host()) as harness:
        (trace,) = harness.trace([inputs, inputs])
    finding = first_wrong_layer(folder, inputs, trace)
    assert finding.layer["index"] == 1 and "crashed" in finding.words


def test_a_wrong_conversion_in_run_is_found(chain, wrap):
    folder = chain(quantize="int8")
    body = "onnx2mcu_status status = original(x, y); y[2] += 0.001f; return status;"
    wrap(folder, "net_run", f"onnx2mcu_status net_run(const float *x, float *y) {{ {body} }}")
    assert "net_run converts wrongly" in verify(folder).difference.message


def test_a_runner_needs_only_invoke(chain):
    folder = chain(quantize="int8")

    class Board(Runner):
        place, flip = "board", 0

        def invoke(self, calls):
            for (output,) in invoke_model(folder.model, calls):
                yield [output ^ self.flip]

    board = Board()
    assert verify_with(board, folder).passed
    board.flip = 1
    assert "8 of 8 values differ" in verify_with(board, folder).difference.message


def test_a_bad_index_in_the_data_is_bad_input(compiled):
    g = OnnxGraph()
    folder = compiled(g, g.Gather(g.weights(5, 3), g.Cast(g.input(2, dtype=np.uint8), to=7)))
    assert verify(folder).passed
    dataset = Dataset(folder.model.inputs, [[np.uint8([0, 4])], [np.uint8([0, 5])]])
    with pytest.raises(InputError, match="sample 1, index 5"):
        verify(folder, dataset)


def test_missing_and_broken_tools_are_not_differences(chain, monkeypatch, tmp_path):
    folder = chain(target="esp32")
    with pytest.raises(ToolError, match="no-such-flag"):
        verify(folder, build=BuildOptions(("--no-such-flag",)))
    monkeypatch.setenv("CC", "no-such-cc -m32")
    with pytest.raises(ToolError, match="no-such-cc was not found"):
        verify(folder)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="apt install build-essential"):
        verify(folder)
    with pytest.raises(
        ToolError, match=r"apt install gcc-xtensa-lx106 .*qemu-system-misc clang-22"
    ):
        verify(folder, on="emulator")


def test_a_missing_source_is_bad_input(chain):
    folder = chain()
    folder.sources[1].unlink()
    with pytest.raises(InputError, match=r"net_weights\.c is missing"):
        verify(folder)


def test_another_models_manifest_is_bad_input(chain, compiled):
    g = OnnxGraph()
    folder = compiled(g, g.Relu(g.input(1, 8)))
    take_c(folder, chain(), "*.json")
    with pytest.raises(InputError, match="does not describe"):
        verify(open_folder(folder.path))


def test_a_compiler_that_crashes_on_the_model_is_no_difference(chain, tmp_path):
    compiler = tmp_path / "fragile-cc"
    crash = 'case "$*" in *net.c*) echo "internal compiler error" >&2; exit 4;; esac'
    compiler.write_text(f'#!/bin/sh\n{crash}\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    with pytest.raises(ToolError, match="fault of the compiler"):
        verify(chain(), build=BuildOptions(compiler=str(compiler)))
