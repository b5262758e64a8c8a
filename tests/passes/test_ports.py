"""--state and --channels-last."""

import numpy as np
import pytest

from onnx2mcu.errors import InputError
from onnx2mcu.ir import ops
from onnx2mcu.ir.model import Model, Port, State
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import INT32
from onnx2mcu.passes import prepare, with_channels_last, with_states
from support.random_graphs import random_inputs
from support.small_networks import SAME, Network, labels


def model_of(net, inputs, **outputs):
    graph = net.graph(*outputs.values())
    return Model(
        graph,
        tuple(Port(name, *x.type) for name, x in zip(inputs, graph.inputs, strict=True)),
        tuple(Port(name, *x.type) for name, x in outputs.items()),
    )


@pytest.fixture
def recurrent():
    net = Network()
    x, h, _ = net.floats(1, 3), net.floats(1, 3), net.input((1, 3), INT32)
    total = net.call("add", x, h)
    return model_of(net, ["x", "h", "count"], y=net.dense(total, 2), h_next=total, z=total)


def test_a_state_leaves_the_public_ports(recurrent):
    model = with_states(recurrent, [("h_next", "h")])
    assert model.states == (State(input=1, output=1),)
    assert model.public_inputs == model.public_outputs == [0, 2]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("hn", "h")], "no output 'hn'. Its outputs are: y, h_next, z"),
        ([("h_next", "h0")], "no input 'h0'. Its inputs are: x, h, count"),
        ([("h", "h_next")], "Write --state h_next:h"),
        ([("y", "h")], r"shape \[1, 2\] and the input \[1, 3\]"),
        ([("h_next", "count")], "float32 and the input int32"),
        ([("h_next", "h"), ("h_next", "x")], "output 'h_next' is already"),
        ([("h_next", "h"), ("z", "h")], "input 'h' is already"),
        ([("\x1b[2J", "h")], r"no output '\\x1b\[2J'"),
    ],
)
def test_bad_states_are_refused(recurrent, pairs, message):
    with pytest.raises(InputError, match=message):
        with_states(recurrent, pairs)


@pytest.mark.parametrize("channels", [1, 3])
def test_images_go_in_and_out_with_no_copy(channels):
    net = Network()
    x, skip = net.floats(1, channels, 6, 5), net.floats(1, 4, 6, 5)
    y = net.call("add", net.conv(net.call("tanh", x), 4), skip)
    before = model_of(net, ["x", "skip"], y=y, scores=net.dense(y, 2))
    model = with_channels_last(before)
    assert [port.shape for port in model.inputs] == [(1, 6, 5, channels), (1, 6, 5, 4)]
    assert [port.channels_last for port in model.outputs] == [True, False]
    graph = prepare(model.graph)
    assert "Transpose" not in labels(graph) and not model.notices
    (sample,) = random_inputs(before.graph, 0, 1)
    image, scores = run_graph(graph, [np.moveaxis(value, 1, 3) for value in sample])
    expected = run_graph(before.graph, sample)
    np.testing.assert_allclose(np.moveaxis(image, 3, 1), expected[0], atol=1e-5)
    np.testing.assert_allclose(scores, expected[1], atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_ports_that_are_already_channels_last_stay(channels):
    net = Network()
    x = net.floats(1, 6, 5, channels)
    first = net.reshape(x, (1, 1, 6, 5)) if channels == 1 else net.transpose(x, (0, 3, 1, 2))
    before = model_of(net, ["x"], y=net.transpose(net.conv(first, 4), (0, 2, 3, 1)))
    model = with_channels_last(before)
    assert (model.graph, model.inputs, model.outputs) == (
        before.graph,
        before.inputs,
        before.outputs,
    )
    assert "changed nothing" in model.notices[0]


def test_states_keep_their_shape():
    net = Network()
    total = net.windowed(
        ops.MaxPool(SAME), net.call("add", *(net.floats(1, 3, 6, 5) for _ in "xh"))
    )
    model = with_channels_last(with_states(model_of(net, "xh", y=total, g=total), [("g", "h")]))
    assert [port.channels_last for port in (*model.inputs, *model.outputs)] == [True, False] * 2
