"""The paired-pixel kernel: its C path on the host, and its assembly on the emulator."""

import itertools

import numpy as np
import pytest

from kernels.conv_cases import Cases
from kernels.forcing import forced
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import INT8, INT32, INT64
from onnx2mcu.verify.profiling import profile
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator, need_emulator

KINDS = ("pointwise", "pointwise", "general", "general", "shallow", "shallow", "grouped", "signal")


def compiled(graph, samples, path, **options):
    with forced("riscv"):
        return compile_graph(graph, path, samples, target="esp32c3", **options)


def kernels(folder):
    return [layer["kernel"] for layer in folder.manifest["layers"]]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    cases = Cases(0, INT8, INT8, fewest_outputs=8, is_usual=True)
    graph = cases.side_by_side(KINDS)
    folder = compiled(graph, cases.samples(), tmp_path_factory.mktemp("riscv"))
    assert kernels(folder).count("riscv/conv") >= 6
    return folder


def test_the_c_path(layers):
    assert_same(run_folder(layers, layers.samples), reference(layers.model, layers.samples))


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        (None, ("-O2",)),
        (None, ("-O0",)),
        (None, ("-Os", "-fno-omit-frame-pointer")),
        ("clang", ("-O3",)),
    ],
)
def test_the_assembly(layers, compiler, flags):
    assert_same_on_emulator(layers, flags=flags, compiler=compiler)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_overlapped_and_streamed(optimize, tmp_path):
    cases = Cases(1, INT8, INT8, is_usual=True)
    graph, samples = cases.chain(), cases.samples()
    folder = compiled(graph, samples, tmp_path, optimize=optimize)
    assert "riscv/conv" in kernels(folder)
    assert_same_on_emulator(folder)


def raw_sums(pairs):
    """A layer that gives its sums unscaled, with 16 steps of each pair of weights."""
    weights = np.tile(np.array(pairs, INT8), 16)[:, None, None, :]
    ones = np.ones(len(pairs), INT64)
    return ops.Conv(weights, -ones, rescale=Rescale(ones, 0 * ones), dtype=INT32)


def test_no_half_of_a_word_spills_into_the_other(tmp_path):
    extremes = list(itertools.product((-128, -127, -1, 0, 127), repeat=2))
    values = list(itertools.product((-128, -1, 127), repeat=4))
    sample = np.tile(np.array(values, INT8).reshape(-1, 2), 16).reshape(1, -1, 1, 32)
    builder = Builder()
    x = builder.input(sample.shape, INT8)
    # Only the first pair, of -128 and -128, can overflow a half.
    graph = builder.graph(*(builder.add(raw_sums(w), x) for w in (extremes[1:], extremes)))
    folder = compiled(graph, [[sample]], tmp_path)
    assert kernels(folder).count("riscv/conv") == 1
    assert_same(run_folder(folder, [[sample]]), reference(graph, [[sample]]))
    assert_same_on_emulator(folder)


def test_pairs_take_fewer_instructions_than_any_plain_tile(tmp_path):
    need_emulator("rv32imc")
    builder, weights = Builder(), np.random.default_rng(0).integers(-127, 128, (64, 1, 1, 64), INT8)
    rescale = Rescale.by(np.full(64, 0.003))
    conv = ops.Conv(weights, np.zeros(64, INT64), rescale=rescale, dtype=INT8)
    x = builder.input((1, 8, 8, 64), INT8)
    folder = compiled(builder.graph(builder.add(conv, x)), [[np.ones(x.shape, INT8)]], tmp_path)
    # A plain 4 x 4 tile needs 2.5 for its loads, products and sums alone.
    assert profile(folder, layers=False).per_mac < 2.5


def test_layers_of_few_outputs_saturate_at_both_ends(tmp_path):
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input((1, 3, 5, 7), INT8)

    def layer(outputs, ratio):
        weights = random.integers(-127, 128, (outputs, 1, 1, 7), INT8)
        rescale = Rescale.by(np.full(outputs, ratio))
        conv = ops.Conv(weights, np.arange(outputs), rescale=rescale, dtype=INT8)
        return builder.add(conv, x)

    graph = builder.graph(*(layer(n, ratio) for n in (2, 3, 5, 6, 7) for ratio in (2**-6, 0.013)))
    samples = [[random.integers(-128, 128, x.shape, INT8)]]
    folder, wanted = compiled(graph, samples, tmp_path), reference(graph, samples)
    assert set(kernels(folder)) == {"riscv/conv"}
    assert all(y.min() == -128 and y.max() == 127 for y in wanted[0])
    assert_same(run_folder(folder, samples), wanted)
    assert_same_on_emulator(folder)
