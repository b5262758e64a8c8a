"""The Cortex-M4 kernels against the numpy reference, as plain C and as assembly."""

from dataclasses import replace

import numpy as np
import pytest

from kernels.conv_cases import KINDS, SAME, Cases
from kernels.forcing import forced
from onnx2mcu.backend.isa import smlad
from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv, MaxPool, Reduce, Window
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64
from onnx2mcu.targets import TARGETS
from onnx2mcu.verify import profile
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator, need_emulator

TARGET = "cortex-m4"


def compiled(cases, graph, path, choose=None, seed=0, **options):
    with forced("smlad", choose=choose, seed=seed):
        return compile_graph(graph, path, cases.samples(), target=TARGET, **options)


def check(folder):
    assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))
    assert_same_on_emulator(folder)


def kernels(folder):
    return [layer["kernel"] for layer in folder.manifest["layers"]]


def offered(cases, y):
    (node,) = cases.builder.graph(y).nodes
    request = Request(node.op, node.inputs, node.outputs, TARGETS[TARGET], y.shape[1])
    return list(smlad.candidates(request))


def leanest(candidates):
    return min(candidates, key=lambda kernel: kernel.needs.scratch)


def fastest(candidates):
    return min(candidates, key=lambda kernel: kernel.work.instructions)


@pytest.mark.parametrize("seed", range(2))
def test_random_layers(seed, tmp_path):
    cases = Cases(seed)
    pools = map(cases.pool, ("max", "max", "global mean"))
    graph = cases.builder.graph(*map(cases.layer, KINDS * 2), *pools)
    folder = compiled(cases, graph, tmp_path, seed=seed)
    assert sum(kernel.startswith("smlad/") for kernel in kernels(folder)) >= 17
    check(folder)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_overlapped_and_streamed(optimize, tmp_path):
    cases = Cases(2, INT8, INT8)
    x = cases.conv(cases.input((1, 200, 1, 2)), Window((3, 1), before=(1, 0)), 20)
    x = cases.conv(x, Window((7, 1), before=(6, 0)), 20, groups=20)
    pooled = cases.conv(cases.builder.add(MaxPool(Window((3, 1))), x), Window(), 2)
    graph = cases.builder.graph(pooled, *cases.chain().outputs)
    folder = compiled(cases, graph, tmp_path, fastest, optimize=optimize)
    assert folder.manifest["arena_bytes"] < sum(node.output.nbytes for node in graph.nodes) / 2
    check(folder)


@pytest.fixture(scope="module")
def one_of_each(tmp_path_factory):
    cases = Cases(5)
    graph = cases.builder.graph(*map(cases.layer, dict.fromkeys(KINDS)), cases.pool("max"))
    return compiled(cases, graph, tmp_path_factory.mktemp("smlad"))


@pytest.mark.parametrize(
    ("compiler", "level"),
    [
        (None, "-O0"),
        (None, "-Og"),
        (None, "-Os"),
        (None, "-O3"),
        ("clang", "-O0"),
        ("clang", "-O2"),
    ],
)
def test_compilers_and_levels(one_of_each, compiler, level):
    assert_same_on_emulator(one_of_each, flags=(level,), compiler=compiler)


def test_a_padded_depthwise_layer_can_do_without_scratch(tmp_path):
    cases = Cases(6, is_usual=True)
    wide = Window((5, 5), before=(2, 2), after=(2, 2))
    outputs = [
        cases.conv(cases.input((1, 4, 13, 24), dtype), window, 24, groups=24, weight_type=dtype)
        for window in (SAME, replace(SAME, strides=(2, 2)), wide, Window((2, 2), before=(1, 0)))
        for dtype in (INT8, INT16)
    ]
    assert all(leanest(offered(cases, y)).needs.scratch == 0 for y in outputs)
    graph = cases.builder.graph(*outputs)
    assert {bool(node.op.pad_value) for node in graph.nodes} == {False, True}
    check(compiled(cases, graph, tmp_path, leanest))


def test_a_dense_row_needs_no_scratch():
    cases = Cases(5, INT8, INT8, is_usual=True)
    y = cases.conv(cases.input((1, 1, 1, 64)), Window(), 16)
    assert fastest(offered(cases, y)).needs.scratch == 0


def test_folding_ends_where_its_bounds_do(tmp_path):
    cases, room = Cases(4, INT8), 2**23 - 516 * 127 * 128

    def dense(weight, bias):
        weights, rescale = np.full((2, 1, 1, 516), weight, INT8), Rescale.by([1.0, 1.0])
        conv = Conv(weights, np.full(2, bias, INT64), rescale=rescale, dtype=INT32)
        return cases.builder.add(conv, cases.input((1, 3, 1, 516)))

    folded = [dense(127, -room), dense(-127, room - 1)]
    beyond = [dense(127, -room - 1), dense(-127, room), dense(-128, 0)]
    costs = [[fastest(offered(cases, y)).work.instructions for y in ys] for ys in (folded, beyond)]
    assert max(costs[0]) < min(costs[1])
    check(compiled(cases, cases.builder.graph(*folded, *beyond), tmp_path, fastest))


def test_an_output_beyond_32_bits_before_its_clamp_is_left_to_another_family(tmp_path):
    cases = Cases(7, INT16)
    weights, rescale = np.full((2, 1, 1, 8), 32767, INT16), Rescale.by([3.3, 3.3], bits=18)
    conv = Conv(weights, np.zeros(2, INT64), rescale=rescale, dtype=INT16)
    y = cases.builder.add(conv, cases.input((1, 3, 1, 8)))
    assert not offered(cases, y)
    check(compiled(cases, cases.builder.graph(y), tmp_path))


@pytest.mark.parametrize(("choose", "dtype"), [(fastest, INT8), (leanest, INT16)])
def test_declared_instructions_are_near_the_emulators(choose, dtype, tmp_path):
    need_emulator(TARGET)
    cases, causal = Cases(8, dtype, dtype, is_usual=True), Window((9, 1), before=(8, 0))
    layers = [
        ((1, 1, 1, 128), Window(), 20, 1),
        ((1, 6, 6, 16), Window(), 16, 1),
        ((1, 8, 8, 16), SAME, 8, 1),
        ((1, 16, 16, 3), SAME, 8, 1),
        ((1, 20, 20, 1), Window((5, 5), before=(2, 2), after=(2, 2)), 8, 1),
        ((1, 40, 1, 3), causal, 8, 1),
        ((1, 8, 14, 16), SAME, 16, 16),
        ((1, 40, 1, 16), causal, 16, 16),
    ]
    outputs = [cases.conv(cases.input(shape), *rest) for shape, *rest in layers]
    outputs.append(cases.builder.add(MaxPool(Window((2, 2), (2, 2))), cases.input((1, 12, 12, 20))))
    outputs.append(
        cases.builder.add(Reduce("sum", (1, 2), INT32), cases.input((1, 9, 9, 28), INT8))
    )
    folder = compiled(cases, cases.builder.graph(*outputs), tmp_path, choose)
    wanted = {y.shape: choose(offered(cases, y)).work.instructions for y in outputs}
    ratios = {
        tuple(c.shape): wanted[tuple(c.shape)] / c.instructions for c in profile(folder).layers
    }
    assert_same_on_emulator(folder)
    assert len(ratios) == len(outputs) and all(0.8 <= ratio <= 1.25 for ratio in ratios.values()), (
        ratios
    )
