"""What is folded and fused, and what must not be."""

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.types import FLOAT, INT8, INT64, Quant
from onnx2mcu.passes import finish, prepare
from onnx2mcu.passes.fuse_elementwise import MOST_STEPS
from support.small_networks import POINTWISE, SAME, Network, labels

UNPADDED = ops.Window((3, 3))
POOL = ops.MaxPool(ops.Window((2, 2), (2, 2)))


@pytest.fixture
def net():
    return Network()


def work(graph):
    return [label for label in labels(graph) if label != "Transpose"]


def both(graph):
    return finish(prepare(graph))


def test_bias_batch_norm_and_relu_join_the_conv_and_are_listed(net):
    x = net.named("conv").conv(net.floats(1, 3, 6, 5), 4)
    x = net.named("bias").call("add", x, net.by_channel(x))
    x = net.named("norm").call("sub", net.by_channel(x), net.call("mul", x, net.by_channel(x)))
    graph = net.after(prepare, net.named("relu").call("max", x, 0))
    assert work(graph) == ["Conv"]
    (origin,) = [node.origin for node in graph.nodes if isinstance(node.op, ops.Conv)]
    assert (origin.name, origin.onnx_nodes) == ("conv", ("conv", "bias", "norm", "relu"))


def test_a_folded_flatten_is_listed_with_the_dense_layer(net):
    x = net.named("conv").conv(net.floats(1, 1, 4, 5), 4)
    x = net.named("flatten").reshape(x, (1, 80))
    x = net.named("relu").call("tanh", x)
    graph = net.after(prepare, net.named("dense").dense(x, 2))
    assert any("flatten" in node.origin.onnx_nodes for node in graph.nodes)


@pytest.mark.parametrize(("lowest", "folds"), [(-127, True), (-128, False)])
def test_integer_weights_stay_integers_under_a_negative_scale(net, lowest, folds):
    weights = np.array([lowest, 5, 7, 9], INT8).reshape(2, 1, 1, 2)
    conv = ops.Conv(weights, net.random(2), weight_scale=np.array([0.01, 0.02], FLOAT))
    x = net.call("mul", net.add(conv, net.floats(1, 3, 1, 2)), constant([-2, 0], FLOAT))
    graph = net.after(prepare, x)
    assert graph.nodes[0].op.weights.dtype == INT8
    assert len(graph.nodes) == (1 if folds else 2)


def test_a_result_that_is_read_again_is_not_changed(net):
    x = net.conv(net.floats(1, 3, 6, 5), 4)
    assert work(net.after(prepare, net.call("max", x, 0), x)) == ["Conv", "Elementwise"]


def test_an_offset_that_varies_with_position_is_no_bias(net):
    x = net.call("add", net.conv(net.floats(1, 3, 4, 4), 4), constant(net.random(1, 1, 1, 4)))
    assert work(net.after(prepare, x)) == ["Conv", "Elementwise"]


def test_an_infinite_offset_is_no_bias(net):
    x = net.call("add", net.dense(net.floats(1, 3), 2), constant([0, -np.inf], FLOAT))
    assert work(net.after(prepare, x)) == ["Dense", "Elementwise"]


@pytest.mark.parametrize(("step", "left"), [(("max", 0), []), (("mul", -2), ["Elementwise"])])
def test_only_rising_functions_cross_a_max_pool(net, step, left):
    x = net.windowed(POOL, net.conv(net.floats(1, 3, 6, 6), 4))
    assert work(net.after(prepare, net.call(step[0], x, step[1]))) == ["Conv", "MaxPool", *left]


@pytest.mark.parametrize(("value", "left"), [(0, []), (1, ["Pad"])])
def test_only_zero_padding_folds_into_a_conv(net, value, left):
    x = net.add(ops.Pad((0, 0, 1, 0), (0, 0, 2, 1), value), net.floats(1, 3, 6, 5))
    assert work(net.after(prepare, net.conv(x, 4))) == [*left, "Conv"]


def test_zero_padding_stays_before_a_max_pool(net):
    x = net.add(ops.Pad((0, 0, 1, 1), (0, 0, 1, 1)), net.floats(1, 3, 6, 6))
    assert work(net.after(prepare, net.windowed(POOL, x))) == ["Pad", "MaxPool"]


def test_a_causal_crop_is_less_padding(net):
    x = net.conv(net.floats(1, 3, 9), 4, ops.Window((3, 1), (1, 1), (2, 1), (4, 0), (4, 0)))
    x = net.call("max", net.add(ops.Slice((0, 0, 0), (1, 1, 1), (1, 4, 9)), x), 0)
    assert work(net.after(prepare, x)) == ["Conv"]


@pytest.mark.parametrize(("window", "left"), [(UNPADDED, []), (SAME, ["Elementwise"])])
def test_an_offset_folds_forward_only_without_padding(net, window, left):
    x = net.call("max", net.conv(net.floats(1, 3, 6, 5), 4), 0)
    x = net.conv(net.call("add", x, net.by_channel(x)), 2, window)
    assert work(net.after(prepare, x)) == ["Conv", *left, "Conv"]


def test_an_input_scaler_is_left_for_the_quantizer_and_its_scale_folded_after_it(net):
    x = net.floats(1, 5)
    x = net.dense(net.call("mul", net.call("sub", x, net.by_channel(x)), net.by_channel(x)), 3)
    assert work(net.after(prepare, x)) == ["Elementwise", "Elementwise", "Dense"]
    assert work(net.after(both, x)) == ["Elementwise", "Dense"]


def test_a_large_mean_is_subtracted_before_the_sum(net):
    x = net.dense(net.call("sub", net.floats(1, 2), constant([101325, 3], FLOAT)), 3)
    assert work(both(net.graph(x))) == ["Elementwise", "Dense"]


