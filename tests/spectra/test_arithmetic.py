"""A Spectrum in floats and in integers, in numpy and in C."""

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fft import MOST_TOTAL, Fft
from onnx2mcu.ir.ops import Spectrum, Window
from onnx2mcu.ir.ops.spectrum import MAGNITUDE, POWER, Lift
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Quant, limits
from onnx2mcu.lowering import Format, lower
from support.c import assert_c_matches, assert_same, compile_graph, reference, run_folder
from support.random_graphs import random_inputs
from support.random_spectra import random_spectrum

PCM = Format(INT16, Quant.of(2.0**-15))


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 97, 154, 400, 512, 2048])
def test_the_integer_fft_is_within_130_db_of_the_largest_bin(length, is_complex):
    values = np.random.default_rng(length).normal(size=(3, length * (1 + is_complex)))
    values[0] = 1
    values = (values * MOST_TOTAL / np.abs(values).sum(1, keepdims=True)).astype(np.int64)
    fft = Fft(length, is_complex)
    signal = values[:, ::2] + 1j * values[:, 1::2] if is_complex else values
    got = fft.in_integers(values, 0) @ [1, 1j]
    error = np.abs(got - np.fft.fft(signal)[:, : fft.bins])
    assert np.sqrt(np.mean(error**2)) < MOST_TOTAL * 10 ** (-130 / 20)


def lowered(builder, op, shape, source, output):
    floats = Builder()
    node = floats.add(op, floats.input(shape, FLOAT)).producer
    return lower(builder, node, [builder.input(shape, source.dtype, source.quant)], output)


def formats(seed, op, shape):
    source = [PCM, PCM, PCM, Format(INT8, Quant.of(2.0**-7, -20))][seed % 4]
    x = np.random.default_rng(seed).uniform(-1, 1, shape).astype(FLOAT)
    output = Format.covering(np.abs(op.run(x)[0]).max())
    return source, output if seed % 5 else Format(INT8, Quant.of(output.quant.scale * 256, 3))


@pytest.mark.parametrize("seed", range(60))
def test_integers_are_within_a_step_of_floats_at_any_loudness(seed):
    (op, shape), builder, rng = random_spectrum(seed), Builder(), np.random.default_rng(seed)
    source, output = formats(seed, op, shape)
    graph = builder.graph(lowered(builder, op, shape, source, output))
    for loudness in (1, 0.03, 0.001, 0):
        x = source.quant.quantize(rng.uniform(-1, 1, shape) * loudness, source.dtype)
        wanted = output.quant.quantize(op.run(source.quant.dequantize(x))[0], output.dtype)
        np.testing.assert_allclose(run_graph(graph, [x])[0], wanted, rtol=0, atol=1)


@pytest.mark.parametrize("measure", [MAGNITUDE, POWER])
def test_a_bin_100_db_under_a_loud_tone_keeps_its_level(measure):
    time, bins = np.arange(512), np.arange(257)
    taper, ones = np.hanning(513)[:-1], np.ones(257)
    op = Spectrum(
        Window(), taper, 512, bins, ones, measure=measure, log_lift=Lift(0, 1e-10), bias=0 * ones
    )
    builder, output, shape = Builder(), Format.covering(30), (1, 1, 1, 512)
    graph = builder.graph(lowered(builder, op, shape, PCM, output))
    tones = 0.99 * np.sin(0.3 * time) + 1e-5 * np.sin(2 * np.pi * 200 * time / 512)
    x = PCM.quant.quantize(tones.reshape(shape), INT16)
    wanted = op.run(PCM.quant.dequantize(x))[0]
    error = output.quant.dequantize(run_graph(graph, [x])[0]) - wanted
    assert abs(error[..., 200].item()) < 0.005 * measure


def test_the_c_equals_the_reference_in_floats():
    builder = Builder()
    cases = map(random_spectrum, range(14))
    graph = builder.graph(*[builder.add(op, builder.input(shape, FLOAT)) for op, shape in cases])
    assert_c_matches(graph, random_inputs(graph, 0, 2))


def test_the_c_gives_the_references_bits_and_overflows_nowhere():
    builder, outputs = Builder(), []
    for seed in range(14, 34):
        op, shape = random_spectrum(seed)
        outputs.append(lowered(builder, op, shape, *formats(seed, op, shape)))
    graph = builder.graph(*outputs)
    (loud,) = random_inputs(graph, 0, 1)
    ends = [[np.full_like(x, limits(x.dtype)[side]) for x in loud] for side in (0, 1)]
    square = [np.where(x < 0, *limits(x.dtype)).astype(x.dtype) for x in loud]
    quiet = [[x >> bits for x in loud] for bits in (4, 7, 13)]
    assert_c_matches(graph, [loud, square, *ends, *quiet, [0 * x for x in loud]])


@pytest.mark.parametrize("before", [0, 24])
def test_frames_are_read_from_a_ring(tmp_path, before):
    window, bins = Window((48, 1), (20, 1), before=(before, 0), after=(before, 0)), np.arange(3)
    op = Spectrum(window, np.hanning(48), 64, bins, np.ones(3), measure=POWER)
    builder = Builder()
    x = builder.map(lambda v: ex.cast(v, FLOAT), builder.input((1, 2000, 1, 1), INT8))
    graph = builder.graph(builder.add(op, x))
    folder, samples = compile_graph(graph, tmp_path, optimize="ram"), random_inputs(graph, 0, 1)
    assert "in = ring" in (tmp_path / "net.c").read_text()
    assert_same(run_folder(folder, samples), reference(graph, samples))
