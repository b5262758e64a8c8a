"""What the quantizer's tests share: small channels-last networks, and their measured noise."""

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.judge import RIGHT, Collector
from onnx2mcu.quantize.stacks import all_nodes
from support.small_networks import POINTWISE, SAME, Network


class Net(Network):
    def layer(self, x, outputs, window=POINTWISE, gains=1.0, groups=1, **clamp):
        """`gains` scales each output channel."""
        shape = (outputs, *window.size, x.shape[3] // groups)
        sizes = np.broadcast_to(gains, outputs).astype(FLOAT)
        weights = self.random(*shape) * (2 * sizes / np.prod(shape[1:]) ** 0.5)[:, None, None, None]
        bias = self.random(outputs) * sizes / 4
        return self.add(ops.Conv(weights.astype(FLOAT), bias, window, groups, **clamp), x)

    def matrix(self, x, weights, **fields):
        rows = np.asarray(weights, FLOAT)
        return self.add(ops.Conv(rows[:, None, None], np.zeros(len(rows), FLOAT), **fields), x)

    def cell(self, frame, state):
        mixed = self.call(
            "add", self.layer(frame, state.shape[3]), self.layer(state, state.shape[3], gains=0.5)
        )
        return self.call("tanh", mixed)

    def model(self, *outputs, states=()):
        graph = self.graph(*outputs)
        return as_model(graph, states)


def as_model(graph, states=()):
    inputs = tuple(Port(f"x{i}", x.shape, x.dtype) for i, x in enumerate(graph.inputs))
    outputs = tuple(Port(f"y{i}", y.shape, y.dtype) for i, y in enumerate(graph.outputs))
    return Model(graph, inputs, outputs, tuple(states))


def classifier():
    net = Net()
    x = net.named("stem").layer(net.floats(1, 12, 12, 3), 16, SAME, low=0)
    x = net.named("depthwise").layer(x, 16, SAME, groups=16, low=0)
    x = net.named("pool").add(ops.MaxPool(ops.Window((2, 2), (2, 2))), x)
    x = net.named("mix").layer(x, 24, low=0)
    x = net.named("mean").add(ops.Reduce("mean", (1, 2)), x)
    x = net.named("logits").layer(x, 5, gains=2.0)
    return net.model(net.named("scores").add(ops.Softmax(3), x))


def recurrent():
    body, net = Net(), Net()
    state, frame = body.floats(1, 1, 1, 8), body.floats(1, 1, 1, 3)
    result = body.named("cell").cell(frame, state)
    scan = ops.Scan(body.graph(result, result), carried=1)
    frames = net.floats(10, 1, 1, 1, 3)
    start = constant(np.zeros(state.shape, FLOAT))
    return net.model(*net.named("loop").add_all(scan, start, frames))


def normal(model, count, seed=0, spread=1.0, mean=0.0):
    rng = np.random.default_rng([1, seed])
    return [
        [(rng.normal(size=port.shape) * spread + mean).astype(port.dtype) for port in model.inputs]
        for _ in range(count)
    ]


def outputs_of(model, samples):
    """The float outputs of all samples, as one vector."""
    rows = run_model(model, samples)
    return np.concatenate([y.ravel() for row in rows for y in row if y.dtype == FLOAT]).astype(
        float
    )


def sqnr(model, quantized, samples):
    want, got = outputs_of(model, samples), outputs_of(quantized, samples)
    return 10 * np.log10((want @ want + 1e-30) / ((got - want) @ (got - want) + 1e-30))


def weakest(model, quantized, samples):
    """What the judge says of the weakest part, on these samples."""
    collector = Collector([model.outputs[index] for index in model.public_outputs])
    for want, got in zip(run_model(model, samples), run_model(quantized, samples), strict=True):
        collector.add(want, got)
    return collector.verdict(RIGHT).sqnr


def layers(model):
    return [node for node in all_nodes(model.graph) if isinstance(node.op, ops.Conv)]


def last_named(model, name):
    return [node for node in all_nodes(model.graph) if node.origin.name == name][-1]
