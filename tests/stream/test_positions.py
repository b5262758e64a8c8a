"""A stream gives the windowed model's answers, and no graph computes what nothing reads."""

import numpy as np
import pytest

from onnx2mcu import InputError, passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.model import Stream
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import INT8, INT16
from quantize.quantizing import Net
from stream.sliding import TimeNet, calls_and_answers, least_stream, streamed
from support.c import as_model, assert_same, reference, run_in_c
from support.random_graphs import integer_network, random_inputs


def time_network(seed):
    net = TimeNet()
    graph = net.build(seed)
    return graph, least_stream(graph, net.time, times=1 + seed % 3)


def integer_case(seed):
    graph = passes.finish(integer_network(seed, (INT8, INT16)[seed % 2]))
    return graph, least_stream(graph, 1 + (seed % 3 == 0))


def assert_streams(graph, stream, run=reference, **options):
    calls, answers = calls_and_answers(graph, stream, 2 * stream.calls_per_window + 2)
    assert_same(run(streamed(graph, stream), calls, **options), answers)


@pytest.mark.parametrize("seed", range(40))
def test_each_call_answers_for_the_latest_window(seed):
    assert_streams(*time_network(seed))


@pytest.mark.parametrize("seed", range(12))
def test_integers_keep_their_bits(seed):
    assert_streams(*integer_case(seed))


@pytest.mark.parametrize("seed", range(6))
def test_the_c_does_the_same_in_a_poisoned_arena(seed):
    case = (time_network, integer_case)[seed % 3 == 2](seed)
    assert_streams(*case, run_in_c, optimize=("speed", "ram")[seed % 2])


@pytest.mark.parametrize("seed", range(40))
def test_trimming_keeps_the_result(seed):
    graph, _ = time_network(seed)
    trimmed = passes.for_each_call(as_model(graph), []).graph
    (sample,) = random_inputs(graph, seed, 1)
    assert_same([run_graph(trimmed, sample)], [run_graph(graph, sample)])


def chain(length, *windows):
    net = TimeNet()
    net.time, x = 1, net.floats(1, length, 1, 2)
    for number, window in enumerate(windows):
        x = net.named(f"conv{number}").layer(x, 2, net.window(*window))
    return net.named("head"), x


def computed(graph):
    convs = [n for n in graph.nodes if isinstance(n.op, ops.Conv) and n.origin.name != "head"]
    return [(node.origin.positions, node.output.shape[1]) for node in convs]


CAUSAL = [(3, 1, dilation, 2 * dilation) for dilation in (1, 2, 4)]


def test_the_last_step_of_a_causal_network_needs_only_its_tree():
    net, x = chain(48, *CAUSAL)
    graph = passes.for_each_call(net.model(net.last(x)), []).graph
    assert computed(graph) == [("", 7), ("", 3), ("", 1)]


def test_a_causal_network_computes_one_new_position_in_each_layer():
    net, x = chain(48, *CAUSAL)
    model = streamed(net.graph(net.last(x)), Stream(0, 1, 1, 48))
    assert computed(model.graph) == [("new", 1)] * 3
    assert sorted(x.shape[0] for x in model.graph.inputs[2:]) == [2, 4, 8]


def test_padded_edges_are_computed_again_and_nothing_else():
    net, x = chain(40, (3, 1, 1, 1, 1), (3, 1, 1, 1, 1))
    model = streamed(net.graph(net.flat(x)), Stream(0, 1, 2, 40))
    assert computed(model.graph) == [("edge", 1), ("new+edge", 3), ("edge", 2), ("new+edge", 4)]


def test_what_follows_a_global_operator_is_whole_and_a_notice_names_it():
    net, x = chain(40, (3,))
    centred = net.call("sub", x, net.named("level").mean(x))
    model = streamed(net.graph(net.named("late").layer(centred, 2)), Stream(0, 1, 1, 40))
    assert computed(model.graph) == [("new", 1), ("whole", 38)]
    assert "layer 'level' depends on the whole window" in model.notices[0]


def test_what_another_input_changes_is_not_kept():
    net = Net()
    x, gain = net.floats(1, 12, 1, 2), net.floats(1, 1, 1, 2)
    y = net.layer(net.call("mul", net.layer(x, 2), gain), 2, ops.Window((3, 1)))
    assert_streams(net.graph(y), Stream(0, 1, 1, 12))


def test_two_inputs_move_at_their_own_rates():
    net = Net()
    fast, slow = net.floats(1, 16, 1, 2), net.floats(1, 8, 1, 2)
    joined = net.call("add", net.layer(fast, 2, ops.Window((2, 1), (2, 1))), slow)
    graph = net.graph(net.layer(joined, 2, ops.Window((3, 1))))
    model = passes.for_each_call(as_model(graph), [Stream(0, 1, 2, 16), Stream(1, 1, 1, 8)])
    ((a, b),) = random_inputs(graph, 0, 1)
    calls = list(zip(np.split(a, 8, 1), np.split(b, 8, 1), strict=True))
    assert_same(reference(model, calls)[-1:], [run_graph(graph, [a, b])])
    assert computed(model.graph) == [("new", 1)] * 2


def test_a_step_against_the_strides_is_refused_with_those_that_fit():
    net, x = chain(48, (3, 2), (3, 3))
    with pytest.raises(InputError, match=r"'conv1' on.* multiple of 6: 6, 12, 18, 24, \.\.\. 48"):
        streamed(net.graph(x), Stream(0, 1, 4, 48))
