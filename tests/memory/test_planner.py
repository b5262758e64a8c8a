from dataclasses import replace

import pytest

from onnx2mcu import InputError, passes
from onnx2mcu.backend import families
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.ops import Concat, Expand, Reduce, Slice, Softmax
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.schedule import check_plan
from onnx2mcu.schedule.memory.checker import UnsafePlan
from onnx2mcu.targets import TARGETS
from support.c import assert_c_matches, run_in_c
from support.planning import ROW, add, conv, moved, needing, planned, residual_network
from support.random_graphs import float_graph, integer_network, random_inputs


def test_a_chain_needs_one_tensor_and_a_few_rows():
    builder = Builder()
    x = builder.input((1, 32, 16, 8), FLOAT)
    for size in (1, 3, 1, 3, 3, 1, 3):
        x = conv(builder, x, size=size)
    graph = builder.graph(x)
    assert planned(graph).size == (32 + 2) * ROW
    assert_c_matches(graph, random_inputs(graph, 0, 1))


def test_elementwise_work_is_in_place_unless_its_input_is_read_again():
    builder = Builder()
    x = builder.input((100,), FLOAT)
    y = builder.map(lambda v: ex.call("exp", v), x)
    assert planned(builder.graph(y)).size == 400
    assert planned(builder.graph(add(builder, x, y))).size == 800


def test_concat_and_slice_are_views():
    builder = Builder()
    parts = [builder.add(Softmax(1), builder.input((1, 50), FLOAT)) for _ in range(2)]
    middle = builder.add(Slice((0, 20), (1, 1), (1, 70)), builder.add(Concat(1), *parts))
    graph = builder.graph(builder.add(Softmax(1), middle), builder.add(Softmax(0), parts[0]))
    roomy = planned(graph)
    assert not any(s.calls for s in roomy.stages if isinstance(s.nodes[0].op, Concat | Slice))
    assert_c_matches(graph, random_inputs(graph, 0, 1))


def test_branches_run_one_after_another():
    builder = Builder()
    x = builder.input((1, 4), FLOAT)
    wide = [builder.add(Expand((1000, 4)), x) for _ in range(4)]
    graph = builder.graph(*(builder.add(Reduce("max", (0,)), tensor) for tensor in wide))
    assert planned(graph).size < 16000 + 100


def test_a_residual_block_and_a_global_pool_stream_without_recomputation():
    graph = residual_network()
    plan = planned(graph, least_ram=True)
    assert planned(graph).size > 64 * ROW
    assert plan.size <= 32 * 16 * 4 + 12 * ROW
    calls = [call for stage in plan.stages for call in stage.calls]
    for node in graph.nodes:
        rows = [row for call in calls if call.node is node for row in range(call.first, call.last)]
        assert sorted(rows) == list(range(32))


@pytest.mark.parametrize("target", ["portable", "esp32", "cortex-m4"])
def test_float_results_have_the_same_bits_under_both_plans(target):
    graph = passes.finish(residual_network())
    samples = random_inputs(graph, 0, 1)
    fast, small = (run_in_c(graph, samples, target=target, optimize=o) for o in ("speed", "ram"))
    assert fast[0][0].tobytes() == small[0][0].tobytes()


def test_a_limit_streams_only_as_much_as_it_must():
    graph = residual_network()
    roomy, least = planned(graph).size, planned(graph, least_ram=True).size
    assert all(len(stage.nodes) == 1 for stage in planned(graph, limit=roomy).stages)
    halfway = planned(graph, limit=40 * ROW)
    assert least < halfway.size <= 40 * ROW
    assert planned(graph, limit=least).size == least
    with pytest.raises(InputError, match=rf"{least} bytes, with its peak at .*'conv"):
        planned(graph, limit=least - 1)


@pytest.mark.parametrize("seed", range(60))
def test_random_plans_are_safe_and_streaming_never_costs_ram(seed):
    graph = passes.finish(integer_network(seed) if seed % 2 else passes.prepare(float_graph(seed)))
    kernels = families.candidates, list(TARGETS)[seed // 2 % len(TARGETS)]
    fast, small = planned(graph, *kernels), planned(graph, *kernels, least_ram=True)
    assert small.size <= fast.size
    limit = (small.size + fast.size) // 2
    assert planned(graph, *kernels, limit=limit).size <= limit
    with pytest.raises(UnsafePlan):  # Nothing is spare, though a kernel may read ahead.
        check_plan(replace(fast, size=fast.size - 8))


def test_the_checker_catches_an_overlap_that_is_one_word_too_close():
    builder = Builder()
    x = builder.input((1, 32, 16, 8), FLOAT)
    plan = planned(builder.graph(y := conv(builder, x)))
    nearer = plan.places[y].offset + (4 if plan.places[y].offset < plan.places[x].offset else -4)
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(moved(plan, y, offset=nearer))


def test_the_checker_catches_a_short_ring_a_missing_call_and_a_small_arena():
    plan = planned(residual_network(), least_ram=True)
    tensor, place = max(plan.places.items(), key=lambda item: item[1].ring or 0)
    stages = [replace(stage, calls=stage.calls[:-1]) for stage in plan.stages]
    for broken in (
        moved(plan, tensor, ring=place.ring - 1),
        replace(plan, stages=tuple(stages)),
        replace(plan, size=plan.size - 8),
    ):
        with pytest.raises(UnsafePlan):
            check_plan(broken)


def test_the_checker_catches_scratch_over_live_bytes():
    plan = planned(graph := residual_network(), needing(scratch=64))
    scratch = {**plan.scratch, graph.nodes[2]: plan.places[graph.nodes[0].output].offset}
    with pytest.raises(UnsafePlan, match="overwritten"):
        check_plan(replace(plan, scratch=scratch))


def test_hundreds_of_live_tensors_are_placed_safely_and_dead_ones_reused():
    builder = Builder()
    x = builder.input((1, 2, 2, 3), FLOAT)
    ends = [conv(builder, conv(builder, x, 5 + index % 3, 1), 2, 1) for index in range(400)]
    plan = planned(builder.graph(*ends))
    assert plan.size < 1.1 * sum(y.nbytes for y in ends)


def test_a_transposed_input_and_channel_slices_are_streamed():
    builder = Builder()
    image = builder.input((1, 3, 48, 16), FLOAT)
    x = conv(builder, builder.transpose(image, (0, 2, 3, 1)))
    halves = [builder.add(Slice((0, 0, 0, at), (1, 1, 1, 2), (1, 48, 16, 4)), x) for at in (0, 1)]
    graph = builder.graph(builder.add(Reduce("mean", (1, 2)), add(builder, *halves)))
    assert planned(graph, least_ram=True).size < 1.25 * image.nbytes
    assert_c_matches(graph, random_inputs(graph, 0, 2), optimize="ram")


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("perm", [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)])
def test_an_output_takes_the_bytes_that_a_transpose_has_passed(perm, optimize):
    builder = Builder()
    image = builder.input((1, 3, 96, 16), FLOAT)
    graph = builder.graph(y := conv(builder, builder.transpose(image, perm), channels=1))
    if perm[1] == 2:
        assert planned(graph, least_ram=True).size < image.nbytes + y.nbytes / 2
    assert_c_matches(graph, random_inputs(graph, 0, 2), optimize=optimize)
