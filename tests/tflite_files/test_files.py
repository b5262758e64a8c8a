import tracemalloc

import numpy as np
import pytest

import onnx2mcu
from onnx2mcu import InputError, Options
from onnx2mcu.frontend.tflite import step
from onnx2mcu.ir.reference import run_model
from tflite_files import test_operators as cases
from tflite_files.files import RELU, SAME, File, compiled, litert, random_samples


def listener(folder, numbers):
    """A streaming model, as microWakeWord builds them."""
    file = File(numbers)
    window = cases.history(file, None)
    file.graph = file.model.subgraphs[0]
    weights = file.weights(4, 9, axis=0)
    inputs = [window, weights, file.bias(4, window, weights)]
    scores = file.tensor(1, 4, low=-12.0, high=12.0)
    return file.save(folder, file.op("FULLY_CONNECTED", inputs, scores, "FullyConnected"))


def frames(folder, path, count=40):
    samples = random_samples(compiled(path), count)
    np.save(folder / "frames.npy", np.stack([sample[0] for sample in samples]))
    return folder / "frames.npy"


@pytest.mark.parametrize("numbers", ["float32", "int8"])
def test_variables_are_state_that_starts_as_the_file_says(numbers, tmp_path):
    path = listener(tmp_path, numbers)
    manifest = onnx2mcu.compile(path, tmp_path / "out")
    assert [(x["dtype"], x["shape"]) for x in manifest["inputs"]] == [(numbers, [1, 3])]
    assert [x["name"] for x in manifest["states"]] == ["past"]
    result = onnx2mcu.verify(tmp_path / "out", frames(tmp_path, path), model=path)
    assert result.passed and min(part.sqnr for part in result.litert) > 30


def test_a_float_file_with_variables_can_be_quantized(tmp_path):
    path = listener(tmp_path, "float32")
    samples = frames(tmp_path, path)
    manifest = onnx2mcu.compile(
        path, tmp_path / "out", Options(quantize="int8", calibration=samples)
    )
    assert manifest["states"][0]["dtype"] == "int16"
    result = onnx2mcu.verify(tmp_path / "out", samples)
    assert result.passed and min(part.sqnr for part in result.litert) > 25


def test_verify_catches_a_wrong_translation(tmp_path, monkeypatch):
    file = File()
    path = file.save(tmp_path, cases.unary(file, "SIN"))
    monkeypatch.setitem(step.TRANSLATORS, "SIN", lambda x: x.writer.node("Cos", x.real()))
    onnx2mcu.compile(path, tmp_path / "out")
    assert "LiteRT" in onnx2mcu.verify(tmp_path / "out").difference.message


def test_inspect_shows_the_files_own_inputs_and_outputs(tmp_path):
    found = onnx2mcu.inspect(listener(tmp_path, "int8"))
    assert [(x.shape, x.dtype) for x in found.inputs + found.outputs] == [
        ([1, 3], "int8"),
        ([1, 4], "int8"),
    ]
    assert (found.macs, found.unsupported) == (36, [])


def test_weights_of_four_bits_and_hybrid_weights_are_taken(tmp_path):
    file, values = File(), np.arange(-8, 8).reshape(2, 8)
    packed = (values.ravel()[::2] & 15) | (values.ravel()[1::2] & 15) << 4
    weights = file.raw([2, 8], "uint8", 0.5, data=packed)
    file.graph.tensors[weights].type = 17
    y = file.op(
        "FULLY_CONNECTED", [file.input(1, 8), weights, -1], file.tensor(1, 2), "FullyConnected"
    )
    x = np.linspace(-1, 2, 8, dtype=np.float32)[None]
    ((got,),) = run_model(compiled(file.save(tmp_path, y)), [[x]])
    np.testing.assert_allclose(got, x @ values.T / 2, atol=1e-5)


