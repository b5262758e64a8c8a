"""Loops, and the other operators whose positions arrive at run time."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from onnx2mcu import passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import run_graph
from support.c import assert_same, reference, run_in_c
from support.onnx_graphs import OnnxGraph

FLOAT, INT32, INT64, BOOL = (
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
)
TURN = {"i": (INT64, []), "go": (BOOL, [])}


def body(g, inputs, build):
    """`build()` adds the body's nodes to `g`, and gives its outputs."""
    outer, first = g.nodes, len(g.nodes)
    g.nodes = list(outer)
    outputs = [helper.make_empty_tensor_value_info(g.Identity(y)) for y in build()]
    values = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    graph = helper.make_graph(g.nodes[first:], "body", values, outputs)
    g.nodes = outer
    return graph


def keras_loop(g):
    """As tf2onnx writes it: with a counter of its own, which ends the loop and picks the step."""
    x, context = g.input(6, 1, 3), g.input(1, 4)

    def cell():
        fed = g.Add(g.MatMul(g.Gather(x, "t"), g.weights(3, 4)), g.Relu(context))
        h, t = g.Tanh(g.Add(fed, g.MatMul("h", g.weights(4, 4)))), g.Add("t", np.int32(1))
        return g.Less(t, "steps"), t, "steps", h, h

    states = {"t": (INT32, []), "steps": (INT32, []), "h": (FLOAT, [1, 4])}
    starts = np.int32(0), np.int32(6), np.zeros((1, 4))
    graph = body(g, TURN | states, cell)
    return g.Loop(2**63 - 1, True, *starts, body=graph, outputs=4, name="loop")


def test_a_keras_loop_is_a_scan_of_its_cell_alone(front):
    g = OnnxGraph()
    t, _, last, every = keras_loop(g)
    graph, samples = front.matches(g, t, last, every).graph, g.samples()
    (scan,) = (node.op for node in graph.nodes if isinstance(node.op, ops.Scan))
    assert {x.dtype.kind for node in scan.body.nodes for x in node.inputs} == {"f"}
    assert_same(run_in_c(passes.finish(passes.prepare(graph)), samples), reference(graph, samples))


def test_a_loop_whose_state_grows_is_unrolled(front):
    g = OnnxGraph()
    x = g.input(2)
    graph = body(g, TURN | {"h": (FLOAT, None)}, lambda: ("go", g.Concat("h", g.Sin("h"), axis=0)))
    assert front.matches(g, g.Loop(3, True, x, body=graph, name="loop")).outputs[0].shape == (16,)


def test_a_loop_that_the_data_ends_is_refused_once(front):
    g = OnnxGraph()
    x = g.input()
    graph = body(g, TURN | {"h": (FLOAT, [])}, lambda: (g.Less("h", 9.0), g.Exp("h")))
    message = front.refusal(g.proto(g.Loop(5, True, x, body=graph, name="loop")))
    assert "fixed number of turns" in message and "problems" not in message


def test_a_scan_along_other_axes_and_backwards(front):
    g = OnnxGraph()
    start, x = g.input(2), g.input(2, 5)
    values = {"h": (FLOAT, [2]), "item": (FLOAT, [2])}
    graph = body(g, values, lambda: (g.Sin(g.Add("h", "item")), g.Mul("h", start)))
    outputs = g.Scan(
        start, x, body=graph, num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
        scan_output_axes=[-1], scan_output_directions=[1], outputs=2, name="scan",
    )  # fmt: skip
    front.matches(g, *outputs)


def test_a_slice_at_a_run_time_start(front):
    g = OnnxGraph()
    x, at = g.input(3, 10), g.input(dtype=np.int64)
    starts, ends = (
        g.Concat([row], g.Unsqueeze(g.Add(g.Mul(at, 2), extra), [0]), axis=0)
        for row, extra in ((1, 0), (3, 4))
    )
    data = g.samples(1)[0][0]
    proto = g.proto(g.Slice(x, starts, ends))
    graph = front.matches_on(proto, [[data, np.array(n)] for n in (0, 3, -3, -5)]).graph
    for outside in (4, -1, -2, -6):
        with pytest.raises(IndexOutOfRange):
            run_graph(graph, [data, np.array(outside)])
    assert "size along axis 1" in front.refusal(g.proto(g.Slice(x, starts, [3, 9])))


@pytest.mark.parametrize("time", [0, 1])
def test_reverse_sequence_with_run_time_lengths(front, time):
    g = OnnxGraph()
    lengths = g.input(4 - time, dtype=np.int64, low=1, high=3 + time)
    front.matches(
        g, g.ReverseSequence(g.input(3, 4, 2), lengths, time_axis=time, batch_axis=1 - time)
    )


@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 0), (2, 3, 0)])
def test_max_unpool(front, size, stride, pad):
    g = OnnxGraph()
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    y, where = g.MaxPool(g.input(2, 2, 7, 6), outputs=2, **window)
    mixed = g.Mul(y, g.weights(1, 1, (7 + 2 * pad - size) // stride + 1, 1))
    front.matches(g, g.MaxUnpool(mixed, where, [2, 2, 7, 6], **window))


def test_fused_layers_and_own_statistics(front):
    g, fused = OnnxGraph(), {"domain": "com.microsoft", "activation": "LeakyRelu"}
    x = g.input(2, 3, 4, 4)
    x = g.FusedConv(x, g.weights(3, 3, 1, 1), g.weights(3), x, activation_params=[0.3], **fused)
    parameters = g.weights(3), g.weights(3), np.zeros(3), np.ones(3)
    y, *running = g.BatchNormalization(x, *parameters, training_mode=1, outputs=3)
    y = g.FusedGemm(g.Flatten(y), g.weights(48, 2), g.weights(2), activation_alpha=0.2, **fused)
    front.matches(g, y, *running)
