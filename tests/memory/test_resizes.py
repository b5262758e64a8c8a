"""Resize and Pad take their turns in a streamed chain."""

import numpy as np
import pytest

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.types import FLOAT, INT32
from support.c import assert_same, compile_graph, reference, run_folder
from support.planning import conv
from support.random_graphs import random_inputs


def resampled(builder, x, axis, count, taps):
    starts = np.linspace(0, x.shape[axis] - taps, count).astype(INT32)
    weights = np.random.default_rng(0).random((count, taps), FLOAT)
    return builder.add(ops.Resample(axis, np.add.outer(starts, range(taps)), weights), x)


def gathered(builder, x, axis, indices):
    return builder.add(ops.Gather(axis), x, constant(indices, INT32))


CHAINS = {
    "bilinear": lambda b, x: resampled(b, resampled(b, x, 1, 70, 2), 2, 20, 2),
    "antialiased": lambda b, x: resampled(b, resampled(b, x, 2, 5, 13), 1, 9, 14),
    "nearest": lambda b, x: gathered(b, gathered(b, x, 1, np.arange(96) // 2), 2, [0, 0, 5, 9]),
    "reflected": lambda b, x: gathered(b, x, 1, [2, 1, *range(48), 46, 45]),
    "padded": lambda b, x: b.add(ops.Pad((0, 5, 1, 0), (0, 3, 2, 1), 0.5), x),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_tensors_around_it_are_rings(name, tmp_path):
    builder = Builder()
    x = conv(builder, builder.input((1, 48, 16, 1), FLOAT), 4 if name == "antialiased" else 16)
    middle = CHAINS[name](builder, x)
    graph = builder.graph(builder.add(ops.Reduce("mean", (1, 2)), conv(builder, middle)))
    folder, samples = compile_graph(graph, tmp_path, optimize="ram"), random_inputs(graph, 0, 2)
    assert_same(run_folder(folder, samples), reference(graph, samples))
    assert len({layer["hook"] for layer in folder.manifest["layers"][:2]}) == 1
    assert folder.manifest["arena_bytes"] < x.nbytes