def test_a_bias_with_the_axis_of_its_weights_is_taken(tmp_path):
    """TFLite Micro's own person detector has these, and LiteRT refuses it."""
    file = File("int8")
    y = cases.convolution(file, "DEPTHWISE_CONV_2D", SAME, 1, 1, RELU, 1)
    samples = random_samples(compiled(path := file.save(tmp_path, y)), 1)
    ((want,),) = litert(path, samples)
    file.graph.tensors[file.graph.operators[0].inputs[2]].quantization.quantizedDimension = 3
    ((got,),) = run_model(compiled(file.save(tmp_path, y)), samples)
    assert np.abs(got.astype(int) - want).max() <= 1


def test_all_that_is_unsupported_is_named_at_once(tmp_path):
    file = File()
    x = file.input(1, 4)
    for name in ("SignalRfft", "WHILE", "SignalRfft", "TOPK_V2"):
        x = file.op(name, [x], file.tensor(1, 4))
    x = file.op("PAD", [x, file.input(2, 2, dtype="int32")], file.tensor(1, 4))
    path = file.save(tmp_path, x)
    with pytest.raises(InputError) as refusal:
        onnx2mcu.compile(path, tmp_path / "out")
    named = ["custom operator 'SignalRfft' (2 times)", "WHILE", "TOPK_V2", "must be a constant"]
    assert all(words in str(refusal.value) for words in named)
    assert len(onnx2mcu.inspect(path).unsupported) == 4


def test_an_open_dimension_other_than_the_batch_is_refused(tmp_path):
    file = File()
    y = cases.unary(file, "ABS")
    file.graph.tensors[0].shapeSignature = [-1, 7]
    compiled(file.save(tmp_path, y))
    file.graph.tensors[0].shapeSignature = [2, -1]
    with pytest.raises(InputError, match="open dimension"):
        compiled(file.save(tmp_path, y))


def damaged(data, rng):
    data = bytearray(data)
    if rng.random() < 0.2:
        return data[: rng.integers(8, len(data))]
    for place in rng.integers(8, len(data) - 4, rng.integers(1, 4)):
        words = [rng.bytes(1), b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4), bytes([data[place] ^ 1])]
        word = words[rng.integers(len(words))]
        place -= place % len(word)
        data[place : place + len(word)] = word
    return data


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_is_refused_or_read_in_bounded_memory(seed, tmp_path):
    file, rng = File("int8"), np.random.default_rng(seed)
    outputs = [
        lambda: cases.convolution(file, "CONV_2D", SAME, 2, 1, RELU, 4),
        lambda: cases.history(file, None),
        lambda: [cases.svdf(file, "SVDF", 2), cases.resize(file, "RESIZE_NEAREST_NEIGHBOR", 0, 0)],
    ][seed]()
    path = file.save(tmp_path, outputs)
    whole, refused = path.read_bytes(), 0
    tracemalloc.start()
    for _ in range(60):
        path.write_bytes(damaged(whole, rng))
        try:
            compiled(path)
        except InputError:
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 20 and peak < 100e6


@pytest.mark.parametrize("numbers", ["int8", "int16"])
@pytest.mark.parametrize("scale", [3e-5, 0.05])
def test_an_int32_output_is_the_nearest_step_and_keeps_its_scale(numbers, scale, tmp_path):
    """LiteRT lacks it for int8, where TFLite Micro has it."""
    file = File(numbers)
    y = file.op("QUANTIZE", [file.input(500)], file.raw([500], "int32", scale, -7))
    model = compiled(file.save(tmp_path, y))
    (source,), (target,), samples = model.inputs, model.outputs, random_samples(model, 1)
    steps = source.quant.dequantize(samples[0][0]).astype(float) / scale - 7
    assert np.abs(next(run_model(model, samples))[0] - steps).max() < 0.52
    assert (target.quant.scale, target.quant.zero_point) == (np.float32(scale), -7)


def test_litert_is_asked_about_tensors_with_no_names(tmp_path):
    file = File("int8")
    y = file.op("RELU", [file.input(2, 7)], file.tensor(2, 7))
    for tensor in file.graph.tensors:
        tensor.name = ""
    onnx2mcu.compile(file.save(tmp_path, y), tmp_path / "out")
    result = onnx2mcu.verify(tmp_path / "out")
    assert result.passed and result.litert
