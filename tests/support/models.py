"""Small ONNX files, and the command line as users call it."""

import subprocess
import sys
from pathlib import Path

import onnx2mcu
from support.onnx_graphs import OnnxGraph

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "fashion_mnist"


def command(*words, cwd=None):
    line = [sys.executable, "-m", "onnx2mcu", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, cwd=cwd)


def _saved(g, folder, *outputs):
    folder.mkdir(parents=True, exist_ok=True)
    g.save_samples(folder / "samples.npz")
    return g.save(folder / "net.onnx", *outputs)


def small_cnn(folder, seed=0, side=12, name="stem"):
    """Writes net.onnx, whose path it returns, and samples.npz."""
    g, same = OnnxGraph(seed=seed), {"pads": [1, 1, 1, 1]}
    image = g.input(1, 3, side, side, name="image")
    x = g.Relu(g.Conv(image, g.weights(8, 3, 3, 3), name=name, **same))
    x = g.Relu(g.Conv(x, g.weights(8, 1, 3, 3), group=8, name="depthwise", **same))
    x = g.Flatten(g.GlobalAveragePool(g.Relu(g.Conv(x, g.weights(12, 8, 1, 1), name="wide"))))
    return _saved(g, folder, g.Gemm(x, g.weights(4, 12), transB=1, name="scores"))


def small_recurrence(folder):
    """Its output `next:0` is the following call's `held:0`."""
    g = OnnxGraph()
    x, held = g.input(1, 6, name="frame"), g.input(1, 8, name="held:0")
    mixed = g.Add(g.MatMul(x, g.weights(6, 8)), g.MatMul(held, g.weights(8, 8)))
    following = g.Tanh(mixed, name="next:0")
    return _saved(g, folder, g.MatMul(following, g.weights(8, 3), name="level"), following)


def compiled(model, out=None, quantize=None, **options):
    """The output folder of a model from this file."""
    out = out or model.parent / "out"
    calibration = model.parent / "samples.npz" if quantize else None
    settings = onnx2mcu.Options(quantize=quantize, calibration=calibration, **options)
    onnx2mcu.compile(model, out, settings)
    return out


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
