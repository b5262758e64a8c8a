import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import onnx2mcu
from onnx2mcu import InputError, Options
from onnx2mcu.cli import arguments
from onnx2mcu.options import parse_size
from support.models import EXAMPLE, command, compiled, small_cnn, small_recurrence
from support.onnx_graphs import OnnxGraph


def test_the_example_keeps_its_accuracy_in_int8(tmp_path):
    done = command(
        *("compile", EXAMPLE / "model.onnx", "-o", tmp_path, "--target", "esp32c3"),
        *("--quantize", "int8", "--calibration", EXAMPLE / "calib.npz"),
    )
    assert done.returncode == 0, done.stderr
    assert all(word in done.stdout for word in ("Exponent", "MACs", "SQNR", "RAM", "Flash"))
    done = command("verify", tmp_path, "--data", EXAMPLE / "test.npz", "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["bit_exact"]
    assert result["accuracy"]["top1"] >= result["accuracy"]["onnxruntime_top1"] - 0.01


def test_a_difference_is_exit_status_1_and_a_missing_tool_3(tmp_path):
    good, other = (compiled(small_cnn(tmp_path / str(seed), seed)) for seed in (0, 1))
    assert command("verify", good, "--compiler", "no-such-compiler").returncode == 3
    # With the right fingerprint on them, so that the wrong weights build.
    stamps = (json.loads((out / "net.json").read_text())["fingerprint"] for out in (other, good))
    (good / "net_weights.c").write_text((other / "net_weights.c").read_text().replace(*stamps))
    done = command("verify", good)
    assert done.returncode == 1 and "FAIL" in done.stdout and "'stem'" in done.stdout


def test_bad_input_is_exit_status_2_without_a_traceback(tmp_path):
    done = command("compile", tmp_path / "absent.onnx", "-o", tmp_path / "out")
    assert done.returncode == 2 and "absent.onnx" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


def test_inspect_lists_all_that_is_unsupported_and_prints_names_as_text(tmp_path):
    g = OnnxGraph()
    x = g.Relu(g.input(1, 4), name="[red]\x1b[2J")
    model = g.save(tmp_path / "net.onnx", g.Twiddle(x), g.Frobnicate(x))
    said = command("inspect", model).stdout
    assert "Twiddle" in said and "Frobnicate" in said
    assert "[red]\\x1b[2J" in said and "\x1b" not in said


@pytest.mark.parametrize("quantize", [None, "int8", "int16"])
def test_state_is_kept_between_calls_and_calibrated_from_the_sequence(tmp_path, quantize):
    model = small_recurrence(tmp_path)
    np.savez(tmp_path / "samples.npz", frame=np.load(tmp_path / "samples.npz")["frame"])
    out = compiled(model, quantize=quantize, states=["next:0:held:0"])
    manifest = json.loads((out / "net.json").read_text())
    names = [
        [entry["name"] for entry in manifest[side]] for side in ("inputs", "outputs", "states")
    ]
    assert names == [["frame"], ["level"], ["held:0"]]
    result = onnx2mcu.verify(out, tmp_path / "samples.npz")
    assert result.passed and result.accuracy.sqnr > {None: 100, "int8": 25, "int16": 55}[quantize]


def test_a_camera_frame_goes_in_without_a_transposed_copy(tmp_path):
    out = compiled(small_cnn(tmp_path), quantize="int8", channels_last=True)
    manifest = json.loads((out / "net.json").read_text())
    assert manifest["inputs"][0]["shape"] == [1, 12, 12, 3]
    assert "Transpose" not in [layer["op"] for layer in manifest["layers"]]
    assert onnx2mcu.verify(out, tmp_path / "samples.npz", min_sqnr=25).passed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quantize": "int8"}, "--calibration"),
        ({"quantize": "int4"}, "weights-int8"),
        ({"calibration": "a.npz"}, "--quantize"),
        ({"quantize": "auto", "calibration": "a.npz"}, "--min-sqnr"),
        ({"quantize": "auto", "calibration": "a.npz", "min_sqnr": float("nan")}, "finite"),
        ({"pins": {"a": "int16"}}, "--pin"),
        ({"target": "avr"}, "esp32c3"),
        ({"target": "esp32c3", "arena": "psram"}, "esp32s3"),
        ({"weights": "internal"}, "--target"),
        ({"ram_limit": 0}, "--ram-limit"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        Options(**options)


def test_option_values_are_parsed():
    assert [parse_size(text) for text in ("16", "64K", "1.5M", "2kb")] == [16, 65536, 1572864, 2048]
    assert arguments.input_shapes(["a=b=1,3", "x:0=2x4"]) == {"a=b": (1, 3), "x:0": (2, 4)}
    with pytest.raises(InputError, match="--ram-limit"):
        parse_size("lots")
    for bad in ("x", "x=1,0", "x=1,,2", "x=-1"):
        with pytest.raises(InputError, match="--input-shape"):
            arguments.input_shapes([bad])


@pytest.mark.parametrize(("mode", "floor"), [("int8", 30), ("int16", 50)])
def test_features_that_vary_little_around_large_values(tmp_path, mode, floor):
    means, spreads = np.array([0, 91, -1013, 1e5, 3e9, 5]), np.array([1, 0.03, 1, 300, 0, 1e-2])
    g = OnnxGraph()
    x = g.input(1, 6, low=means - spreads, high=means + spreads)
    scaled = g.Div(g.Sub(x, means), np.where(spreads > 0, spreads, 1e9))
    model = g.save(tmp_path / "net.onnx", g.MatMul(scaled, g.weights(6, 4)))
    g.save_samples(tmp_path / "samples.npz", 64)
    data = g.save_samples(tmp_path / "test.npz", seed=2)
    result = onnx2mcu.verify(compiled(model, quantize=mode), data, min_sqnr=floor)
    assert result.passed and result.bit_exact, result.difference


def branching_on_a_rate(folder):
    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, [1, 4])
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [result])

    g = OnnxGraph()
    g.input(1, 4, name="x")
    is_wide = g.Equal(g.input(dtype=np.int64, name="rate"), 16000)
    y = g.If(is_wide, then_branch=branch("Exp"), else_branch=branch("Neg"))
    return g.save(folder / "net.onnx", y)


