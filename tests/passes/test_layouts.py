"""No copy remains where a view or rearranged weights will do."""

import math

import numpy as np
import pytest

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.types import INT8, INT64, Quant
from onnx2mcu.passes import finish, prepare
from support.small_networks import POINTWISE, Network, labels

ALONG_TIME = ops.Window((3, 1), before=(1, 0), after=(1, 0))


@pytest.fixture
def net():
    return Network()


def between_convolutions(graph):
    names = labels(graph, views=True)
    return names[names.index("Conv") + 1 : len(names) - 1 - names[::-1].index("Conv")]


STEPS = {
    "Elementwise": lambda net, x: net.call("max", x, net.by_channel(x)),
    "Concat": lambda net, x: net.add(ops.Concat(1), x, x),
    "Slice": lambda net, x: net.add(
        ops.Slice((0, 1, 0, 0)[: x.rank], (1, 2, 1, 1)[: x.rank], (1, 2, *x.shape[2:])), x
    ),
    "Pad": lambda net, x: net.add(ops.Pad((0, 1, 1, 0)[: x.rank], (0,) * x.rank, 1.0), x),
    "Gather": lambda net, x: net.add(ops.Gather(2), x, constant([0, 0, 1, 3], INT64)),
    "Resample": lambda net, x: net.add(
        ops.Resample(2, np.array([[0, 1], [1, 2], [2, 4]]), net.random(3, 2)), x
    ),
    "ReduceMax": lambda net, x: net.add(ops.Reduce("max", (1,)), x),
    "Softmax": lambda net, x: net.add(ops.Softmax(1), x),
    "Normalize": lambda net, x: net.add(ops.Normalize(tuple(range(2, x.rank)), 0.1), x),
}


@pytest.mark.parametrize("label", STEPS)
def test_an_image_stays_channels_last(net, label):
    x = net.conv(STEPS[label](net, net.conv(net.floats(1, 3, 6, 5), 4)), 2)
    assert between_convolutions(net.after(prepare, x)) == [label]


@pytest.mark.parametrize("label", STEPS)
def test_a_signal_stays_channels_last_with_four_axes(net, label):
    x = net.conv(STEPS[label](net, net.conv(net.floats(1, 3, 9), 4, ALONG_TIME)), 2, ALONG_TIME)
    assert between_convolutions(net.after(prepare, x)) == [label]


def test_single_channels_are_joined_along_the_last_axis(net):
    x = net.floats(1, 3, 9)
    joined = net.add(ops.Concat(1), net.conv(x, 1, ALONG_TIME), net.conv(x, 1, ALONG_TIME))
    graph = net.after(prepare, net.conv(joined, 2, ALONG_TIME))
    assert between_convolutions(graph) == ["Conv", "Concat"]


def test_squeeze_and_excite_moves_nothing(net):
    x = net.conv(net.floats(1, 3, 6, 5), 4)
    gate = net.call("sigmoid", net.dense(net.add(ops.Reduce("mean", (2, 3)), x), 4))
    x = net.conv(net.call("mul", net.reshape(gate, (1, 4, 1, 1)), x), 2)
    steps = between_convolutions(net.after(prepare, x))
    assert steps == ["ReduceMean", "Dense", "Elementwise", "Elementwise"]


def test_flatten_folds_into_the_dense_layer_across_quantization(net):
    x = net.reshape(net.conv(net.floats(1, 1, 6, 5), 4), (1, 120))
    quant = Quant.of(0.25)
    x = net.add(ops.Dequantize(quant), net.add(ops.Quantize(quant, INT8), x))
    assert labels(net.after(prepare, net.dense(x, 3))) == [
        "Conv",
        "Quantize",
        "Dequantize",
        "Dense",
    ]


def test_a_channel_shuffle_folds_into_the_next_weights(net):
    x = net.reshape(net.conv(net.floats(1, 1, 4, 5), 6), (1, 2, 3, 4, 5))
    x = net.conv(net.reshape(net.transpose(x, (0, 2, 1, 3, 4)), (1, 6, 4, 5)), 1)
    assert labels(net.after(prepare, x)) == ["Conv", "Conv"]


def test_an_input_is_transposed_once_for_all_its_readers(net):
    x = net.floats(1, 3, 6, 5)
    y = net.call("add", x, net.conv(net.call("tanh", x), 3))
    graph = net.after(prepare, net.dense(net.conv(net.add(ops.Concat(1), y, x), 2), 2))
    assert labels(graph).count("Transpose") == 1


def test_a_transpose_that_moves_data_is_kept(net):
    x = net.transpose(net.floats(3, 3), (1, 0))
    assert labels(net.after(prepare, x)) == ["Transpose"]


def test_transposes_merge_and_cancel(net):
    x = net.floats(2, 3, 4)
    twice = net.transpose(net.transpose(x, (1, 2, 0)), (1, 2, 0))
    assert labels(net.after(prepare, twice)) == ["Transpose"]
    assert labels(net.after(prepare, net.transpose(twice, (1, 2, 0))), views=True) == []


def test_a_transpose_of_unit_axes_is_a_view(net):
    x = net.transpose(net.floats(1, 5, 1, 4), (2, 1, 3, 0))
    assert labels(net.after(prepare, x), views=True) == ["Reshape"]


@pytest.mark.parametrize("seed", range(100))
def test_any_chain_of_transposes_and_reshapes(net, seed):
    rng = np.random.default_rng(seed)

    def rearranged(x):
        for _ in range(rng.integers(1, 5)):
            factors = rng.permutation([2, 2, 3, 3, 1])
            cuts = sorted(rng.integers(0, 6, rng.integers(0, 4)))
            x = net.reshape(x, [int(math.prod(part)) for part in np.split(factors, cuts)])
            x = net.transpose(x, rng.permutation(x.rank))
        return x

    x = rearranged(net.floats(6, 6))
    y = net.call("sub", x, net.reshape(rearranged(net.floats(4, 9)), x.shape))
    graph = net.after(prepare, net.add(ops.CumSum(int(rng.integers(y.rank))), y), x)
    for node in graph.nodes:
        if isinstance(node.op, ops.Transpose):
            order = np.arange(36).reshape(node.inputs[0].shape).transpose(node.op.perm)
            assert np.any(np.diff(order.ravel()) != 1)


def test_a_deep_graph_needs_no_recursion(net):
    x = net.floats(1, 2, 2, 2)
    for _ in range(600):
        x = net.call("tanh", net.call("add", x, net.conv(x, 2, POINTWISE)))
    graph = finish(prepare(net.graph(x)))
    assert labels(graph) == ["Transpose", *["Dense+Add"] * 600, "Transpose"]


def test_depth_to_space_is_one_copy_even_before_a_concat(net):
    skip = net.conv(net.floats(1, 1, 6, 6), 2)
    x = net.reshape(net.conv(net.floats(1, 1, 3, 3), 8), (1, 2, 2, 2, 3, 3))
    x = net.reshape(net.transpose(x, (0, 3, 4, 1, 5, 2)), (1, 2, 6, 6))
    graph = net.after(prepare, net.conv(net.add(ops.Concat(1), x, skip), 1))
    assert labels(graph).count("Transpose") == 1
