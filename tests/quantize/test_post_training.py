import tracemalloc
from collections.abc import Sequence

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.model import State
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT64, UINT8
from onnx2mcu.passes import prepare
from onnx2mcu.quantize import float_islands, quantize
from quantize.quantizing import (
    Net,
    as_model,
    classifier,
    last_named,
    layers,
    normal,
    outputs_of,
    recurrent,
    sqnr,
    weakest,
)
from support.random_graphs import float_graph, random_inputs
from support.small_networks import SAME

FLOORS = [("int8", 30), ("int16", 60)]


@pytest.mark.parametrize(("mode", "floor"), FLOORS)
def test_a_classifier_runs_in_integers_with_exponents(mode, floor):
    model = classifier()
    result = quantize(model, normal(model, 16), mode)
    graph = result.model.graph
    assert sqnr(model, result.model, normal(model, 32, seed=1)) > floor
    assert all(x.dtype != FLOAT for node in graph.nodes for x in node.inputs + node.outputs)
    assert result.model.outputs[0].quant.exponent is not None
    for node in layers(result.model):
        assert node.op.weights.dtype == mode
        assert node.op.weights.min() > np.iinfo(mode).min
        assert node.op.rescale.is_shift and node.output.quant.exponent is not None
    pool = last_named(result.model, "pool")
    assert pool.output.quant.same_as(pool.inputs[0].quant)


def test_int8_keeps_large_tensors_narrow_and_uses_all_of_a_byte_after_relu():
    model = classifier()
    result = quantize(model, normal(model, 16), "int8").model
    assert result.graph.inputs[0].dtype == INT8
    for name in ("stem", "depthwise"):
        output = last_named(result, name).output
        assert (output.dtype, output.quant.zero_point) == (INT8, -128)
    assert last_named(result, "logits").output.dtype == INT16


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_stay_close_to_float(seed):
    model = as_model(prepare(float_graph(seed)))
    samples = random_inputs(model.graph, seed, 16)
    for mode, floor in [("int8", 20), ("int16", 45)]:
        assert sqnr(model, quantize(model, samples, mode).model, samples) > floor


def test_the_reported_noise_is_that_of_the_model():
    model = classifier()
    samples = normal(model, 16)
    result = quantize(model, samples, "int8")
    measured = weakest(model, result.model, samples)
    assert result.noise["scores"].sqnr == pytest.approx(measured, abs=0.5)
    assert result.verdict.sqnr == pytest.approx(
        weakest(model, result.model, normal(model, 64, 1)), abs=4
    )
    assert set(result.noise) == {node.origin.name for node in model.graph.nodes}
    assert all(20 < layer.sqnr < 60 and layer.clipped < 1e-3 for layer in result.noise.values())


