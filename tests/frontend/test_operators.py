"""Operators against ONNX Runtime, and against stated values where that has none or is wrong."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from onnx2mcu.frontend.onnx.table import operator_table
from onnx2mcu.ir import ops
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import run_model
from support.onnx_graphs import OnnxGraph
from support.random_onnx import MAKERS, random_graph

RAMP = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 8)


def run(model, *inputs):
    return [output.tolist() for output in next(run_model(model, [inputs]))]


def ops_of(model, kind):
    return [node.op for node in model.graph.nodes if isinstance(node.op, kind)]


def test_the_table_in_the_docs_is_current():
    assert (Path(__file__).parents[2] / "docs" / "operators.md").read_text() == operator_table()


@pytest.mark.parametrize("name", MAKERS)
def test_random_attributes_and_opsets(front, name):
    for seed in range(25):
        print("seed", seed)
        g, outputs = random_graph(name, seed)
        front.matches(g, *outputs)


def test_attributes_that_later_became_inputs(front):
    g = OnnxGraph(opset=7)
    x = g.input(2, 1, 6)
    spread = [g.weights(1, 6) for _ in range(3)]
    front.matches(
        g,
        g.Clip(x, min=-0.2),
        g.Unsqueeze(g.Squeeze(x, axes=[1]), axes=[0, 3]),
        *g.Split(x, axis=2, split=[1, 5], outputs=2),
        *g.TopK(x, k=2, outputs=2),
        g.Dropout(x, ratio=0.3),
        g.BatchNormalization(x, *spread, np.ones((1, 6)), spatial=0),
    )


def test_group_normalization_of_opset_18_has_parameters_for_each_group(front):
    g = OnnxGraph(opset=18)
    model = front.load(g, g.GroupNormalization(g.input(1, 4), [1.0, 3.0], [0.0, 5.0], num_groups=2))
    (y,) = run(model, np.float32([[0, 20, 70, 30]]))
    np.testing.assert_allclose(y, [[-1, 1, 8, 2]], atol=1e-5)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_never_crops(front, mode):
    g = OnnxGraph()
    x, window = g.input(1, 1, 8), {"kernel_shape": [1], "strides": [4], "auto_pad": mode}
    model = front.load(g, g.Conv(x, [[[1.0]]], **window), g.MaxPool(x, **window))
    assert run(model, RAMP) == [[[[1, 5]]]] * 2
    assert "ONNX Runtime may differ" in model.notices[0]


def test_same_padding_counts_the_dilation(front):
    g = OnnxGraph()
    y = g.Conv(g.input(1, 1, 8), np.ones((1, 1, 2)), dilations=[3], auto_pad="SAME_UPPER")
    assert run(front.load(g, y), RAMP) == [[[[3, 5, 7, 9, 11, 13, 6, 7]]]]


def test_ceil_mode_allows_a_window_wider_than_the_input(front):
    g = OnnxGraph()
    front.matches(g, g.AveragePool(g.input(1, 2, 8), kernel_shape=[9], strides=[2], ceil_mode=1))


def test_resize_to_the_same_size_copies(front):
    g = OnnxGraph()
    front.matches(g, g.Resize(g.input(1, 1, 2, 8), None, [1, 1, 1, 1.1], mode="linear"))


def test_transposed_convolution_multiplies_no_inserted_zeros(front):
    g = OnnxGraph()
    y = g.ConvTranspose(g.input(1, 3, 5, 5), g.weights(3, 4, 2, 2), strides=[2, 2])
    assert front.matches(g, y).graph.macs == 5 * 5 * 3 * 4 * 2 * 2


def test_products_with_a_constant_are_layers(front):
    g = OnnxGraph()
    x = g.input(2, 3, 4)
    model = front.matches(
        g,
        g.MatMul(x, g.weights(4, 5)),
        g.MatMul(g.weights(5, 3), x),
        g.Einsum(x, g.weights(6, 4), equation="bij,kj->bik"),
    )
    assert (len(ops_of(model, ops.Conv)), len(ops_of(model, ops.MatMul))) == (3, 0)


def test_a_recurrence_keeps_only_what_is_read(front):
    def lstm(steps, output):
        g = OnnxGraph()
        operands = g.input(steps, 1, 3), g.weights(1, 8, 3), g.weights(1, 8, 2)
        return front.matches(g, g.LSTM(*operands, hidden_size=2, outputs=2)[output])

    assert not ops_of(lstm(1, 0), ops.Scan)
    assert [len(ops_of(lstm(4, i), ops.Scan)[0].body.outputs) for i in (0, 1)] == [3, 2]


@pytest.mark.parametrize("bad", [3, -4, 2**32, -(2**63)])
@pytest.mark.parametrize("op", ["GatherElements", "GatherND"])
def test_an_index_cannot_reach_another_row(front, op, bad):
    g = OnnxGraph()
    attributes = {"axis": 1} if op == "GatherElements" else {}
    model = front.load(g, g.node(op, g.input(4, 3), g.input(1, 2, dtype=np.int64), **attributes))
    with pytest.raises(IndexOutOfRange):
        run(model, np.zeros((4, 3), np.float32), np.array([[1, bad]]))


def test_large_values_do_not_overflow(front):
    g = OnnxGraph(opset=18)
    x = g.input(2, 8, low=-500, high=500)
    masked = g.Add(x, [[0.0], [-np.inf]])
    front.matches(g, g.Softplus(x), g.Mish(x), g.Elu(x), g.ReduceLogSumExp(masked, [1]))


def test_casts(front):
    g = OnnxGraph()
    x = g.input(40, low=-300, high=300)
    types = TensorProto.UINT8, TensorProto.INT8, TensorProto.INT64, TensorProto.BOOL
    front.matches(g, *(g.Cast(x, to=code) for code in types))


def test_empty_tensors_inside_a_graph(front):
    g = OnnxGraph()
    x = g.input(2, 3)
    nothing = g.Relu(g.Slice(x, [3], [3], [1]))
    front.matches(g, g.Concat(nothing, x, axis=1), g.ReduceSum(nothing, [1]))


def test_sequences(front):
    g = OnnxGraph()
    x = g.input(2, 5)
    parts, rows = g.SplitToSequence(x, 2, axis=1), g.SplitToSequence(x, keepdims=0)
    longer = g.SequenceInsert(rows, g.Neg(g.SequenceAt(rows, -1)), 0)
    stacked = g.ConcatFromSequence(longer, axis=1, new_axis=1)
    front.matches(g, g.SequenceAt(parts, 2), g.SequenceLength(parts), stacked)


def test_probit_and_imputer(front):
    g = OnnxGraph()
    x, ml = g.input(1, 2, low=0.7, high=0.9), {"domain": "ai.onnx.ml"}
    logarithms = g.Log(g.Mul(x, [1.0, -1.0]))
    front.matches(
        g,
        g.LinearRegressor(x, coefficients=[0.5, 0.5], post_transform="PROBIT", **ml),
        g.Imputer(logarithms, imputed_value_floats=[4.0, 5.0], replaced_value_float=np.nan, **ml),
        tolerance=1e-4,
    )


def test_cast_like(front):
    g = OnnxGraph()
    front.matches(g, g.CastLike(g.input(9, low=-5, high=5), g.input(2, dtype=np.int16)))