@pytest.mark.parametrize(("rate", "function"), [(16000, "expf"), (8000, "o2m_neg_f32")])
def test_a_fixed_input_decides_a_branch_and_leaves_the_arguments(tmp_path, rate, function):
    model = branching_on_a_rate(tmp_path)
    assert "--input-value" in onnx2mcu.inspect(model).unsupported[0]
    values = arguments.input_values([f"rate={rate}"])
    assert [port.name for port in onnx2mcu.inspect(model, None, values).inputs] == ["x"]
    out = compiled(model, input_values=values)
    assert function in (out / "net.c").read_text()
    result = onnx2mcu.verify(out, min_sqnr=100)
    assert result.passed, result.difference


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rat=1", "the inputs are x, rate"),
        ("rate=0.5", "int64, cannot hold 0.5"),
        ("rate=nan", "cannot hold nan"),
        ("x=1e39", "float32, cannot hold"),
        ("rate=fast", "must be a number"),
    ],
)
def test_a_bad_input_value_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        compiled(branching_on_a_rate(tmp_path), input_values=arguments.input_values([text]))


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_quantizing_the_rest_of_a_partly_quantized_model_leaves_no_float(tmp_path, mode):
    g, terms = OnnxGraph(), (np.float32(0.01), np.uint8(120))

    def rounded(x):
        return g.DequantizeLinear(g.QuantizeLinear(x, *terms), *terms)

    hidden = rounded(g.Tanh(g.MatMul(rounded(g.input(1, 16)), g.weights(16, 16))))
    weights = g.DequantizeLinear(g.rng.integers(-99, 99, (16, 4), np.int8), np.float32(0.003))
    model = g.save(tmp_path / "net.onnx", rounded(g.MatMul(hidden, weights)))
    g.save_samples(tmp_path / "samples.npz", 64)
    out = compiled(model, quantize=mode)
    assert "in float" not in str(json.loads((out / "net.json").read_text())["notices"])
    result = onnx2mcu.verify(out, g.save_samples(tmp_path / "test.npz", seed=2), min_sqnr=28)
    assert result.passed and result.bit_exact, result.difference
