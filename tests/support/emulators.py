"""Runs C on the emulated cores."""

import os
import tempfile
from pathlib import Path

import pytest

from onnx2mcu.errors import ToolError
from onnx2mcu.ir.reference import stored_inputs
from onnx2mcu.targets import target_named
from onnx2mcu.verify import BuildOptions
from onnx2mcu.verify.checker import Checker
from onnx2mcu.verify.harness import CORES, core_type, open_harness
from onnx2mcu.verify.process import started

TARGET_OF_ISA = {"rv32imc": "esp32c3", "xtensa": "esp32", "cortex-m4": "cortex-m4"}
TARGET_OF_ISA |= {"esp32s3": "esp32s3", "esp32p4": "esp32p4"}


def need_emulator(isa, compiler=None, flags=()):
    """The core. Without its tools the test is skipped, or fails in CI."""
    core = CORES[isa](BuildOptions(tuple(flags), compiler))
    try:
        core.require_tools()
    except ToolError as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(str(error))
        pytest.skip(str(error))
    return core


def _harness(folder, flags, compiler):
    isa = core_type(target_named(folder.manifest["target"])).name
    return open_harness(folder, need_emulator(isa, compiler, flags))


def run_on_emulator(folder, samples=None, flags=(), compiler=None):
    """NAME_invoke on the target's core: each sample's outputs as the arena holds them."""
    samples = folder.samples if samples is None else samples
    with _harness(folder, flags, compiler) as harness:
        return list(harness.invoke(stored_inputs(folder.model, sample) for sample in samples))


def assert_same_on_emulator(folder, samples=None, flags=(), compiler=None):
    """Fails with the first layer that differs from the numpy reference."""
    with _harness(folder, flags, compiler) as harness:
        list(Checker(folder, harness, folder.samples if samples is None else samples).outputs())


def run_program(isa, sources, data=b"", flags=(), compiler=None):
    """What a program of C files writes. It can include onnx2mcu_meter.h, and must exit with 0."""
    core = need_emulator(isa, compiler, flags)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        objects = [work / f"source{index}.o" for index in range(len(sources))]
        for source, output in zip(sources, objects, strict=True):
            core.compile(source, output)
        core.link(objects, work / "program.elf")
        with started(core.command(work / "program.elf"), work, [data], patience=300) as output:
            return output.read_rest()
