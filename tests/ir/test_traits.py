"""What each operator says of itself is true of its numpy reference."""

from functools import cache

import numpy as np
import pytest

from onnx2mcu import passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.tags import BY_CLASS
from onnx2mcu.ir.traits import Channels, Effect, Kept
from onnx2mcu.ir.types import FLOAT, UINT32
from onnx2mcu.lowering.forms import FORMS
from quantize.quantizing import Net
from support.random_graphs import float_graph, random_inputs
from support.random_spectra import spectrum_graph

NAMES = sorted({*ops.__all__} - {"Conversion", "Rearrangement", "Window"})
each_operator = pytest.mark.parametrize("name", NAMES)


@cache
def examples():
    """For each operator, some nodes with the values of their inputs."""
    found = {name: [] for name in NAMES}
    for seed in range(120):
        graph = float_graph(seed)
        found_in(graph, seed, found)
    for seed in range(12):
        found_in(spectrum_graph(seed), seed, found)
    found_in(suppression(), 0, found)
    found_in(stumps(), 0, found)
    net = residual()
    found_in(passes.finish(net), 0, found)
    ring = Net()
    held, cursors = ring.floats(3, 2, 4), constant([2, 1], UINT32)
    found_in(ring.graph(ring.add(ops.Recall(0, 1, 2, 3, 1), held, cursors)), 0, found)
    return found


def stumps():
    net, leaves = Net(), np.float32([[1, -2], [0.5, 3], [0, 1]])
    tests = np.array([0, 2]), np.int32([0, 0]), np.array([True, False])
    links = np.array([[-1, -2], [-3, -1]]), np.arange(2)
    return net.graph(net.add(ops.Forest(*tests, *links, leaves, np.arange(2), 3), net.floats(4, 3)))


def suppression():
    net = Net()
    return net.graph(
        *net.add_all(ops.Suppress(4, 2, 0.5, 0), net.floats(1, 6, 4), net.floats(1, 2, 6))
    )


def residual():
    net = Net()
    x = net.floats(1, 3, 4, 2)
    return net.graph(net.call("mul", net.layer(x, 2), x))


def found_in(graph, seed, found):
    values = {}
    run_graph(graph, random_inputs(graph, seed, 1)[0], values.__setitem__)
    for node in graph.nodes:
        xs = [values.get(x, x.data) for x in node.inputs]
        own = found[type(node.op).__name__]
        if len(own) < 12 and all(x.size and np.isfinite(x).all() for x in xs):
            own.append((node, xs))


def cases(name):
    assert examples()[name]
    return examples()[name]


def variables(node):
    return [i for i, x in enumerate(node.inputs) if x.dtype == FLOAT and x.data is None]


@each_operator
def test_outputs_read_only_what_the_axis_maps_say(name):
    for node, xs in cases(name):
        y = node.op.run(*xs)[0]
        assert list(map(len, node.axis_maps)) == [x.ndim for x in xs]
        for i in variables(node):
            for place, axis in enumerate(node.axis_maps[i]):
                if axis.to is None:
                    continue
                size, at = xs[i].shape[place], y.shape[axis.to] // 2
                unread = np.setdiff1d(range(size), axis.reads(at, at + 1, size)).astype(int)
                spoiled = xs[i].copy()
                np.moveaxis(spoiled, place, 0)[unread] = 1000
                other = node.op.run(*xs[:i], spoiled, *xs[i + 1 :])[0]
                np.testing.assert_allclose(other.take(at, axis.to), y.take(at, axis.to), 1e-5, 1e-6)


@each_operator
def test_outputs_have_the_stated_effect_range_and_magnitude(name):
    for node, xs in cases(name):
        op, y = node.op, node.op.run(*xs)[0]
        bounds = [float(np.abs(x.astype(float)).max()) for x in xs]
        if y.dtype == FLOAT:
            assert not np.any(np.abs(y) > op.magnitude(node.inputs, bounds) * 1.0001)
            low, high = np.float32(op.output_range)
            assert not np.any((y < low) | (y > high))
        if op.effect.keeps_values:
            own = np.concatenate([*map(np.ravel, op.operands(xs)), np.array(op.fills, y.dtype)])
            assert np.isin(y[np.isfinite(y)], own).all()
        if op.effect is Effect.LINEAR:
            np.testing.assert_allclose(op.run(-2 * xs[0])[0], -2 * y, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "name", sorted({*NAMES} - {"Scan", "Dequantize", "Quantize", "ArgReduce", "Suppress"})
)
def test_the_gradient_predicts_a_small_change(name):
    rng, agreed = np.random.default_rng(0), []
    for node, given in cases(name):
        for i in variables(node) if node.outputs[0].dtype == FLOAT else ():
            xs = [*given[:i], rng.uniform(0.5, 1.5, given[i].shape).astype(FLOAT), *given[i + 1 :]]
            y, nudge = node.op.run(*xs)[0], rng.normal(0, 1e-3, xs[i].shape).astype(FLOAT)
            change = node.op.run(*xs[:i], xs[i] + nudge, *xs[i + 1 :])[0] - y
            weights = change * np.float32(1e3)
            back = node.op.gradient(i, [x[None] for x in xs], y[None], weights[None])
            assert back.shape == (1, *xs[i].shape)
            agreed.append(
                np.sum(back * nudge) == pytest.approx(np.sum(weights * change), 0.05, 1e-6)
            )
    # A kink may lie within the nudge.
    assert np.mean(agreed) >= 0.8


def test_each_sample_of_a_gather_has_its_own_indices():
    data, indices = np.zeros((2, 3), FLOAT), np.array([[0, 0], [-1, 1]])
    gradient = np.array([[1, 2], [4, 8]], FLOAT)
    back = ops.Gather(0).gradient(0, [data, indices], gradient, gradient)
    assert back.tolist() == [[3, 0, 0], [0, 8, 4]]


@each_operator
def test_kept_channels_can_be_dropped_and_repeated(name):
    for node, xs in cases(name):
        y = node.op.run(*xs)[0]
        lasts = [axes[-1] if axes else None for axes in node.axis_maps]
        if not all(isinstance(axis, Kept) and axis.to == y.ndim - 1 for axis in lasts):
            continue
        order = np.array([0, *[y.shape[-1] - 1] * 3])
        op = node.op.for_channels(Channels([order] * len(xs), order, (*y.shape[:-1], 4)))
        if op is not None:
            got = op.run(*(x[..., order] for x in xs))[0]
            np.testing.assert_allclose(got, y[..., order], 1e-5, 1e-6)


@each_operator
def test_every_operator_has_a_tag_and_an_integer_form(name):
    op = cases(name)[0][0].op
    assert type(op) in BY_CLASS
    assert type(op) in FORMS or op.effect in (Effect.MOVES, Effect.SELECTS) or op.subgraphs
