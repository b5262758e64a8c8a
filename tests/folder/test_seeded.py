import hashlib

import numpy as np
import pytest

from onnx2mcu.folder.stored import open_folder
from onnx2mcu.ir.reference import run_model, stored_inputs
from support.models import compiled, small_cnn
from support.onnx_graphs import OnnxGraph


def opened(g, tmp_path, *outputs, **options):
    return open_folder(compiled(g.save(tmp_path / "net.onnx", *outputs), **options))


def columns(rows):
    return [np.stack(column) for column in zip(*rows, strict=True)]


def test_the_values_are_the_same_everywhere(tmp_path):
    g = OnnxGraph()
    folder = opened(g, tmp_path, g.Relu(g.input(1, 5, 7)))
    (values,) = columns(folder.samples)
    assert hashlib.sha256(values.tobytes()).hexdigest()[:16] == "a5aa4525dcc7a216"
    assert 0.5 < values[0].std() < 1.5


def test_they_fill_the_format_and_move_the_outputs(tmp_path):
    folder = open_folder(compiled(small_cnn(tmp_path), quantize="int8"))
    (stored,) = columns(stored_inputs(folder.model, sample) for sample in folder.samples)
    (scores,) = columns(run_model(folder.model, folder.samples))
    assert np.ptp(stored.astype(int)) > 0.75 * np.iinfo(stored.dtype).max * 2
    assert len(np.unique(scores, axis=0)) >= 6


def test_they_follow_a_signal_that_is_far_from_one(tmp_path):
    g = OnnxGraph()
    np.savez(tmp_path / "samples.npz", x=g.rng.uniform(0, 5000, (200, 16)).astype(np.float32))
    y = g.MatMul(g.input(1, 16, name="x"), g.weights(16, 4))
    (values,) = columns(opened(g, tmp_path, y, quantize="int8").samples)
    assert 3000 < values.max() < 10000


@pytest.mark.parametrize(
    "functions", [["Log"], ["Sqrt", "Asin"], ["Acosh", "Log", "Tanh"], ["Atanh", "Acosh"]]
)
def test_each_float_input_stays_in_its_domain(tmp_path, functions):
    g = OnnxGraph()
    folder = opened(g, tmp_path, *(getattr(g, f)(g.input(1, 40)) for f in functions))
    for values in columns(run_model(folder.model, folder.samples)):
        assert np.isfinite(values).all() and len(np.unique(values)) > 100


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_indices_are_valid_and_varied(tmp_path, dtype):
    g, sizes = OnnxGraph(), (3, 50)
    indices = [g.Cast(g.input(1, 30, dtype=dtype), to=7) for _ in sizes]
    rows = [g.Gather(g.weights(size, 2), at) for size, at in zip(sizes, indices, strict=True)]
    folder = opened(g, tmp_path, *rows)
    few, many = (
        np.unique(rows[..., 0]) for rows in columns(run_model(folder.model, folder.samples))
    )
    assert len(few) >= 2 and len(many) >= (4 if dtype is np.float32 else 16)
