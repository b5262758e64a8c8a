"""Kernels and plans are chosen together, by cycles and by bytes."""

from dataclasses import replace

import pytest

from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.ops import Concat, Slice, Softmax
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.schedule import check_plan
from onnx2mcu.schedule.memory.checker import UnsafePlan
from onnx2mcu.targets import IDF_RAM_ALLOWANCE, TARGETS, Placement, Work
from support.planning import ROW, conv, moved, needing, planned, residual_network, scheduled


def offering(**kernels):
    made = [Kernel(name, work=work, needs=needs) for name, (work, needs) in kernels.items()]
    return lambda request: made


def names(schedule):
    return [kernel.label for kernel in schedule.kernels.values()]


def chain(*channels, side=16):
    builder = Builder()
    x = builder.input((1, 32, side, 8), FLOAT)
    for count in channels:
        x = conv(builder, x, count)
    return builder.graph(x)


def test_cycles_decide_and_not_instructions():
    family = offering(jumpy=(Work(1e6, branches=3e5), Needs()), straight=(Work(1.4e6), Needs()))
    assert names(scheduled(chain(8), family, "esp32c3")) == ["straight"]
    assert names(scheduled(chain(8), family, "esp32c6")) == ["jumpy"]


def test_rereading_weights_costs_only_where_they_lie_in_flash():
    family = offering(
        rereads=(Work(1e6, flash_bytes=50_000, sweeps=8), Needs(rows=32)),
        blocked=(Work(1.1e6, flash_bytes=50_000), Needs(rows=32)),
    )
    assert names(scheduled(chain(8), family, "esp32c3")) == ["blocked"]
    internal = Placement(weights="internal")
    assert names(scheduled(chain(8), family, "esp32c3", internal)) == ["rereads"]


def test_a_streamed_chain_gives_up_just_enough_speed_for_its_weights_to_fit_the_cache():
    family = offering(
        wide=(Work(1e6, flash_bytes=7_000), Needs(scratch=64)),
        packed=(Work(1.3e6, flash_bytes=2_000), Needs()),
    )
    graph = chain(64, 64, 8)
    limit = scheduled(graph, family, "esp32c3", least_ram=True).size + 4096
    schedule = scheduled(graph, family, "esp32c3", limit=limit)
    assert len(schedule.plan.stages) == 1
    assert sorted(names(schedule)) == ["packed", "wide", "wide"]


def test_scratch_is_spent_where_it_buys_speed_and_given_up_under_a_limit():
    family = offering(
        lean=(Work(2e6), Needs()),
        fast=(Work(1e6), Needs(scratch=2048)),
        greedy=(Work(0.999e6), Needs(scratch=16384)),
    )
    roomy = scheduled(chain(8), family)
    assert names(roomy) == ["fast"]
    assert names(scheduled(chain(8), family, limit=roomy.size - 8)) == ["lean"]


def test_a_layer_below_the_peak_keeps_its_scratch():
    family = offering(lean=(Work(2e6), Needs()), fast=(Work(1e6), Needs(scratch=2048)))
    schedule = scheduled(chain(1, 1), family, limit=34 * ROW)
    assert names(schedule) == ["lean", "fast"]


def test_a_kernel_for_whole_vectors_is_passed_over_for_other_channel_counts():
    family = offering(any=(Work(2e6), Needs()), vector=(Work(1e6), Needs(channel_multiple=8)))
    assert names(scheduled(chain(16, 12), family)) == ["vector", "any"]


def test_the_default_streams_only_if_the_chip_needs_it():
    graph, room = chain(64, 64, 8, side=20), TARGETS["esp32"].static_ram - IDF_RAM_ALLOWANCE
    fastest = planned(graph).size
    assert planned(graph, target="esp32").size <= room < fastest
    assert planned(graph, target="esp32c6").size == fastest
    assert planned(graph, target="esp32", placement=Placement(arena="psram")).size == fastest


def test_weights_in_ram_leave_less_for_the_arena():
    graph, internal = chain(64, 64, 8, side=20), Placement(weights="internal")
    family = offering(heavy=(Work(1e6, flash_bytes=50_000), Needs()))
    room = TARGETS["esp32s3"].static_ram - IDF_RAM_ALLOWANCE - 150_000
    assert planned(graph, family, "esp32s3", internal).size <= room
    assert planned(graph, family, "esp32s3").size > room


def views():
    builder = Builder()
    parts = [builder.add(Softmax(1), builder.input((1, 7), FLOAT)) for _ in range(3)]
    middle = builder.add(Slice((0, 3), (1, 1), (1, 9)), builder.add(Concat(1), *parts))
    return builder.graph(builder.add(Softmax(1), middle))


@pytest.mark.parametrize("least_ram", [False, True])
@pytest.mark.parametrize("make", [views, residual_network, lambda: chain(3, 5, 1, side=3)])
def test_alignment_and_overread_are_honoured(make, least_ram):
    plan = planned(make(), needing(scratch=20, align=16, overread=48), least_ram=least_ram)
    assert plan.align == 16
    assert all(offset % 16 == 0 and offset + 68 <= plan.size for offset in plan.scratch.values())
    for node in (node for stage in plan.stages if stage.calls for node in stage.nodes):
        assert all(plan.places[x].offset % 16 == 0 for x in (*node.inputs, *node.outputs))
        whole = [x for x in node.inputs if plan.places[x].ring is None]
        assert all(plan.places[x].offset + x.nbytes + 48 <= plan.size for x in whole)


def test_the_checker_catches_misalignment_overread_and_a_kernel_without_scratch():
    builder = Builder()
    graph = builder.graph(builder.add(Softmax(1), builder.input((1, 8), FLOAT)))
    plan = planned(graph, needing(scratch=16, align=16))
    (stage,), (node,) = plan.stages, graph.nodes
    greedy = replace(stage, needs={node: Needs(16, align=16, overread=plan.size)})
    for broken, words in (
        (moved(replace(plan, size=512), node.output, offset=264), "misaligned"),
        (replace(plan, align=8), "misaligned"),
        (replace(plan, stages=(greedy,)), "past the arena"),
        (replace(plan, scratch={}), "no scratch"),
    ):
        with pytest.raises(UnsafePlan, match=words):
            check_plan(broken)
