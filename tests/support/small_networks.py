"""Writes small IR graphs by hand, in the frontend's style."""

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Origin
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, along
from support.random_graphs import random_inputs

SAME = ops.Window((3, 3), before=(1, 1), after=(1, 1))
POINTWISE = ops.Window()


class Network(Builder):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def named(self, name):
        self.origin = Origin(name, (name,))
        return self

    def floats(self, *shape):
        return self.input(shape, FLOAT)

    def random(self, *shape):
        return self.rng.normal(0, 0.5, shape).astype(FLOAT)

    def by_channel(self, x):
        return constant(along(self.random(x.shape[1]), 1, x.rank))

    def call(self, name, *operands):
        tensors = [constant(x, FLOAT) if np.isscalar(x) else x for x in operands]
        return self.map(lambda *args: ex.call(name, *args), *tensors)

    def windowed(self, op, x):
        """A channels-last operator on [N, C, H, W] or [N, C, L]."""
        image = self.transpose(self.reshape(x, (*x.shape, 1)[:4]), (0, 2, 3, 1))
        result = self.transpose(self.add(op, image), (0, 3, 1, 2))
        return self.reshape(result, result.shape[: x.rank])

    def conv(self, x, outputs, window=SAME):
        weights = self.random(outputs, *window.size, x.shape[1])
        return self.windowed(ops.Conv(weights, self.random(outputs), window), x)

    def dense(self, x, outputs):
        rows = self.reshape(x, (1, x.shape[0], 1, x.size // x.shape[0]))
        op = ops.Conv(self.random(outputs, 1, 1, rows.shape[3]), self.random(outputs))
        return self.reshape(self.add(op, rows), (x.shape[0], outputs))

    def after(self, transform, *outputs):
        """The transformed graph, once it is seen to give the same results."""
        graph = self.graph(*outputs)
        result = transform(graph)
        for sample in random_inputs(graph, 0, 4):
            for got, want in zip(run_graph(result, sample), run_graph(graph, sample), strict=True):
                tolerance = 1e-4 if want.dtype == FLOAT else 0
                np.testing.assert_allclose(got, want, tolerance, tolerance)
        return result


def labels(graph, views=False):
    return [n.op.label for n in graph.nodes if views or not isinstance(n.op, ops.Reshape)]
