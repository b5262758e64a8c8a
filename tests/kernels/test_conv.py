"""The convolution driver that all families share."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from kernels.conv_cases import SAME, Cases
from kernels.forcing import forced
from onnx2mcu.backend.conv.driver import conv_kernels
from onnx2mcu.backend.families import FAMILIES
from onnx2mcu.backend.isa import riscv, scalar
from onnx2mcu.backend.isa.riscv.pairs import paired
from onnx2mcu.backend.isa.scalar.arithmetic import numbers_of
from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import INT8
from onnx2mcu.targets import TARGETS, Placement, cycles
from onnx2mcu.targets.cost import traffic
from onnx2mcu.verify.profiling import profile
from support.c import assert_c_matches, compile_graph, reference, run_in_c
from support.emulators import need_emulator, run_on_emulator

C3 = TARGETS["esp32c3"]
POISON = np.uint8(0xA5).view(INT8)


def request_for(y, graph, target=C3):
    (node,) = (node for node in graph.nodes if node.output is y)
    return Request(node.op, node.inputs, node.outputs, target, y.shape[1])


def scalar_micros(request):
    return partial(scalar.micros, numbers_of(request.op, request.x.dtype))


@pytest.mark.parametrize("family", [scalar, riscv], ids=["scalar", "riscv"])
def test_blocks_of_channels_keep_the_bits(family):
    tiny_cache = replace(C3, cache=replace(C3.cache, size=400))
    cases, blocks = Cases(0, INT8, INT8, is_usual=True), []
    x = cases.input((1, 4, 5, 46))
    layers = [(SAME, 12, 1), (Window(), 29, 1), (Window(), 2 * 23, 2), (SAME, 46, 46)]
    graph = cases.builder.graph(*(cases.conv(x, *layer) for layer in layers))

    def in_most_blocks(kernels):
        blocks.append(kernels[-1].params["job"].blocks)
        return kernels[-1]

    def candidates(request):
        return family.candidates(replace(request, target=tiny_cache))

    with forced(family.__name__.rpartition(".")[2], candidates, in_most_blocks):
        assert_c_matches(graph, cases.samples(), target="esp32c3")
    assert sum(count > 1 for count in blocks) >= 3


def test_large_weights_pass_the_cache_once():
    cases = Cases(0, INT8, INT8, is_usual=True)
    y = cases.conv(cases.input((1, 8, 8, 64)), SAME, 64)
    kernels = list(riscv.candidates(request_for(y, cases.builder.graph(y))))
    best = min(kernels, key=lambda kernel: cycles(kernel.work, C3, Placement()))
    weights = 64 * 9 * 64
    assert traffic(kernels[0].work, C3, Placement()) > 10 * weights
    assert traffic(best.work, C3, Placement()) < 1.1 * weights


@pytest.mark.parametrize(
    ("family", "groups", "outputs"),
    [
        ("riscv", 1, range(5, 18)),
        ("riscv", 3, range(8, 24)),
        ("scalar", 3, range(9, 14)),
        ("scalar", 24, range(7, 20)),
    ],
)
def test_a_range_of_channels_writes_no_other(family, groups, outputs):
    cases = Cases(1, INT8, INT8, is_usual=True)
    x = cases.input((1, 3, 6, 24))
    # As an output too, the input shares no bytes with the result.
    graph, samples = cases.builder.graph(cases.conv(x, SAME, 24, groups), x), cases.samples()

    def candidates(request):
        micros = paired if family == "riscv" else scalar_micros(request)
        some = replace(request, channels=outputs)
        return conv_kernels(some, micros) if isinstance(request.op, Conv) else ()

    with forced(family, candidates):
        results = run_in_c(graph, samples, target="esp32c3")
    for (got, _), (wanted, _) in zip(results, reference(graph, samples), strict=True):
        np.testing.assert_array_equal(got, np.where(np.isin(range(24), outputs), wanted, POISON))


@pytest.mark.parametrize(("family", "groups"), [("riscv", 1), ("scalar", 1), ("scalar", 32)])
def test_the_stated_work_is_near_what_the_emulator_counts(family, groups, tmp_path):
    need_emulator("rv32imc")
    cases, chosen = Cases(2, INT8, INT8, is_usual=True), []
    graph = cases.builder.graph(cases.conv(cases.input((1, 8, 8, 32)), SAME, 32, groups))

    def quickest(kernels):
        chosen.append(min(kernels, key=lambda kernel: kernel.work.instructions))
        return chosen[-1]

    with forced(family, choose=quickest):
        folder = compile_graph(graph, tmp_path, cases.samples()[:1], target="esp32c3")
    measured = profile(folder, layers=False).instructions
    assert 0.85 < chosen[-1].work.instructions / measured < 1.2


@pytest.mark.parametrize("target", ["portable", "esp32c3"])
def test_the_c_has_no_idle_arithmetic(target, tmp_path):
    cases = Cases(3, INT8, INT8, is_usual=True)
    with forced(TARGETS[target].kernels[0]):
        compile_graph(cases.side_by_side(), tmp_path, target=target)
    source = (tmp_path / "net.c").read_text()
    assert not re.findall(r"(?:\* 1|(?<!arena )[+-] 0)\b(?!\.).*|= 0; \w+ < 1;", source)


@pytest.mark.parametrize(
    ("chip", "groups", "channels"),
    [
        ("esp32p4", 1, range(16, 27)),
        ("esp32s3", 1, range(16, 32)),
        ("esp32p4", 32, range(3, 22)),
        ("esp32s3", 32, range(3, 22)),
    ],
    ids=str,
)
def test_a_vector_unit_writes_only_its_range_of_channels(chip, groups, channels, tmp_path):
    cases = Cases(1, INT8, INT8, is_usual=True)
    x = cases.input((1, 3, 6, 32))
    # As an output too, the input shares no bytes with the result.
    graph, samples = cases.builder.graph(cases.conv(x, SAME, 32, groups), x), cases.samples()[:1]
    with forced(chip, lambda request: FAMILIES[chip](replace(request, channels=channels))):
        folder = compile_graph(graph, tmp_path, samples, target=chip)
    ((got, _),), ((wanted, _),) = run_on_emulator(folder), reference(graph, samples)
    is_asked = np.isin(range(32), channels)
    np.testing.assert_array_equal(got, np.where(is_asked, wanted, got[0, 0, 0, 0]))
