"""Every pass keeps the reference's result on random graphs: integers exactly."""

import numpy as np
import pytest

from onnx2mcu import passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.rewrite import everywhere
from onnx2mcu.ir.types import FLOAT, INT8, INT16
from support.random_graphs import float_graph, integer_network, random_inputs


def check_each(steps, graph, seed):
    samples = random_inputs(graph, seed, 2)
    expected = [run_graph(graph, sample) for sample in samples]
    for step in steps:
        graph = everywhere(graph, step)
        for sample, wanted in zip(samples, expected, strict=True):
            for got, want in zip(run_graph(graph, sample), wanted, strict=True):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                tolerance = 1e-4 * max(1, np.abs(want).max()) if want.dtype == FLOAT else 0
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=str(step))


@pytest.mark.parametrize("seed", range(200))
def test_float_graphs(seed):
    check_each([*passes.PREPARE, *passes.FINISH], float_graph(seed), seed)


@pytest.mark.parametrize("seed", range(40))
def test_a_prepared_graph_can_be_prepared_again(seed):
    check_each([passes.prepare, passes.prepare], float_graph(seed), seed)


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
@pytest.mark.parametrize("seed", range(60))
def test_integer_networks(seed, dtype):
    check_each(passes.FINISH, integer_network(seed, dtype, dead_channels=seed % 4 > 0), seed)


def test_the_generators_reach_every_operator():
    graphs = [*map(float_graph, range(200)), passes.finish(integer_network(0))]
    graphs += [passes.finish(integer_network(seed)) for seed in range(1, 10)]
    seen = {type(node.op).__name__ for graph in graphs for node in graph.nodes}
    # These come from one kind of model each, and have seeded tests of their own.
    special = {"Forest", "Recall", "Spectrum", "Suppress"}
    assert seen == set(ops.__all__) - {"Conversion", "Rearrangement", "Window"} - special


def test_integer_networks_have_outputs_that_vary():
    def varies(graph):
        first, second = (run_graph(graph, x)[0] for x in random_inputs(graph, 0, 2))
        return not np.array_equal(first, second)

    assert sum(varies(integer_network(seed)) for seed in range(40)) >= 38
