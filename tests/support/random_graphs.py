"""Seeded random IR graphs and inputs for property tests."""

import numpy as np

from onnx2mcu.ir.types import BOOL, FLOAT, INT8, limits
from support.random_float import FloatGraph
from support.random_integer import IntegerNetwork


def float_graph(seed):
    """A DAG over all the IR's operators, as the frontend writes them: channels first."""
    return FloatGraph(seed).build()


def integer_network(seed, dtype=INT8, dead_channels=False):
    """An image or 1-D network of integer layers, as the quantizer leaves them.

    With `dead_channels`, some rows and columns of weights are zero or saturate.
    """
    return IntegerNetwork(seed, dtype, dead_channels).build()


def random_inputs(graph, seed, count):
    """`count` samples, each a list with one array for each input. Integers span their type."""
    rng = np.random.default_rng(seed)

    def draw(shape, dtype):
        if dtype == FLOAT:
            return rng.uniform(-1, 1, shape)
        return rng.integers(*((0, 1) if dtype == BOOL else limits(dtype)), shape, dtype, True)

    return [[np.asarray(draw(*x.type), x.dtype) for x in graph.inputs] for _ in range(count)]
