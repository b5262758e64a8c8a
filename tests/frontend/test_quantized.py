"""Models that come quantized, as ONNX Runtime's own quantizer writes them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from onnx2mcu.ir import ops
from onnx2mcu.ir.reference import run_model
from support.onnx_graphs import OnnxGraph


def layers(graph):
    found = [node.op for node in graph.nodes if isinstance(node.op, ops.Conv)]
    bodies = [node.op.body for node in graph.nodes if isinstance(node.op, ops.Scan)]
    return found + [layer for body in bodies for layer in layers(body)]


def network():
    g = OnnxGraph()
    x = g.Conv(g.input(1, 3, 6, 6), g.weights(4, 3, 3, 3), g.weights(4), pads=[1, 1, 1, 1])
    x = g.Add(g.Mul(x, g.Sigmoid(x)), g.LeakyRelu(x, alpha=0.1))
    x = g.Concat(g.AveragePool(x, kernel_shape=[2, 2]), g.MaxPool(x, kernel_shape=[2, 2]), axis=1)
    x = g.Flatten(g.GlobalAveragePool(x))
    x = g.MatMul(g.Gemm(x, g.weights(6, 8), g.weights(6), transB=1), g.weights(6, 5))
    return g, [x, g.Softmax(x)]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, g):
        self.rows = (dict(zip(g.inputs, row, strict=True)) for row in g.samples(8))

    def get_next(self):
        return next(self.rows, None)


def float_file(folder, g, outputs):
    onnx.save(onnx.shape_inference.infer_shapes(g.proto(*outputs)), folder / "float.onnx")
    return folder / "float.onnx"


# Without VNNI, ONNX Runtime's products of uint8 by int8 saturate. Weights of 7 bits avoid that.
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt16),
    ],
)
def test_static_quantization(front, tmp_path, form, activations, weights, per_channel):
    g, outputs = network()
    quantization.quantize_static(
        float_file(tmp_path, g, outputs), front.path, Reader(g), form, per_channel=per_channel,
        reduce_range=weights == QuantType.QInt8, activation_type=activations, weight_type=weights,
    )  # fmt: skip
    model = front.matches_on(onnx.load(front.path), g.samples(3), tolerance=0.02)
    assert [layer.weights.dtype.kind for layer in layers(model.graph)] == ["i"] * 3


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantization(front, tmp_path, per_channel):
    g = OnnxGraph()
    x = g.Transpose(g.Conv(g.input(1, 3, 6), g.weights(4, 3, 3), g.weights(4)), perm=[2, 0, 1])
    stored = g.weights(2, 12, 4), g.weights(2, 12, 3), g.weights(2, 24)
    y = g.LSTM(x, *stored, hidden_size=3, direction="bidirectional")
    source = float_file(tmp_path, g, [g.MatMul(y, g.weights(3, 5))])
    quantization.quantize_dynamic(source, front.path, per_channel=per_channel, reduce_range=True)
    proto = onnx.load(front.path)
    assert {"ConvInteger", "DynamicQuantizeLSTM"} <= {node.op_type for node in proto.graph.node}
    model = front.matches_on(proto, g.samples(3), tolerance=0.03)
    assert [layer.weights.dtype for layer in layers(model.graph)] == [np.int8] * 6


def test_fused_dynamic_products_and_where(front):
    g, ms = OnnxGraph(), {"domain": "com.microsoft"}
    b, scales = g.rng.integers(0, 256, (4, 3), np.uint8), g.rng.uniform(0.01, 0.02, 3)
    zeros, bias, x = np.uint8([120, 128, 130]), g.weights(3), g.input(2, 4)
    a, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    grids = [[0.03 * index, np.uint8(100 + index)] for index in (1, 2.1, 3.3)]
    front.matches(
        g,
        g.DynamicQuantizeMatMul(x, b, scales, zeros, bias, **ms),
        g.MatMulIntegerToFloat(a, b, scale, scales, zero, zeros, bias, **ms),
        g.QLinearWhere(g.Less(x, 0.0), a, *grids[0], a, *grids[1], *grids[2], **ms),
    )


def test_reduce_mean(front):
    g = OnnxGraph()
    x = g.input(2, 2, dtype=np.uint8)
    y = g.QLinearReduceMean(
        x, 0.5, np.uint8(10), 0.25, np.uint8(1), axes=[1], keepdims=0, domain="com.microsoft"
    )
    ((got,),) = run_model(front.load(g, y), [[np.uint8([[10, 14], [20, 21]])]])
    assert got.tolist() == [5, 22]


def test_integer_weights_survive_rearranging(front):
    g = OnnxGraph()
    stored, scales = g.rng.integers(-127, 128, (3, 2, 2), np.int8), [0.5, 0.0, -0.01]
    weights = g.Transpose(g.Reshape(g.DequantizeLinear(stored, scales, axis=0), [3, 4]))
    (layer,) = layers(front.matches(g, g.MatMul(g.input(1, 4), weights)).graph)
    np.testing.assert_array_equal(layer.weights.reshape(3, 2, 2), stored * [[[1]], [[0]], [[-1]]])
    assert layer.weight_scale.min() > 0


def test_float_weights_behind_a_quantize_become_integers(front):
    g = OnnxGraph()
    grid = [0.01, 0.02, 0.03], np.uint8([0, 128, 255])
    weights = g.DequantizeLinear(g.QuantizeLinear(g.weights(2, 3, 3), *grid), *grid)
    model = front.matches(g, g.ConvTranspose(g.input(1, 2, 4), weights, strides=[2]))
    assert layers(model.graph)[0].weights.dtype.kind == "i"


def test_scales_along_the_inputs_are_noticed(front):
    g = OnnxGraph()
    weights = g.DequantizeLinear(np.int8([[1, 2], [3, 4]]), [0.1, 0.7], axis=0)
    assert "kept as float32" in front.matches(g, g.MatMul(g.input(1, 2), weights)).notices[0]


def test_a_quantized_embedding_stays_integer(front):
    g = OnnxGraph()
    table = g.DequantizeLinear(g.rng.integers(-128, 128, (5, 3), np.int8), 0.1)
    model = front.matches(g, g.Gather(table, g.input(2, dtype=np.int64, low=0, high=4)))
    assert model.graph.nodes[0].inputs[0].dtype == np.int8


def test_four_bits_are_only_for_dequantizing(front):
    g = OnnxGraph(opset=21)
    g.initializers.append(helper.make_tensor("w", TensorProto.INT4, [2, 2], [-8, 7, 1, 0]))
    g.initializers.append(helper.make_tensor("zero", TensorProto.INT4, [], [1]))
    x = g.input(1, 2)
    front.matches(g, g.MatMul(x, g.DequantizeLinear("w", 0.5, "zero")))
    assert "4-bit" in front.refusal(g.proto(g.QuantizeLinear(x, 0.5, "zero")))
