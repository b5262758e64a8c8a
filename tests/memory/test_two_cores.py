from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from onnx2mcu import InputError, Options
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.plan import Halving
from onnx2mcu.ir.types import FLOAT, INT8
from onnx2mcu.passes import finish
from onnx2mcu.schedule import Offers, check_plan, plan_memory
from onnx2mcu.schedule.memory.checker import UnsafePlan
from onnx2mcu.targets import TARGETS, Placement
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator
from support.planning import add, conv, moved, residual_network
from support.random_graphs import integer_network, random_inputs

THREADS = """#include <pthread.h>
#include "net.h"
static void (*job)(void *, int);
static void *second(void *context) { job(context, 1); return 0; }
void net_parallel(void (*work)(void *, int), void *context) {
    pthread_t thread;
    job = work;
    pthread_create(&thread, 0, second, context);
    work(context, 0);
    pthread_join(thread, 0);
}
"""


def run_on_threads(folder, samples):
    (source := folder.path.parent / "threads.c").write_text(THREADS)
    flags = ["-fno-sanitize=all", "-fsanitize=thread", "-pthread", "-no-pie", "-DNET_OWN_PARALLEL"]
    return run_folder(folder, samples, [*flags, source])


def one_conv(shape, channels, size=3):
    builder = Builder()
    return builder.graph(conv(builder, builder.input(shape, FLOAT), channels, size))


def one_row_residual():
    builder = Builder()
    x = builder.input((1, 1, 9, 40), FLOAT)
    return finish(builder.graph(add(builder, x, conv(builder, x, 40))))


def grouped_batch():
    builder = Builder()
    weights = np.random.default_rng(0).normal(size=(20, 2, 2, 6)).astype(FLOAT)
    op = Conv(weights, np.ones(20, FLOAT), Window((2, 2)), groups=5)
    return builder.graph(builder.add(op, builder.input((3, 7, 7, 30), FLOAT)))


def on_two(graph, target="esp32"):
    return plan_memory(graph, (), Offers(TARGETS[target], Placement(), cores=2))


@pytest.mark.parametrize(
    ("make", "optimize", "cut"),
    [
        (residual_network, "speed", "rows"),
        (residual_network, "ram", ""),
        (one_row_residual, "speed", "channels"),
        (grouped_batch, "speed", "channels"),
    ],
)
def test_two_threads_give_the_same_result_with_no_race(make, optimize, cut, tmp_path):
    graph = make()
    samples = [[np.random.default_rng(0).normal(size=graph.inputs[0].shape).astype(FLOAT)]]
    with patch("onnx2mcu.schedule.halves.HAND_OVER", 0):
        folder = compile_graph(graph, tmp_path / "o", target="esp32s3", cores=2, optimize=optimize)
    assert any(f"{cut} on two cores" in layer["kernel"] for layer in folder.manifest["layers"])
    assert_same(run_on_threads(folder, samples), reference(graph, samples))


@pytest.mark.parametrize(("target", "seed"), [("esp32s3", 3), ("esp32p4", 3)])
def test_halves_of_the_chips_own_kernels_give_the_same_bits(target, seed, tmp_path):
    graph = finish(integer_network(seed, INT8))
    samples = random_inputs(graph, seed, 1)
    with (
        patch("onnx2mcu.schedule.halves.HAND_OVER", 0),
        patch("onnx2mcu.schedule.offers.HAND_OVER", 0),
    ):
        folder = compile_graph(graph, tmp_path / "o", samples, target=target, cores=2)
    assert any("two cores" in layer["kernel"] for layer in folder.manifest["layers"])
    assert_same(run_on_threads(folder, samples), reference(graph, samples))
    assert_same_on_emulator(folder)


@pytest.mark.parametrize(
    ("shape", "channels", "target", "cut"),
    [
        ((1, 2, 2, 4), 4, "esp32", None),
        ((1, 32, 32, 8), 3, "esp32", "rows"),
        ((1, 3, 8, 32), 32, "esp32s3", "channels"),
        # The ESP32's cores would each fetch all the weights.
        ((1, 4, 4, 24), 32, "esp32", "channels"),
    ],
)
def test_the_cut_follows_the_cycles(shape, channels, target, cut):
    (kernel,) = on_two(one_conv(shape, channels), target).kernels.values()
    assert f"{cut} on two cores" in kernel.label if cut else not kernel.halves


def test_the_checker_catches_races():
    builder = Builder()
    x = builder.input((1, 32, 32, 8), FLOAT)
    plan = on_two(builder.graph(add(builder, x, x))).plan
    (stage,), (node,) = plan.stages, plan.graph.nodes
    assert plan.places[x] == plan.places[node.output] and stage.needs[node].halving
    check_plan(plan)

    def halved(halving):
        needs = {node: stage.needs[node]._replace(scratch=16, halving=halving)}
        changes = {"stages": (replace(stage, needs=needs),), "scratch": {node: plan.size}}
        return replace(plan, size=plan.size + 16, **changes)

    check_plan(halved(Halving(None, (range(8), range(8, 16)))))
    for broken, words in (
        (halved(Halving(None, (range(12), range(8, 16)))), "race"),
        (halved(Halving(None, (range(8), range(8, 24)))), "lacks scratch"),
        (halved(Halving(4, (range(0), range(0)))), "no such channels"),
        (moved(replace(plan, size=2 * plan.size), node.output, offset=1024), "race"),
    ):
        with pytest.raises(UnsafePlan, match=words):
            check_plan(broken)


@pytest.mark.parametrize(("target", "cores"), [("esp32c3", 2), ("portable", 2), ("esp32", 3)])
def test_cores_that_the_chip_lacks_are_refused(target, cores):
    with pytest.raises(InputError, match="--cores"):
        Options(target=target, cores=cores)
