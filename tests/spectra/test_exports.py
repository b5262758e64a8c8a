"""Front ends are recognized however they were exported, and keep their range in integers."""

import numpy as np
import pytest

from onnx2mcu import frontend, passes, quantize
from onnx2mcu.errors import InputError
from onnx2mcu.ir import ops
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT16
from onnx2mcu.passes.spectra.stored import stored_transform, weights_of
from spectra import front_ends
from spectra.front_ends import FRONT_ENDS, HANN, SAMPLES, bases, ints, sounds
from support.c import assert_c_matches, compile_graph
from support.onnx_graphs import OnnxGraph, run_onnx


def prepared(tmp_path, front_end, *shape):
    g = OnnxGraph()
    return saved(tmp_path, g, front_end(g, g.input(*shape or (1, SAMPLES))))


def saved(tmp_path, g, output):
    path = g.save(tmp_path / "model.onnx", output)
    model = frontend.load(path, {}, {}).model
    return Model(passes.prepare(model.graph), model.inputs, model.outputs), path


def decibels(model, path, waves):
    """Of the worst sample, about the mean of all."""
    samples = [[x] for x in waves]
    wanted, got = np.array(run_onnx(path, samples)), np.array(list(run_model(model, samples)))
    noise = np.square(got - wanted).reshape(len(waves), -1).mean(1).max()
    return 10 * np.log10(wanted.var() / noise)


def of_kind(model, kind):
    return [node for node in model.graph.nodes if isinstance(node.op, kind)]


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_front_end_is_one_spectrum(tmp_path, front_end):
    model, path = prepared(tmp_path, front_end)
    (spectrum,) = of_kind(model, ops.Spectrum)
    assert spectrum.op.log_lift is not None
    assert decibels(model, path, sounds(6, 0)) > 75


@pytest.mark.parametrize(("mode", "least"), [("int8", 25), ("int16", 45)])
@pytest.mark.parametrize("front_end", [*FRONT_ENDS, front_ends.filtered_and_transformed_back])
def test_integers_take_pcm_and_are_right_for_quiet_and_loud_sound(tmp_path, front_end, mode, least):
    model, path = prepared(tmp_path, front_end)
    model = quantize.quantize(model, [[x] for x in sounds(64, 1)], mode).model
    assert all(y.dtype != FLOAT for node in model.graph.nodes for y in node.outputs)
    quant = model.inputs[0].quant
    assert (model.graph.inputs[0].dtype, quant.exponent, quant.zero_point) == (INT16, -15, 0)
    if front_end is front_ends.after_pre_emphasis:  # Its result is rounded to 16 bits.
        least = min(least, 30)
    assert decibels(model, path, sounds(64, 1)[::4]) > least


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_padded_sound_runs_in_c_with_no_table_of_its_samples(tmp_path, optimize):
    model, _ = prepared(tmp_path, front_ends.torchaudio_mfcc)
    samples = [[x] for x in sounds(16, 1)]
    model = quantize.quantize(model, samples, "int8").model
    assert_c_matches(model, samples[:3], optimize=optimize)
    assert compile_graph(model, tmp_path / "out").manifest["weight_bytes"] < 2600


@pytest.mark.parametrize("dtype", [FLOAT, INT16])
def test_pcm_that_the_model_scales_loses_no_bit(tmp_path, dtype):
    g = OnnxGraph()
    x = g.Div(g.Cast(g.input(1, SAMPLES, dtype=dtype), to=1), 32767.0)
    model, path = saved(tmp_path, g, front_ends.torchaudio_mfcc(g, x))
    waves = (sounds(32, 1) * 32768).astype(dtype)
    model = quantize.quantize(model, [[x] for x in waves], "int16").model
    assert decibels(model, path, waves) > 60


@pytest.mark.parametrize("mode", [None, "int8", "int16"])
def test_a_mel_matrix_on_its_own_keeps_only_its_bands(tmp_path, mode):
    matrix = np.kron(np.eye(32), np.hanning(10)[1:-1, None])
    model, path = prepared(tmp_path, lambda g, x: g.MatMul(x, matrix), 1, 3, 256)
    samples = [[x] for x in np.random.default_rng(0).random((64, 1, 3, 256), FLOAT)]
    model = quantize.quantize(model, samples, mode).model if mode else model
    assert decibels(model, path, [x for (x,) in samples]) > 25
    assert_c_matches(model, samples[:2], target="esp32c3")
    folder = compile_graph(model, tmp_path / "out", target="esp32c3")
    assert folder.manifest["weight_bytes"] < matrix.size / 6


def conv_of_sound(g, x):
    return g.Conv(g.Unsqueeze(x, ints(1)), g.weights(4, 1, 9), strides=[4])


@pytest.mark.parametrize(
    ("front_end", "factor", "exponent"),
    [
        (conv_of_sound, 1, -15),
        (conv_of_sound, 0.9, None),
        (front_ends.whisper, 0.9, -15),
        (front_ends.whisper, 32768, 0),
        (front_ends.whisper, 1e-4, None),
        (front_ends.whisper, 9.81, None),
    ],
)
def test_only_sound_is_taken_for_pcm(tmp_path, front_end, factor, exponent):
    model, _ = prepared(tmp_path, front_end)
    model = quantize.quantize(
        model, [[x * np.float32(factor)] for x in sounds(32, 1)], "int8"
    ).model
    got = model.inputs[0].quant.exponent
    assert got not in (-15, 0) if exponent is None else got == exponent


