"""--stream from an ONNX file to verified C, and the example that uses it."""

import re
import subprocess
import sys

import numpy as np
import pytest

import onnx2mcu
from onnx2mcu import InputError
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.ir.model import Model, Port, Stream
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT8, Quant
from onnx2mcu.passes import for_each_call
from quantize.quantizing import Net
from support.c import build_and_run
from support.models import ROOT, compiled
from support.onnx_graphs import OnnxGraph

WHISTLE = ROOT / "examples" / "whistle"


def gestures(folder, recurrent=False):
    """[1, 3, 22] through a padded Conv and a pool. It may end in a GRU whose state is a port."""
    g = OnnxGraph()
    x = g.Conv(g.input(1, 3, 22, name="ticks:0"), g.weights(6, 3, 3), g.weights(6), pads=[1, 1])
    x = g.MaxPool(g.Relu(x), kernel_shape=[2], strides=[2])
    if recurrent:
        weights = g.weights(1, 12, 6), g.weights(1, 12, 4)
        held = g.input(1, 1, 4, name="held")
        steps = g.Transpose(x, perm=[2, 0, 1])
        outputs = g.GRU(steps, *weights, None, None, held, hidden_size=4, outputs=2, name="gru")
    else:
        outputs = [g.Gemm(g.Flatten(x), g.weights(66, 4))]
    g.save_samples(folder / "samples.npz")
    return g.save(folder / "net.onnx", *outputs)


def test_a_quantized_stream_verifies_on_whole_windows_as_the_windowed_build_does(tmp_path):
    model, results = gestures(tmp_path), []
    for streams in (), ["ticks:0:-1:4"]:
        out = compiled(model, tmp_path / f"out{len(streams)}", "int8", streams=streams)
        results.append(onnx2mcu.verify(out, tmp_path / "samples.npz"))
    assert results[1].passed and results[1].bit_exact
    assert (results[1].samples, results[1].accuracy) == (results[0].samples, results[0].accuracy)
    manifest = open_folder(out).manifest
    assert manifest["inputs"][0]["shape"] == [1, 3, 4]
    assert manifest["inputs"][0]["stream"] == {"axis": 2, "step": 4, "window": 22}
    kinds = [layer["positions"] for layer in manifest["layers"] if layer["macs"]]
    assert kinds == ["edge", "new+edge", "whole"]


def test_a_stream_and_a_state_go_together(tmp_path):
    model = gestures(tmp_path, recurrent=True)
    out = compiled(model, streams=[("ticks:0", 2, 2)], states=["gru_1:held"])
    for data in None, tmp_path / "samples.npz":
        result = onnx2mcu.verify(out, data)
        assert result.passed and result.accuracy.sqnr > 80


FOR_LONG = """
#include <string.h>
#include "net.h"
static void feed(long first, long last, float *scores) {
    for (long call = first; call < last; call++) {
        float ticks[NET_INPUT_0_COUNT];
        for (int i = 0; i < NET_INPUT_0_COUNT; i++) ticks[i] = (float)((call * 7 + i) % 13) / 13;
        net_run(ticks, scores);
    }
}
int main(void) {
    enum { CALLS = 70001, WINDOW = NET_INPUT_0_WINDOW / NET_INPUT_0_STEP };
    float first[4], again[4], late[4], fresh[4];
    feed(0, 1, first);
    feed(1, CALLS, late);
    net_reset();
    feed(0, 1, again);
    feed(CALLS - WINDOW, CALLS, fresh);
    return memcmp(first, again, sizeof first) || memcmp(late, fresh, sizeof late);
}
"""


def test_only_the_latest_window_counts_and_a_reset_forgets_it(tmp_path):
    out = compiled(gestures(tmp_path), streams=["ticks:0:2:2"])
    assert build_and_run(out, FOR_LONG, flags=["-fno-sanitize=all"]).returncode == 0


def test_an_input_with_a_scale_for_each_position_keeps_its_bits():
    net, quant = Net(), Quant.of([0.01, 0.1, 1.0], 0, 1)
    x = net.input((1, 3), INT8, quant)
    ports = (Port("x", (1, 3), FLOAT, quant),), (Port("y", (1, 3), INT8),)
    model = for_each_call(Model(net.graph(x), *ports), [Stream(0, 1, 1, 3)])
    answers = list(run_model(model, [[np.ones((1, 1), FLOAT)]] * 3))
    assert [y.tolist() for (y,) in answers] == [[[0, 0, 1]], [[0, 10, 1]], [[100, 10, 1]]]


@pytest.mark.parametrize(
    ("streams", "words"),
    [
        (["ticks:2"], "must have the form INPUT:AXIS:STEP"),
        (["tick:2:2"], "no input 'tick'. The inputs are: ticks:0"),
        (["ticks:0:3:2"], r"shape \[1, 3, 22\], so no axis 3"),
        (["ticks:0:2:0"], "must be from 1 to 22"),
        (["ticks:0:2:24"], "must be from 1 to 22"),
        (["ticks:0:2:3"], "must be a multiple of 2: 2, 4, 6, 8, ... 22"),
        (["ticks:0:2:2", "ticks:0:1:1"], "names an input twice"),
    ],
)
def test_a_stream_that_cannot_be_is_refused(tmp_path, streams, words):
    with pytest.raises(InputError, match=words):
        compiled(gestures(tmp_path), streams=streams)


def test_the_example_hears_each_whistle_once(tmp_path):
    subprocess.run([sys.executable, WHISTLE / "make_sounds.py", tmp_path], check=True)
    options = onnx2mcu.Options(
        name="whistle", quantize="int8", calibration=tmp_path / "test", streams=["wave:1:160"]
    )
    onnx2mcu.compile(WHISTLE / "model.onnx", tmp_path / "out", options)
    main = f'#include "{WHISTLE}/main/detector.c"\n#include "{WHISTLE}/listen.c"\n'
    done = build_and_run(tmp_path / "out", main, (tmp_path / "scene.raw").read_bytes())
    heard = re.findall(r"(\d)\.\d+ s: (\w+)", done.stdout.decode())
    assert heard == [("1", "rising"), ("4", "falling")]
