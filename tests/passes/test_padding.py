"""Channels are padded to vectors only where that changes no result."""

import pytest

from kernels.conv_cases import SAME, Cases
from onnx2mcu import passes
from onnx2mcu.ir import ops
from onnx2mcu.ir.types import INT8
from support.c import assert_same, reference
from support.random_graphs import integer_network, random_inputs


def channels(graph):
    return [node.output.shape[-1] for node in graph.nodes]


@pytest.mark.parametrize("seed", range(20))
def test_results_are_kept(seed):
    graph = passes.finish(integer_network(seed, INT8))
    padded, samples = passes.pad_channels(graph, 16, False), random_inputs(graph, seed, 2)
    assert_same(reference(padded, samples), reference(graph, samples))


@pytest.mark.parametrize(
    ("least_ram", "wanted"),
    [(False, [8, 32, 32, 32, 13, 13, 3]), (True, [8, 27, 27, 27, 13, 13, 3])],
)
def test_only_tensors_between_convolutions_grow_and_within_a_limit(least_ram, wanted):
    cases = Cases(0, INT8, INT8)
    x = cases.conv(cases.conv(cases.input((1, 6, 6, 3)), SAME, 5), SAME, 27)
    x = cases.builder.add(ops.MaxPool(SAME), cases.conv(x, SAME, 27, groups=27))
    x = cases.builder.add(
        ops.Slice((0, 0, 0, 12), (1, 1, 1, -1), (1, 6, 6, 13)), cases.conv(x, SAME, 13)
    )
    graph, samples = cases.builder.graph(cases.conv(x, SAME, 3)), cases.samples()
    padded = passes.pad_channels(graph, 16, least_ram)
    assert channels(padded) == wanted
    assert_same(reference(padded, samples), reference(graph, samples))
