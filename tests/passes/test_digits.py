"""Scalers and offsets, wherever they stand, cost neither float32's digits nor small weights."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2mcu import frontend, passes
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import INT8, INT16
from onnx2mcu.quantize import quantize_weights
from support.onnx_graphs import OnnxGraph, run_onnx

MEAN = np.array([47.3769, 8.5417, 0.75, -122.4194], np.float32)
SPREAD = 1e-4
UNITS = np.array([1, 3e4, 2e-4, 50], np.float32)


def compiled(g, y, tmp_path, dtype=None):
    model = frontend.load(g.save(tmp_path / "model.onnx", y), {}, {}).model
    model = replace(model, graph=passes.prepare(model.graph))
    model = quantize_weights(model, dtype) if dtype else model
    return replace(model, graph=passes.finish(model.graph))


def worst_sqnr(model, samples, wanted):
    """Of any output element, about its own mean."""
    got = np.array([outputs[0] for outputs in run_model(model, samples)], np.float64)
    want = np.array(wanted, np.float64).reshape(got.shape)
    return np.min(10 * np.log10(want.var(0) / (np.square(got - want).mean(0) + 1e-60)))


def around(mean, spread):
    return [[x] for x in np.random.default_rng(0).normal(mean, spread, (40, 1, 4)).astype("f")]


def dense(g, x, inputs=4):
    return g.MatMul(x, g.weights(inputs, 8))


def image(g, x):
    return g.Reshape(x, [1, 4, 1, 1])


def scaler(g, x, offset, scale):
    return g.Scaler(x, offset=offset.tolist(), scale=scale.tolist(), domain="ai.onnx.ml")


OFFSETS = {
    "standardized": lambda g, x: dense(g, g.Div(g.Sub(x, MEAN), SPREAD)),
    "only centred": lambda g, x: dense(g, g.Sub(x, MEAN)),
    "added": lambda g, x: dense(g, g.Mul(g.Add(x, -MEAN), 0.01745)),
    "scaled first": lambda g, x: dense(g, g.Sub(g.Mul(x, 3.0), 3 * MEAN)),
    "Scaler": lambda g, x: dense(g, scaler(g, x, MEAN, np.full(4, 1 / SPREAD))),
    "Conv": lambda g, x: g.Conv(image(g, g.Sub(x, MEAN)), g.weights(8, 4, 1, 1)),
    "beside a layer": lambda g, x: dense(
        g, g.Sub(g.Concat(dense(g, g.Sub(x, MEAN)), x, axis=1), np.r_[np.zeros(8), MEAN]), 12
    ),
    "mean as a bias": lambda g, x: dense(g, g.Div(g.Gemm(x, np.eye(4), -MEAN), SPREAD)),
}


@pytest.mark.parametrize("kind", OFFSETS)
def test_a_mean_far_from_zero_keeps_its_digits(kind, tmp_path):
    g, samples = OnnxGraph(), around(MEAN, SPREAD)
    model = compiled(g, OFFSETS[kind](g, g.input(1, 4)), tmp_path)
    assert worst_sqnr(model, samples, run_onnx(tmp_path / "model.onnx", samples)) > 110


def test_batch_normalization_subtracts_a_far_mean_first(tmp_path):
    g, samples, ones = OnnxGraph(), around(MEAN, SPREAD), np.ones(4)
    y = g.BatchNormalization(g.input(1, 4), ones, ones, MEAN, ones * SPREAD**2, epsilon=0.0)
    model = compiled(g, g.MatMul(y, np.tri(4)), tmp_path)
    wanted = [((x - MEAN.astype(float)) / SPREAD + 1) @ np.tri(4) for (x,) in samples]
    assert worst_sqnr(model, samples, wanted) > 110


def test_the_mean_of_pixel_bytes_still_folds(tmp_path):
    g = OnnxGraph()
    x = g.Cast(g.input(1, 4, dtype=np.uint8), to=1)
    model = compiled(g, dense(g, g.Div(g.Sub(x, 127.5), 128.0)), tmp_path)
    (layer,) = [node.op for node in model.graph.nodes if node.macs]
    assert layer.bias.all()


def even(g, x):
    return g.MatMul(g.Div(x, UNITS), g.weights(4, 4))


SCALERS = {
    "behind a Concat": lambda g, x: dense(g, g.Div(g.Concat(x, x, axis=1), np.tile(UNITS, 2)), 8),
    "Scaler": lambda g, x: dense(g, scaler(g, g.Abs(x), UNITS, 1 / UNITS)),
    "BatchNormalization": lambda g, x: dense(
        g, g.BatchNormalization(g.Relu(x), np.ones(4), np.zeros(4), UNITS, UNITS**2, epsilon=0.0)
    ),
    "Conv": lambda g, x: g.Conv(image(g, g.Div(g.Relu(x), UNITS)), g.weights(8, 2, 1, 1), group=2),
    "folded by the exporter": lambda g, x: g.MatMul(x, g.rng.normal(size=(4, 8)) / UNITS[:, None]),
    "between layers": lambda g, x: dense(g, g.Div(g.Relu(g.Mul(even(g, x), UNITS)), UNITS)),
    "at the output": lambda g, x: g.Mul(even(g, x), UNITS),
}


@pytest.mark.parametrize("kind", SCALERS)
@pytest.mark.parametrize(("dtype", "floor"), [(INT8, 25), (INT16, 73)], ids=["int8", "int16"])
def test_rounded_weights_serve_features_in_unlike_units(kind, dtype, floor, tmp_path):
    g, samples = OnnxGraph(), around(0, UNITS)
    model = compiled(g, SCALERS[kind](g, g.input(1, 4)), tmp_path, dtype)
    assert {node.op.weights.dtype for node in model.graph.nodes if node.macs} == {dtype}
    assert worst_sqnr(model, samples, run_onnx(tmp_path / "model.onnx", samples)) > floor
