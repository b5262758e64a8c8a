from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from onnx2mcu import frontend, passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, UINT8, UINT16
from onnx2mcu.quantize.imported.importer import import_quantized
from onnx2mcu.quantize.islands import float_islands
from support.onnx_graphs import OnnxGraph, run_onnx

STORED = [INT8, UINT8, INT16, UINT16]


class Quantized(OnnxGraph):
    """Scales are given for 8 bits, and zero points from the middle of the range."""

    def __init__(self, folder, dtype=INT8):
        super().__init__(opset=21)
        self.path, self.dtype = folder / "model.onnx", dtype

    def step(self, scale):
        return np.float32(scale / 256 ** (self.dtype.itemsize - 1))

    def zero(self, offset):
        limits = np.iinfo(self.dtype)
        return np.asarray((limits.min + limits.max + 1) // 2 + np.asarray(offset), self.dtype)

    def q(self, x, scale, zero=0, **axis):
        return self.QuantizeLinear(x, self.step(scale), self.zero(zero), **axis)

    def dq(self, x, scale, zero=0, **axis):
        return self.DequantizeLinear(x, self.step(scale), self.zero(zero), **axis)

    def qdq(self, x, scale, zero=0, **axis):
        return self.dq(self.q(x, scale, zero, **axis), scale, zero, **axis)

    def conv(self, x, scale, channels=4, **attributes):
        self.stored_weights = self.rng.integers(-127, 128, (4, channels, 3, 3)).astype(INT8)
        self.stored_bias = self.rng.integers(-9000, 9000, 4).astype(INT32)
        scales = self.rng.uniform(0.001, 0.003, 4).astype(FLOAT)
        weights = self.DequantizeLinear(self.stored_weights, scales, axis=0)
        bias = self.DequantizeLinear(self.stored_bias, scales * self.step(scale), axis=0)
        return self.Conv(x, weights, bias, pads=[1, 1, 1, 1], **attributes)

    def prepared(self, *outputs, states=()):
        model = frontend.load(self.save(self.path, *outputs), {}).model
        model = passes.with_states(model, states)
        return replace(model, graph=passes.prepare(model.graph))

    def imported(self, *outputs, states=()):
        model = import_quantized(self.prepared(*outputs, states=states))
        return replace(model, graph=passes.finish(model.graph))

    def gaps(self, model, output=0):
        """The distance from ONNX Runtime at each value of one output."""
        samples = self.samples(8)
        got, want = (
            np.array([row[output] for row in rows], np.float64)
            for rows in (run_model(model, samples), run_onnx(self.path, samples))
        )
        return np.abs(got - want)


def has_float(model):
    graph = model.graph
    tensors = [*graph.inputs, *(x for node in graph.nodes for x in node.inputs + node.outputs)]
    return any(x.dtype == FLOAT for x in tensors)


def convs(model):
    layers = [getattr(node.op, "conv", node.op) for node in model.graph.nodes]
    return [op for op in layers if isinstance(op, ops.Conv)]


def test_a_float_model_comes_back_as_it_is(tmp_path):
    g = Quantized(tmp_path)
    model = g.prepared(g.Relu(g.input(4)))
    assert import_quantized(model) is model
    assert float_islands(model) == []


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_a_residual_block_runs_in_integers(tmp_path, dtype):
    g = Quantized(tmp_path, dtype)
    x = g.qdq(g.input(1, 4, 6, 5), 0.0081, 3)
    y = g.qdq(g.Relu(g.conv(x, 0.0081)), 0.0137, -100)
    y = g.qdq(g.MaxPool(g.Relu(g.Add(x, y)), kernel_shape=[2, 2]), 0.0171, -90)
    model = g.imported(y)
    assert not has_float(model) and float_islands(model) == []
    assert [port.quant.zero_point for port in model.inputs + model.outputs] == [3, -90]
    steps = g.gaps(model) / g.step(0.0171)
    assert steps.max() <= 2.01 and steps.mean() <= (0.002 if dtype.itemsize == 1 else 0.2)


def test_weights_and_bias_are_recovered_exactly(tmp_path):
    g = Quantized(tmp_path)
    (conv,) = convs(g.imported(g.q(g.conv(g.qdq(g.input(1, 4, 5, 5), 0.01, 7), 0.01), 0.03)))
    assert np.array_equal(conv.weights, g.stored_weights.transpose(0, 2, 3, 1))
    assert np.array_equal(conv.bias, g.stored_bias - 7 * g.stored_weights.sum((1, 2, 3)))
    assert conv.pad_value == 7


def test_unsigned_ports_keep_their_bytes(tmp_path):
    g = Quantized(tmp_path, UINT8)
    x = g.Transpose(g.input(1, 5, 5, 4, dtype=UINT8, low=0, high=255), perm=[0, 3, 1, 2])
    y = g.Cast(g.q(g.conv(g.dq(x, 0.01, -8), 0.01), 0.03, 5), to=TensorProto.UINT8)
    y = g.Pad(g.MaxPool(y, kernel_shape=[2, 2]), [0, 0, 1, 0, 0, 0, 0, 1], np.uint8(200))
    model = g.imported(y)
    assert [x.dtype for x in model.graph.inputs + model.graph.outputs] == [UINT8, UINT8]
    assert [port.quant.zero_point for port in model.inputs + model.outputs] == [120, 133]
    assert sum(isinstance(node.op, ops.Elementwise) for node in model.graph.nodes) == 2
    assert g.gaps(model).max() == 0


@pytest.mark.parametrize("dtype", STORED, ids=str)
@pytest.mark.parametrize("axis", [None, -2])
def test_quantize_and_dequantize_alone_are_exact(tmp_path, axis, dtype):
    g = Quantized(tmp_path, dtype)
    scale, zero = (0.5, 1) if axis is None else (np.array([0.5, 0.007, 3]), [1, -20, 90])
    where = {} if axis is None else {"axis": axis}
    limits = np.iinfo(dtype)
    stored = g.input(2, 3, 4, dtype=dtype, low=limits.min, high=limits.max)
    model = g.imported(
        g.q(g.input(2, 3, 4, low=-9, high=9), scale, zero, **where),
        g.dq(stored, scale, zero, **where),
        g.dq(stored, 0.25),
    )
    assert not has_float(model)
    assert [g.gaps(model, output).max() for output in range(3)] == [0, 0, 0]


def test_steps_that_commute_with_quantization_leave_the_ports_in_integers(tmp_path):
    g = Quantized(tmp_path)
    x = g.qdq(g.Relu(g.Transpose(g.input(3, 4, 5))), 0.011, -3)
    x = g.Relu(g.Reshape(g.qdq(x, 0.017, 9), [6, 10]))
    model = g.imported(
        x, g.ArgMax(x, axis=1), g.Greater(x, np.float32(0.4)), *g.TopK(x, [2], outputs=2)
    )
    assert not has_float(model)
    assert [g.gaps(model, output).max() for output in range(5)] == [0] * 5


REGIONS = {
    "chain": lambda g, x: g.Mul(g.Add(g.Mul(x, g.Sigmoid(x)), g.weights(4, 1, 1)), g.Tanh(x)),
    "conv_add": lambda g, x: g.Relu(g.Add(g.conv(x, 0.008), x)),
    "conv_silu": lambda g, x: g.Mul(y := g.conv(x, 0.008), g.Sigmoid(y)),
    "choice": lambda g, x: g.Where(g.Less(g.Mul(x, g.weights(6)), g.Sin(x)), x, g.Neg(x)),
    "layer_norm": lambda g, x: g.LayerNormalization(x, g.weights(6), g.weights(6)),
    "softmax_of_product": lambda g, x: g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))),
    "squeeze_excite": lambda g, x: g.Mul(x, g.HardSigmoid(g.GlobalAveragePool(x))),
    "concat": lambda g, x: g.Concat(g.Clip(x, -0.3, 0.31), g.Exp(x), axis=1),
    "resize": lambda g, x: g.Resize(x, None, [1.0, 1, 2, 3], mode="linear"),
}


