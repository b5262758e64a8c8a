"""Class names, --keep-output, and the example of docs/scikit-learn.md."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import onnx2mcu
from onnx2mcu import InputError, Options
from support.c import build_and_run
from support.estimators import activities
from support.models import command
from support.onnx_graphs import OnnxGraph, run_onnx

PAGE = Path(__file__).parents[2] / "docs" / "scikit-learn.md"
PRINT_NAMES = """
#include <stdio.h>
#include "net.h"
int main(void) {
    for (int i = 0; i < NET_CLASS_COUNT; i++) printf("%s|", net_class_name(i));
    return net_class_name(-1) || net_class_name(NET_CLASS_COUNT);
}
"""


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    g, *outputs = activities()
    model = g.save(tmp_path / "activity.onnx", *outputs)
    samples = [*g.samples(20), [np.float32([[0.4, -0.1, np.nan, 0.9, 0.2]])]]
    answers = run_onnx(model, samples)
    rows = [
        ",".join([*map(str, x[0]), label[0]]).replace("nan", "")
        for (x,), (label, _) in zip(samples, answers, strict=True)
    ]
    Path("test.csv").write_text("\n".join(["a,b,c,d,e,label", *rows]))
    for line in blocks["sh"].splitlines():
        done = command(*line.split()[1:], "--json")
        assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["accuracy"]["top1"] == 1
    label, scores = answers[-1]
    printed = build_and_run(tmp_path / "activity", blocks["c"]).stdout.decode()
    assert printed == f"{label[0]} {scores.max():.3f}\n"


def test_names_stay_text_in_c(tmp_path):
    names = ['"); exit(1); //', "a\\\n??/ */ %s", "wälk" * 80]
    g, *outputs = activities(names)
    model = g.save(tmp_path / "net.onnx", *outputs)
    manifest = onnx2mcu.compile(model, tmp_path / "out", Options(target="esp32c3"))
    assert (manifest["classes"], manifest["notices"]) == (names, [])
    done = build_and_run(tmp_path / "out", PRINT_NAMES)
    assert (done.returncode, done.stdout.decode()) == (0, "|".join(names) + "|")


def test_a_float_build_takes_names_for_all_its_classes(tmp_path):
    g = OnnxGraph()
    model, out = g.save(tmp_path / "net.onnx", g.Softmax(g.input(1, 2))), tmp_path / "out"
    assert onnx2mcu.compile(model, out, Options(classes=["no", "yes"]))["classes"] == ["no", "yes"]
    with pytest.raises(InputError, match="each of the model's 2 classes once"):
        onnx2mcu.compile(model, out, Options(classes=["a", "b", "c"]))


def test_a_refusal_suggests_the_outputs_that_compile(tmp_path):
    g = OnnxGraph()
    mean = g.Sin(g.input(1, 4), name="mean")
    noise = g.Mul(g.RandomNormalLike(mean), g.input(1, 4))
    model = g.save(tmp_path / "net.onnx", g.Add(mean, noise), g.Tanh(mean, name="best"))
    with pytest.raises(InputError, match=r"give --keep-output best$"):
        onnx2mcu.compile(model, tmp_path / "out")
    with pytest.raises(InputError, match="Did you mean 'mean'"):
        onnx2mcu.compile(model, tmp_path / "out", Options(keep_outputs=["maen"]))
    manifest = onnx2mcu.compile(model, tmp_path / "out", Options(keep_outputs=["best", "mean"]))
    assert [port["name"] for port in manifest["inputs"] + manifest["outputs"]] == [
        "input0",
        "best",
        "mean",
    ]
    assert onnx2mcu.verify(tmp_path / "out", model=model).passed