def test_hard_swish_becomes_one_node(net):
    x = net.conv(net.floats(1, 3, 6, 5), 4)
    gate = net.call("min", net.call("max", net.call("add", x, 3), 0), 6)
    graph = net.after(prepare, net.call("div", net.call("mul", x, gate), 6))
    assert work(graph) == ["Conv", "Elementwise"]
    assert all(len(node.inputs) == 1 for node in graph.nodes)


def test_nothing_fuses_across_quantization(net):
    quant = Quant.of(0.1)
    x = net.add(ops.Quantize(quant, INT8), net.call("tanh", net.floats(1, 4)))
    x = net.call("exp", net.add(ops.Dequantize(quant), x))
    assert work(net.after(prepare, x)) == ["Elementwise", "Quantize", "Dequantize", "Elementwise"]


def test_prepare_joins_a_relu_to_an_add_but_no_other_arithmetic(net):
    a, b, c = (net.floats(2, 3) for _ in range(3))
    x = net.call("mul", net.call("max", net.call("add", a, b), 0), c)
    assert len(net.after(prepare, x).nodes) == 2
    assert len(net.after(both, x).nodes) == 1


def test_work_is_not_pulled_into_a_larger_shape(net):
    x = net.call("mul", net.call("exp", net.floats(1, 3)), net.floats(50, 3))
    assert len(net.after(both, x).nodes) == 2


def test_fused_expressions_are_bounded(net):
    x = net.floats(4)
    for _ in range(3 * MOST_STEPS):
        x = net.call("sin", x)
    assert len(net.after(both, x).nodes) == 3


def test_a_residual_add_joins_the_later_conv(net):
    x = net.floats(1, 3, 6, 5)
    x = net.call("add", net.conv(x, 4, POINTWISE), net.conv(x, 4))
    assert work(net.after(both, net.call("max", x, 0))) == ["Dense", "Conv+Add"]


def test_identities_vanish(net):
    x = net.add(ops.Slice((0, 0), (1, 1), (2, 3)), net.floats(2, 3))
    x = net.add(ops.Pad((0, 0), (0, 0)), net.add(ops.Expand((2, 3)), x))
    x = net.add(ops.Concat(0), net.call("mul", 1, x), constant(np.zeros((0, 3), FLOAT)))
    assert net.after(prepare, net.map(lambda x: ex.cast(x, FLOAT), x)).nodes == ()


def test_an_even_gather_is_a_slice_and_slices_merge(net):
    x = net.add(ops.Gather(1), net.floats(2, 9), constant([-1, 6, 4, 2], INT64))
    assert work(net.after(prepare, net.add(ops.Slice((1, 1), (1, 2), (1, 2)), x))) == ["Slice"]


def test_an_expand_is_left_to_broadcasting(net):
    x = net.call("add", net.add(ops.Expand((4, 3)), net.floats(1, 3)), net.floats(4, 3))
    assert work(net.after(prepare, x)) == ["Elementwise"]


def test_equal_nodes_are_computed_once(net):
    x = net.floats(2, 3)
    outputs = [net.call("pow", net.call("abs", x), power) for power in (2, 2, 3)]
    graph = net.after(prepare, *outputs)
    assert graph.outputs[0] is graph.outputs[1] is not graph.outputs[2]


def test_a_pool_over_the_whole_input_is_a_reduction(net):
    x, window = net.floats(1, 3, 4, 5), ops.Window((4, 5))
    pools = [ops.MaxPool(window), ops.MeanPool(window, np.array([[20]]))]
    graph = net.after(prepare, *(net.windowed(pool, x) for pool in pools))
    assert labels(graph) == ["ReduceMax", "ReduceMean"]


def test_passes_reach_into_a_recurrence(net):
    body = Builder()
    state, item = body.input((3,), FLOAT), body.input((3,), FLOAT)
    total = body.map(lambda a, b: ex.call("add", a, b), state, item)
    scan = ops.Scan(body.graph(body.map(lambda x: ex.call("tanh", x), total)), 1)
    graph = net.after(both, net.add(scan, net.floats(3), net.floats(5, 3)))
    assert labels(graph.nodes[0].op.body) == ["Elementwise"]


@pytest.mark.parametrize(
    ("reverse", "step", "stored"), [(False, 4, 1), (True, 0, 1), (False, 0, 2), (True, 4, 2)]
)
def test_the_last_step_of_a_recurrence_is_its_state(net, reverse, step, stored):
    body = Builder()
    total = body.map(lambda a, b: ex.call("add", a, b), *(body.input((3,), FLOAT) for _ in "si"))
    scan = ops.Scan(body.graph(total, total), 1, reverse)
    _, sequence = net.add_all(scan, net.floats(3), net.floats(5, 3))
    graph = net.after(prepare, net.add(ops.Slice((step, 1), (1, 1), (1, 2)), sequence))
    assert len(graph.nodes[0].outputs) == stored


def test_taps_that_only_see_padding_go(net):
    graph = net.after(prepare, net.conv(net.floats(1, 3, 1, 5), 4))
    assert [n.op.window.size for n in graph.nodes if isinstance(n.op, ops.Conv)] == [(1, 3)]


@pytest.mark.parametrize("seed", range(60))
def test_wide_padding_around_a_short_signal(net, seed):
    length, size, stride, dilation = np.random.default_rng(seed).integers(1, 5, 4).tolist()
    missing = max((size - 1) * dilation + 1 - length, 0) + seed % 3
    before = seed % (missing + 1)
    window = ops.Window((size, 1), (stride, 1), (dilation, 1), (before, 0), (missing - before, 0))
    assert len(work(net.after(prepare, net.conv(net.floats(1, 2, length), 2, window)))) == 1