def test_two_runs_give_the_same_layers():
    model = classifier()
    first, second = (layers(quantize(model, normal(model, 16), "int8").model) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        assert np.array_equal(one.op.weights, other.op.weights)
        assert np.array_equal(one.op.bias, other.op.bias)


def test_int16_has_headroom_for_nearly_twice_what_it_saw():
    model = classifier()
    result = quantize(model, normal(model, 16), "int16")
    assert sqnr(model, result.model, normal(model, 16, spread=1.8)) > 60


def test_one_sample_is_enough_for_whoever_accepts_any_result():
    model = classifier()
    result = quantize(model, normal(model, 1), "int8", min_sqnr=0)
    assert sqnr(model, result.model, normal(model, 8, 1)) > 20


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_constant_samples_give_their_own_answer(mode):
    model = classifier()
    samples = normal(model, 4, spread=0)
    assert sqnr(model, quantize(model, samples, mode, min_sqnr=0).model, samples) > 30


@pytest.mark.parametrize("high", [np.inf, 6.0])
def test_channels_of_unlike_size_are_equalized(high):
    net, sizes = Net(), np.geomspace(0.002, 8, 16)
    x = net.layer(net.floats(1, 12, 12, 8), 16, gains=sizes, low=0, high=high)
    model = net.model(net.matrix(x, net.random(4, 16) / np.minimum(sizes, 2)))
    result = quantize(model, normal(model, 16), "int8").model
    assert layers(result)[0].output.dtype == INT8
    assert sqnr(model, result, normal(model, 8, seed=1)) > 32


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_relu6_holds_in_every_equalized_channel(mode):
    net = Net()
    x = net.matrix(net.floats(1, 16, 16, 1), [[0.1], [1], [3], [30]], low=0, high=6)
    model = net.model(net.matrix(x, np.diag([1, 0.5, 0.25, 0.125])))
    result = quantize(model, normal(model, 16), mode).model
    ((y,),) = run_model(result, [[np.full((1, 16, 16, 1), 3, FLOAT)]])
    np.testing.assert_allclose(y[0, 0, 0], [0.3, 1.5, 1.5, 0.75], atol=0.04)


def test_gains_pass_through_sums_concats_shuffles_and_gates():
    net, sizes = Net(), np.geomspace(0.01, 1, 8)
    x = net.floats(1, 8, 8, 4)
    summed = net.call("add", net.layer(x, 8, SAME, sizes), net.layer(x, 8, gains=sizes))
    gated = net.call("mul", net.layer(x, 8, gains=sizes), net.call("sigmoid", net.layer(x, 8)))
    joined = net.reshape(net.add(ops.Concat(3), summed, gated), (1, 8, 8, 2, 8))
    shuffled = net.reshape(net.transpose(joined, (0, 1, 2, 4, 3)), (1, 8, 8, 16))
    model = net.model(net.matrix(shuffled, net.random(4, 16) / np.repeat(sizes, 2)))
    assert sqnr(model, quantize(model, normal(model, 16), "int8").model, normal(model, 8, 1)) > 30


def test_dead_weights_become_rows_of_zeros():
    net = Net()
    x = net.layer(net.floats(1, 8, 8, 8), 6, gains=[1, 1e-12, 1, 1e-12, 1e-3, 1], low=0)
    model = net.model(net.matrix(x, [[1, 1, 1, 1, 1e3, 1]]))
    first = layers(quantize(model, normal(model, 16), "int8").model)[0].op
    assert first.weights.any(axis=(1, 2, 3)).tolist() == [True, False, True, False, True, True]


@pytest.mark.parametrize("divisor", [1, 255])
def test_pixel_bytes_go_in_unchanged(divisor):
    model = classifier()
    pixels = np.random.default_rng(0).integers(3, 240, (8, 1, 12, 12, 3))
    result = quantize(model, [[(image / divisor).astype(FLOAT)] for image in pixels], "int8").model
    every = np.arange(256)
    assert np.array_equal(result.inputs[0].to_stored(every / divisor, INT8), every - 128)


@pytest.mark.parametrize("reader", ["dense", "scaler", "scaler and padded conv"])
def test_features_of_unlike_ranges_get_a_scale_each(reader):
    net, mean, spread = Net(), np.array([1013, 0, 20, 3.3]), np.array([8, 0.001, 5, 0.02])
    x = net.floats(1, 6, 1, 4)
    if reader == "dense":
        weights = net.random(5, 1, 1, 4) / spread.astype(FLOAT)
        y = net.add(ops.Conv(weights, (-weights[:, 0, 0] @ mean).astype(FLOAT)), x)
    else:
        y = net.map(
            lambda x, m, s: ex.call("div", ex.call("sub", x, m), s),
            x, constant(mean, FLOAT), constant(spread, FLOAT),
        )  # fmt: skip
        y = net.layer(y, 5) if reader == "scaler" else net.layer(y, 5, SAME)
    model = net.model(y)
    result = quantize(model, normal(model, 32, 0, spread, mean), "int8").model
    assert (result.graph.inputs[0].dtype, result.inputs[0].quant.axis) == (INT8, 3)
    assert sqnr(model, result, normal(model, 16, 1, spread, mean)) > 30
    assert "unlike ranges" in result.notices[0]


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_an_attention_mask_sets_no_range(mask):
    net = Net()
    masked = net.call("add", net.floats(4, 4), constant(np.triu(np.full((4, 4), mask), 1), FLOAT))
    model = net.model(net.add(ops.Softmax(1), masked))
    result = quantize(model, normal(model, 16), "int8").model
    assert sqnr(model, result, normal(model, 8, seed=1)) > 30
    assert result.notices == ()


def test_infinite_activations_draw_a_notice():
    net = Net()
    model = net.model(net.named("logarithm").call("log", net.floats(1, 8)))
    notice = quantize(model, normal(model, 8), "int8").model.notices[0]
    assert "'logarithm'" in notice and "NaN" in notice


@pytest.mark.parametrize(("mode", "floor"), FLOORS)
def test_a_recurrence_carries_int16(mode, floor):
    model = recurrent()
    result = quantize(model, normal(model, 16), mode).model
    body = last_named(result, "loop").op.body
    assert body.inputs[0].dtype == INT16
    assert body.inputs[0].quant.same_as(body.outputs[0].quant)
    assert not float_islands(result)
    assert sqnr(model, result, normal(model, 8, seed=1)) > floor


@pytest.mark.parametrize(("mode", "floor"), FLOORS)
def test_both_ends_of_a_state_have_one_int16_format(mode, floor):
    net = Net()
    state = net.cell(net.floats(1, 1, 1, 3), net.floats(1, 1, 1, 8))
    model = net.model(net.layer(state, 4), state, states=[State(1, 1)])
    result = quantize(model, normal(model, 32), mode).model
    assert result.graph.inputs[1].dtype == result.graph.outputs[1].dtype == INT16
    assert result.inputs[1].quant.same_as(result.outputs[1].quant)
    assert sqnr(model, result, [sample[:1] for sample in normal(model, 40, seed=1)]) > floor


def test_an_operator_without_an_integer_form_is_a_named_island():
    net = Net()
    x = net.layer(net.floats(1, 4, 3, 4), 4)
    model = net.model(net.layer(net.named("product").add(ops.Reduce("prod", (2,)), x), 3))
    result = quantize(model, normal(model, 32), "int16").model
    kinds = [type(node.op) for node in result.graph.nodes]
    assert kinds == [ops.Conv, ops.Dequantize, ops.Reduce, ops.Quantize, ops.Conv]
    assert "'product'" in float_islands(result)[0]
    assert sqnr(model, result, normal(model, 8, seed=1)) > 55


def test_integer_ports_keep_their_types():
    net = Net()
    pixels = net.map(lambda x: ex.cast(x, FLOAT), net.input((1, 4, 4, 3), UINT8))
    scores = net.layer(pixels, 4)
    model = net.model(scores, net.add(ops.ArgReduce(3), scores))
    samples = random_inputs(model.graph, 0, 8)
    result = quantize(model, samples, "int8").model
    assert (result.graph.inputs[0].dtype, result.graph.outputs[1].dtype) == (UINT8, INT64)
    assert result.inputs[0].quant is result.outputs[1].quant is None
    assert "'x0', 'y1'" in result.notices[0]
    assert sqnr(model, result, samples) > 38


def test_a_quantized_model_is_left_alone():
    model = classifier()
    once = quantize(model, normal(model, 4), "int8").model
    twice = quantize(once, normal(model, 4), "int16")
    assert twice.model.graph is once.graph and twice.verdict is None
    assert "already quantized" in twice.model.notices[-1]


def test_an_input_or_a_constant_may_be_an_output():
    net = Net()
    x = net.floats(2, 3)
    model = net.model(x, constant([1.5, 2.25], FLOAT), x)
    samples = normal(model, 8)
    got = outputs_of(quantize(model, samples, "int16").model, samples)
    np.testing.assert_allclose(got, outputs_of(model, samples), atol=1e-3)


class Lazy(Sequence):
    def __init__(self, model, count):
        self.model, self.count = model, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return normal(self.model, 1, seed=index)[0]


def test_memory_does_not_grow_with_the_samples():
    net = Net()
    model = net.model(net.layer(net.floats(1, 8, 8, 8), 8))
    peaks = []
    for count in (300, 3000):
        tracemalloc.start()
        quantize(model, Lazy(model, count), "int8")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_progress_runs_to_the_end_of_each_task():
    model, last = classifier(), {}
    quantize(model, normal(model, 4), "int8", progress=lambda task, *at: last.update({task: at}))
    assert len(last) == 5 and all(done == total for done, total in last.values())