@pytest.mark.parametrize("dtype", [UINT8, INT16], ids=str)
@pytest.mark.parametrize("name", REGIONS)
def test_several_nodes_between_dequantize_and_quantize(tmp_path, name, dtype):
    g = Quantized(tmp_path, dtype)
    model = g.imported(g.q(REGIONS[name](g, g.qdq(g.input(1, 4, 5, 6), 0.008, 2)), 0.023, -7))
    assert not has_float(model)
    gaps = g.gaps(model)
    assert gaps.max() <= (1 if dtype == UINT8 else 4) and gaps.mean() <= (
        0.05 if dtype == UINT8 else 1
    )


def test_an_input_with_a_scale_for_each_channel(tmp_path):
    g = Quantized(tmp_path)
    x = g.qdq(g.input(1, 4, 5, 5), np.array([0.01, 0.02, 0.008, 0.05]), [0, 5, -5, 40], axis=1)
    model = g.imported(g.q(g.conv(x, 0.01), 0.03))
    assert not has_float(model)
    assert g.gaps(model).max() <= 1 and g.gaps(model).mean() <= 0.02


ENDINGS = {
    "conv": (lambda g, y: y, INT32),
    "softmax": (lambda g, y: g.Softmax(g.qdq(y, 0.03)), INT16),
    "softmax_of_sums": (lambda g, y: g.Softmax(y), INT16),
    "sigmoid_of_sums": (lambda g, y: g.Sigmoid(y), INT16),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_last_steps_with_no_quantize_run_in_integers_as_well_as_in_float(tmp_path, name):
    g, (ending, dtype) = Quantized(tmp_path), ENDINGS[name]
    model = g.imported(ending(g, g.conv(g.qdq(g.input(1, 4, 5, 5), 0.01), 0.01)))
    assert not has_float(model)
    assert model.graph.outputs[0].dtype == dtype
    assert g.gaps(model).max() <= 1e-4


def test_last_steps_that_vary_little_beside_their_size_stay_float(tmp_path):
    g = Quantized(tmp_path)
    y = g.qdq(g.conv(g.qdq(g.input(1, 4, 5, 5), 0.01), 0.01), 0.03)
    model = g.imported(g.Add(g.Sin(y), np.float32(1e4)))
    assert float_islands(model)
    assert g.gaps(model).max() <= 1e-3


@pytest.mark.parametrize("dtype", [UINT8, INT16], ids=str)
@pytest.mark.parametrize("name", ["quotient", "exponential"])
def test_last_steps_whose_bound_dwarfs_their_values_stay_float(tmp_path, name, dtype):
    g = Quantized(tmp_path, dtype)
    y = g.qdq(g.conv(g.qdq(g.input(1, 4, 5, 5), 0.01), 0.01), 0.1)
    last = g.Div(y, g.qdq(g.Add(g.Abs(y), 1.0), 0.03)) if name == "quotient" else g.Exp(y)
    model = g.imported(last)
    assert float_islands(model)
    assert np.median(g.gaps(model)) <= 1e-6


def test_a_layer_with_float_weights_is_a_named_island(tmp_path):
    g = Quantized(tmp_path)
    x = g.qdq(g.conv(g.qdq(g.input(1, 4, 5, 5), 0.01), 0.01), 0.03)
    model = g.imported(g.q(g.Conv(x, g.weights(2, 4, 1, 1), name="left\nalone"), 0.05))
    (notice,) = float_islands(model)
    assert notice.startswith("1 layer computes in float") and "'left\\nalone'" in notice
    assert g.gaps(model).max() == 0


def test_a_region_that_integers_would_spoil_stays_float_with_integer_weights(tmp_path):
    g = Quantized(tmp_path)
    x = g.qdq(g.input(1, 4, 5, 5), 0.01)
    for _ in range(6):
        x = g.conv(x, 0.01)
    model = g.imported(g.q(x, 0.02))
    assert "6 layers compute in float" in float_islands(model)[0]
    assert all(conv.weights.dtype == INT8 for conv in convs(model))
    assert g.gaps(model).mean() <= 0.01


def test_a_state_has_one_format_on_both_ends(tmp_path):
    g = Quantized(tmp_path)
    x, state = g.qdq(g.input(8), 0.01), g.qdq(g.input(8, name="state"), 0.031, 4)
    total = g.qdq(g.Add(x, state), 0.0213, -6)
    model = g.imported(g.q(total, 0.05), total, states=[(total, "state")])
    assert not has_float(model)
    assert model.outputs[1].quant.same_as(model.inputs[1].quant)
    frames, held = [[x] for x, _ in g.samples(6)], np.zeros(8, FLOAT)
    for (frame,), (got,) in zip(frames, run_model(model, frames), strict=True):
        ((want, held),) = run_onnx(g.path, [[frame, held]])
        assert np.array_equal(got, want)
