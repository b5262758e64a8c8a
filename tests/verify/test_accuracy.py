from dataclasses import replace

import numpy as np
import onnx
import pytest

from onnx2mcu.data import Dataset, noise_samples
from onnx2mcu.ir.reference import run_model
from onnx2mcu.verify import Expected, verify
from support.onnx_graphs import OnnxGraph, run_onnx


def test_the_figures_are_those_against_onnx_runtime(chain):
    folder = chain(quantize="int8")
    samples = noise_samples(folder.model.inputs, 40)
    want = np.array(run_onnx(folder.onnx, samples), np.float64).reshape(40, 8)
    have = np.array(list(run_model(folder.model, samples))).reshape(40, 8)
    labels = np.where(np.arange(40) < 30, want.argmax(1), want.argmin(1))
    accuracy = verify(folder, Dataset(folder.model.inputs, samples, labels)).accuracy
    (output,) = accuracy.outputs
    assert output.max_error == pytest.approx(np.abs(want - have).max())
    assert output.mean_error == pytest.approx(np.abs(want - have).mean())
    assert accuracy.sqnr == pytest.approx(
        10 * np.log10((want**2).sum() / ((want - have) ** 2).sum())
    )
    assert output.top1_agreement == np.mean(want.argmax(1) == have.argmax(1))
    assert (accuracy.onnxruntime_top1, accuracy.top1) == (0.75, np.mean(have.argmax(1) == labels))


def test_min_sqnr_is_a_gate(chain):
    folder = chain(quantize="int8")
    assert verify(folder, expected=Expected(20)).passed
    assert "--min-sqnr asks for 90" in verify(folder, expected=Expected(90)).difference.message


def test_a_float_model_must_agree_with_onnx_runtime(chain):
    result = verify(replace(chain(), onnx=chain(0.5).onnx))
    assert not result.passed and "differs from ONNX Runtime" in result.difference.message


def test_byte_inputs_do_not_make_a_model_count_as_quantized(compiled):
    def build(offset):
        g = OnnxGraph()
        pixels = g.MaxPool(g.input(1, 1, 4, 4, dtype=np.uint8), kernel_shape=[2, 2])
        return compiled(g, g.Add(g.Cast(pixels, to=onnx.TensorProto.FLOAT), offset))

    assert not verify(replace(build(1.0), onnx=build(9.0).onnx)).passed


def test_a_model_that_onnx_runtime_cannot_load_draws_a_notice(chain):
    folder = replace(chain(), onnx=b"no model")
    result = verify(folder)
    assert result.passed and result.accuracy.outputs == []
    assert any("ONNX Runtime cannot load" in notice for notice in result.notices)
    assert "cannot be measured" in verify(folder, expected=Expected(1)).difference.message


@pytest.mark.parametrize("quantize", [None, "int16"])
def test_states_are_fed_back(quantize, compiled):
    g = OnnxGraph()
    state = g.input(1, 6, name="state")
    mixed = g.Tanh(g.Add(g.MatMul(state, g.weights(6, 6)), g.input(1, 6)), name="next")
    folder = compiled(g, mixed, g.Mul(mixed, state), states=[("next", "state")], quantize=quantize)
    ports = folder.model.inputs[1:]
    samples = [[x / 4] for (x,) in noise_samples(ports, 10)]
    result = verify(folder, Dataset(ports, samples))
    assert result.passed and result.samples == 10 and result.accuracy.sqnr > 40


def test_channels_last_ports(compiled):
    g = OnnxGraph()
    result = verify(
        compiled(g, g.Conv(g.input(1, 3, 5, 6), g.weights(4, 3, 2, 2)), channels_last=True)
    )
    assert result.passed and result.accuracy.sqnr > 100


def test_a_zipmap_classifier(compiled):
    g = OnnxGraph()
    scores = g.Softmax(g.MatMul(g.input(1, 5), g.weights(5, 3)))
    table = g.ZipMap(scores, domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2])
    result = verify(compiled(g, g.ArgMax(scores, axis=1, keepdims=0), table))
    assert result.passed and [output.top1_agreement for output in result.accuracy.outputs] == [1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types(dtype, compiled):
    g = OnnxGraph()
    weights = g.constant(g.rng.normal(size=(16, 4)), dtype)
    result = verify(compiled(g, g.Tanh(g.MatMul(g.input(1, 16, dtype=dtype), weights))))
    assert result.passed and result.accuracy.sqnr > 40


def test_nans_and_several_types_of_output(compiled):
    g = OnnxGraph()
    x = g.input(2, 9)
    outputs = g.Log(x), g.Less(x, 0.0), g.Cast(g.Mul(x, 9.0), to=onnx.TensorProto.INT32)
    result = verify(compiled(g, *outputs))
    assert result.passed and all(output.sqnr > 100 for output in result.accuracy.outputs)


def test_onnx_runtime_does_not_saturate_on_large_products(compiled):
    g = OnnxGraph()
    x = g.input(1, 64, dtype=np.uint8, low=200, high=255)
    folder = compiled(g, g.MatMulInteger(x, g.rng.integers(100, 128, (64, 16), np.int8)))
    result = verify(folder, Dataset(folder.model.inputs, g.samples()))
    assert result.passed and result.accuracy.outputs[0].max_error == 0


def given(folder, rows, labels=None):
    samples = [[np.float32(row)[np.newaxis]] for row in rows]
    return Dataset(folder.model.inputs, samples, labels)


def test_a_ruined_part_fails_by_name_unless_the_user_accepted_less(compiled):
    g = OnnxGraph()
    gains = np.diag([1000.0, 1000.0, 2.0])
    folder = compiled(g, g.MatMul(g.input(1, 3), gains, name="y"), quantize="int8")
    rows = g.rng.uniform(-0.9, 0.9, (60, 3))
    sound = verify(folder, given(folder, rows))
    assert sound.passed and not sound.notices
    ruinous = given(folder, rows * [1, 1, 20])
    result = verify(folder, ruinous)
    assert result.bit_exact and result.accuracy.sqnr > 25 and result.inputs[0].outside > 50
    assert "ruined on these samples" in result.difference.message
    assert "output 'y'[:, 2] has" in result.difference.message
    assert verify(folder, ruinous, expected=Expected(-5)).passed
    folder.manifest["record"]["options"]["min_sqnr"] = -5
    assert verify(folder, ruinous).passed
    folder.manifest["record"]["options"]["min_sqnr"] = 90
    assert verify(folder, given(folder, rows)).passed


def test_rounded_weights_are_judged_on_data_and_not_on_made_up_inputs(chain):
    folder = replace(chain(quantize="weights-int8"), onnx=chain(3.0).onnx)
    assert verify(folder).passed
    assert not verify(folder, given(folder, np.random.default_rng(0).normal(size=(30, 8)))).passed


@pytest.mark.parametrize(("close_calls", "passes"), [(3, True), (30, False)])
def test_a_clear_drop_in_accuracy_fails_although_the_scores_are_near(close_calls, passes, compiled):
    g = OnnxGraph()
    folder = compiled(g, g.Relu(g.input(1, 2)), quantize="int8")
    rows = g.rng.uniform(0.1, 0.8, (80, 1)) * [0.5, 1]
    rows[:close_calls] = [0.5, 0.500001]
    result = verify(folder, given(folder, rows, np.ones(80, np.int64)))
    assert min(part.sqnr for part in result.accuracy.parts) > 20
    assert result.accuracy.confusion.cells == [(1, 0, close_calls), (1, 1, 80 - close_calls)]
    assert result.passed == passes
    assert passes or "falls to 62.5% from ONNX Runtime's 100.0%" in result.difference.message
