"""The expressions promise that nothing overflows or leaves a table: the sanitizers check it."""

import numpy as np
import pytest

from integer.lowered import DTYPES, applied, lowered, mapped
from integer.test_elementwise import CURVES, LINES, PAIRS, spread
from integer.test_operators import OPERATORS, normal
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.types import limits
from support.c import assert_c_matches

ROWS = [ops.Softmax(1), ops.Softmax(0, log=True), ops.Normalize((1,), 1e-5), ops.Normalize((0,), 0)]


def cases(style):
    shape = (50, 4)
    # A pole is accurate only on the input's own steps, which scales for each channel do not share.
    poles = [] if style == "channels" else ["sqrt", "log"]
    for function, low, high in map(CURVES.get, ["sigmoid", "hard_swish", "elu", *poles]):
        yield mapped(function), [spread(low, high, shape=shape)]
    for function in LINES.values():
        yield mapped(function), [spread(-3, 4, shape=shape)]
    for function in PAIRS.values():
        yield mapped(function), [spread(-3, 4, shape=shape), spread(-2, 2, 1, shape)]
    for op in OPERATORS.values():
        yield applied(op), [normal(2, 6, 5, 4)]
    for op in ROWS:
        yield applied(op), [5 * normal(9, 40)]
    yield applied(ops.MatMul()), [normal(5, 30), normal(30, 6)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("style", ["exponent", "channels"])
def test_every_form_gives_the_same_bits_in_c_on_extreme_inputs(style, dtype):
    graphs = [lowered(make, reals, dtype, style).graph for make, reals in cases(style)]
    parts = (
        [x for g in graphs for x in getattr(g, part)] for part in ("inputs", "nodes", "outputs")
    )
    graph, random, (least, most) = (
        Graph(*map(tuple, parts)),
        np.random.default_rng(0),
        limits(dtype),
    )
    pools = [[least], [most], [least, most], [0, 1], np.arange(least, most + 1)]
    samples = [[random.choice(pool, x.shape).astype(dtype) for x in graph.inputs] for pool in pools]
    assert_c_matches(graph, samples)
