"""Dead and constant channels go, and the bits stay."""

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import INT8, INT32, INT64, Quant
from onnx2mcu.passes.prune_channels import prune_channels
from support.small_networks import POINTWISE, SAME, Network

ZERO = -20


@pytest.fixture
def net():
    return Network()


def layer(net, x, outputs, window=POINTWISE, groups=1, bias=None, constants=(), unread=()):
    """A layer with a Relu. `constants` maps rows of zero weights to the value that they give."""
    shape = (outputs, *window.size, x.shape[3] // groups)
    weights = net.rng.integers(20, 128, shape, INT8) * net.rng.choice([-1, 1], shape).astype(INT8)
    weights[..., list(unread)] = 0
    biases = np.full(outputs, 8000, INT64) if bias is None else np.array(bias, INT64)
    for row in constants:
        weights[row], biases[row] = 0, (constants[row] - ZERO) * 256
    rescale = Rescale.by(np.full(outputs, 1 / 256), ZERO)
    return net.add(
        ops.Conv(
            weights, biases, window, groups, ZERO, rescale=rescale, pad_value=ZERO, dtype=INT8
        ),
        x,
    )


def widths(net, *outputs):
    graph = net.after(prune_channels, *outputs)
    return [node.output.shape[3] for node in graph.nodes if isinstance(node.op, ops.Conv)]


def image(net):
    return net.input((1, 5, 4, 3), INT8)


def test_constant_and_unread_channels_go(net):
    x = layer(net, image(net), 6, constants={1: 50})
    assert widths(net, layer(net, x, 3, unread=[4])) == [4, 3]


def test_a_channel_that_its_range_clamps_is_constant(net):
    x = layer(net, image(net), 3, bias=[0, -(10**6), 10**6])
    assert widths(net, layer(net, x, 2)) == [1, 2]


@pytest.mark.parametrize(("value", "kept"), [(ZERO, 3), (50, 4)])
def test_at_a_border_only_the_padding_value_is_constant(net, value, kept):
    x = layer(net, image(net), 4, constants={2: value})
    assert widths(net, layer(net, x, 2, SAME)) == [kept, 2]


@pytest.mark.parametrize(
    ("window", "value", "kept"), [(SAME, ZERO, 3), (SAME, 50, 4), (ops.Window((3, 3)), 50, 3)]
)
def test_through_a_depthwise_layer(net, window, value, kept):
    x = layer(net, layer(net, image(net), 4, constants={2: value}), 4, window, groups=4)
    assert widths(net, layer(net, x, 2)) == [kept, kept, 2]


def test_through_a_pool_a_mean_and_per_channel_arithmetic(net):
    x = layer(net, image(net), 4, constants={0: 50})
    x = net.add(ops.Reduce("sum", (1, 2), INT32), net.add(ops.MaxPool(SAME), x))
    divisors = constant([20, 30, 40, 50], INT32)
    x = net.map(lambda x, n: ex.cast(ex.call("div", x, n), INT8), x, divisors)
    assert widths(net, layer(net, x, 2)) == [3, 2]


def test_through_flatten_and_concat(net):
    x = image(net)
    x = net.add(
        ops.Concat(3), layer(net, x, 3, constants={0: 9}), x, layer(net, x, 2, constants={1: 7})
    )
    assert widths(net, layer(net, net.reshape(x, (1, 1, 1, x.size)), 2)) == [2, 1, 2]


def test_both_sides_of_an_add_keep_the_same_channels(net):
    x = layer(net, image(net), 4, constants={0: 9, 1: 9})
    y = layer(net, x, 4, constants={1: 5, 2: 5})
    total = net.map(lambda a, b: ex.call("max", a, b), x, y)
    assert widths(net, layer(net, total, 2)) == [3, 3, 2]


def test_an_output_keeps_all_its_channels(net):
    x = layer(net, image(net), 4, constants={2: 50})
    assert widths(net, layer(net, x, 2, constants={0: 1}), x) == [4, 2]


def test_a_layer_that_is_all_constant_keeps_one_channel(net):
    x = layer(net, image(net), 2, constants={0: 3, 1: 50})
    assert widths(net, layer(net, x, 2)) == [1, 2]


def test_scales_for_each_channel_are_cut_with_the_channels(net):
    made = layer(net, image(net), 3, constants={1: 50}).producer
    x = net.add(made.op, *made.inputs, quant=Quant.of([1, 2, 4], ZERO, axis=3))
    graph = net.after(prune_channels, layer(net, x, 2))
    assert graph.nodes[0].output.quant.scale.tolist() == [1, 4]


def test_float_layers_are_pruned_too(net):
    weights = net.random(4, 1, 1, 3)
    weights[1] = 0
    x = net.call("tanh", net.add(ops.Conv(weights, net.random(4)), net.floats(1, 5, 4, 3)))
    assert widths(net, net.add(ops.Conv(net.random(2, 1, 1, 4), net.random(2)), x)) == [3, 2]


@pytest.mark.parametrize(
    ("constants", "unread", "kept"),
    [
        ({0: 50, 4: 9, 8: 0}, [], [6, 6, 2]),
        ({0: 50}, [], [9, 6, 2]),
        ({}, [0, 3, 5], [9, 3, 2]),
        ({1: 50, 6: 3}, [2, 3], [4, 4, 2]),
    ],
)
def test_groups_go_whole_or_stay_of_one_size(net, constants, unread, kept):
    x = layer(net, layer(net, image(net), 9, constants=constants), 6, groups=3)
    assert widths(net, layer(net, x, 2, unread=unread)) == kept
