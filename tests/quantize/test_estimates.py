"""The parts that guide the choices. A fault in them costs accuracy without failing loudly."""

import numpy as np
import pytest

from onnx2mcu.ir import ops
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.passes import prepare
from onnx2mcu.quantize.calibrated.ranges import Extremes, Tails
from onnx2mcu.quantize.calibrated.sensitivity import Sensitivity
from onnx2mcu.quantize.rounding import WeightRoom, best_rounding, least_steps, nearest
from onnx2mcu.quantize.stacks import run_stacks
from quantize.quantizing import Net, classifier, normal, recurrent
from support.random_graphs import float_graph, random_inputs


def stacked(samples):
    return [np.stack(column) for column in zip(*samples, strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_stacks_give_what_single_samples_give(seed):
    graph = prepare(float_graph(seed))
    samples = random_inputs(graph, seed, 3)
    wanted = stacked([run_graph(graph, sample) for sample in samples])
    for got, want in zip(run_stacks(graph, stacked(samples)), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def attention():
    net = Net()
    x = net.layer(net.floats(1, 9, 9, 4), 6, ops.Window((3, 2), (2, 1), (1, 2), (1, 0)), groups=2)
    x = net.add(ops.MeanPool(ops.Window((2, 2)), np.full((3, 6), 4)), x)
    x = net.add(ops.Normalize((3,), 1e-5), net.add(ops.Pad((0, 1, 0, 0), (0,) * 4), x))
    scores = net.add(ops.MatMul(), x, net.transpose(net.layer(x, 6), (0, 1, 3, 2)))
    return net.model(net.add(ops.Softmax(3, log=True), scores))


@pytest.mark.parametrize("make", [classifier, recurrent, attention])
def test_sensitivity_predicts_the_effect_of_noise_at_the_input(make):
    model, size = make(), 1e-3
    graph, (x,) = model.graph, model.graph.inputs
    (clean,), (noise,) = stacked(normal(model, 256)), stacked(normal(model, 256, 1, size))
    sensitivity = Sensitivity()
    sensitivity.observe(graph, [clean], {graph.outputs[-1]: np.ones(())}, seed=0)
    change = run_stacks(graph, [clean + noise])[-1] - run_stacks(graph, [clean])[-1]
    predicted = sensitivity.by_cell(x, (1,) * x.rank).item() * size**2
    assert predicted == pytest.approx(np.square(change).sum(), rel=0.3)


def test_few_samples_give_a_range_that_holds_unseen_values():
    rng, seen = np.random.default_rng(0), Extremes((200,), (200,))
    for _ in range(4):
        seen.observe(rng.normal(size=(4, 200)).astype(FLOAT))
    limits = Tails.fit(seen, -np.inf, np.inf).best_limits(255)
    assert np.mean(rng.normal(size=(500, 200)) > limits[0]) < 0.003
    assert np.median(limits) < 7


def test_compensated_rounding_beats_nearest_on_unseen_correlated_inputs():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1, 4000, 6)) @ rng.normal(size=(6, 48)) + rng.normal(0, 0.3, (4000, 48))
    weights, room = rng.normal(size=(1, 8, 48)), WeightRoom(127)

    def error(whole, steps):
        return np.square(rows[0, 2000:] @ (whole * steps[..., None] - weights)[0].T).sum()

    plain = least_steps(weights, room)
    whole, steps = best_rounding(weights, rows[:, :2000], np.zeros((1, 2000, 8)), 2000, room)
    assert np.abs(whole).max() <= 127
    assert error(whole, steps) < error(nearest(weights, plain, 127), plain) / 4