@pytest.mark.parametrize("layout", ["halves", "in turn", "cosines", "sines", "few bins"])
@pytest.mark.parametrize(
    ("taper", "length", "start"),
    [(HANN, 80, 0), (np.ones(32), 32, 0), (np.hanning(400), 512, 56), (np.blackman(75), 75, 40)],
)
def test_stored_transforms_are_recognized(layout, taper, length, start):
    cosines, sines = bases(taper, length, start)
    weights = {
        "halves": np.concatenate([cosines, sines]),
        "in turn": np.stack([cosines, -sines], 1).reshape(-1, len(taper)),
        "cosines": cosines,
        "sines": sines,
        "few bins": np.concatenate([sines[2:12], cosines[2:12]]) / 7,
    }[layout]
    op = stored_transform(weights.astype(FLOAT), ops.Window())
    assert op.length == length
    np.testing.assert_allclose(weights_of(op), weights, atol=2e-4 * np.abs(weights).max())


def test_other_weights_are_left_alone():
    exact, rng = np.concatenate(bases()), np.random.default_rng(0)
    one_off = exact.copy()
    one_off[60, 33] += 0.01
    trained = exact + rng.normal(0, 1e-3, exact.shape)
    dct = np.cos(np.pi * np.outer(range(40), np.arange(40) + 0.5) / 40)
    others = one_off, trained, dct, np.ones((16, 16)), np.eye(16), np.zeros((16, 16))
    assert [stored_transform(x, ops.Window()) for x in others] == [None] * len(others)


@pytest.mark.parametrize(
    "after",
    [
        lambda g, y: g.ReduceSumSquare(y, axes=[1]),
        lambda g, y: g.ReduceSumSquare(g.Mul(y, np.array([1.0, 2.0])), axes=[3]),
        lambda g, y: g.ReduceSumSquare(g.Slice(y, ints(0), ints(2), ints(2)), axes=[2]),
        lambda g, y: g.Log(g.ReduceSumSquare(g.Add(y, 1.0), axes=[3])),
        lambda g, y: g.Log(g.Min(g.ReduceL2(y, axes=[3]), 0.5)),
        lambda g, y: g.Log(g.ReduceSum(g.ReduceL2(y, axes=[3]), ints(2))),
        lambda g, y: g.Log(g.ReduceSum(g.ReduceL2(y, axes=[3]), ints(1))),
        lambda g, y: g.Pow(g.Add(g.ReduceL2(y, axes=[3]), 0.1), 2.0),
        lambda g, y: g.Log(g.Add(g.Mul(g.Max(g.ReduceL2(y, axes=[3]), 0.3), 2.0), 0.1)),
        lambda g, y: g.Div(y, g.Add(g.ReduceL2(y, axes=[3]), 0.1)),
        lambda g, y: g.ReduceL2(g.Slice(y, ints(-1), ints(-99), ints(2), ints(-1)), axes=[3]),
    ],
)
def test_what_only_resembles_a_front_end_keeps_its_result(tmp_path, after):
    model, path = prepared(tmp_path, lambda g, x: after(g, front_ends.stft(g, x)))
    assert decibels(model, path, sounds(4, 0)) > 75


@pytest.mark.parametrize("length", [6, 7, 10, 15])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"),
    [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 0), (2, 1, 1)],
)
def test_dft_agrees_with_numpy(tmp_path, length, parts, inverse, onesided):
    def transform(g, x):
        return g.DFT(x, np.int64(length), axis=1, inverse=inverse, onesided=onesided)

    model, _ = prepared(tmp_path, transform, 2, 7, 3, parts)
    x = np.random.default_rng(0).normal(size=(2, 7, 3, parts)).astype(FLOAT)
    function = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")
    wanted = function(x @ [1, 1j] if parts == 2 else x[..., 0], length, 1)
    ((got,),) = run_model(model, [[x]])
    np.testing.assert_allclose(got @ [1, 1j][: got.shape[-1]], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("node", "parts", "words"),
    [
        (lambda g, x: g.STFT(x, np.int64(0), HANN), 1, "frame_step is 0"),
        (lambda g, x: g.STFT(x, np.int64(4), HANN, np.int64(64)), 1, "frame_length is 64"),
        (lambda g, x: g.STFT(x, np.int64(4), None, np.int64(500)), 1, "signal only 400"),
        (lambda g, x: g.STFT(x, np.int64(4), HANN), 2, "onesided needs a real signal"),
        (lambda g, x: g.STFT(x, np.int64(4), g.input(80)), 1, "window .* must be a constant"),
        (lambda g, x: g.DFT(x, np.int64(1 << 40)), 1, "dft_length is 1,099"),
        (lambda g, x: g.DFT(x, axis=2), 1, "cannot be the axis"),
        (lambda g, x: g.DFT(x), 3, "1 for real values or 2"),
    ],
)
def test_bad_transforms_are_refused_by_their_cause(tmp_path, node, parts, words):
    with pytest.raises(InputError, match=words):
        prepared(tmp_path, node, 1, SAMPLES, parts)
