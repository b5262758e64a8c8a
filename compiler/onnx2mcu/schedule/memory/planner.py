"""Picks the plan that the options ask for, by its bytes and its cycles."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.backend.plain import scan
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.ir.model import State
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.plan import Plan
from onnx2mcu.schedule.memory.arrangement import arrange
from onnx2mcu.schedule.memory.order import lowest_peak_order
from onnx2mcu.schedule.memory.search import Proposal, Search
from onnx2mcu.schedule.memory.views import lies_end_to_end, slice_offset, with_own_outputs
from onnx2mcu.schedule.offers import Offer, Offers, crowd_each_other
from onnx2mcu.targets import Target, Work, arena_room
from onnx2mcu.text import printable

MOST_ARENA_BYTES = 1 << 30
"""The generated C indexes the arena with int."""

_FOR_SPEED, _FOR_RAM = 4.0, 0.3
"""How many percent of RAM are worth one percent of the cycles."""
_SMALL_ARENA = 4096
"""A plan for speed pays no cycles to get below this."""
_SCRATCH_PRICE, _MOST_GROWTH = 256, 1.15
"""In a small plan: the bytes of scratch that a percent of the cycles is worth, and their bound."""
_WAY_DOWN = (0.0, 0.03, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95, 1.0)
"""The limits that are tried, as shares of the way from a roomy one to the least RAM."""


@dataclass(frozen=True, eq=False)
class Schedule:
    plan: Plan
    chosen: Mapping[Node, Offer]
    """For every layer that is called, those in the bodies of recurrences too."""
    cycles: float

    @property
    def size(self) -> int:
        return self.plan.size

    @property
    def kernels(self) -> dict[Node, Kernel]:
        return {node: offer.kernel for node, offer in self.chosen.items()}

    @property
    def work(self) -> Work:
        called = (node for stage in self.plan.stages if stage.calls for node in stage.nodes)
        return sum((self.chosen[node].work for node in called), Work())

    def works(self, target: Target) -> dict[Node, Work]:
        """Of each layer that the plan itself calls, beside those that it takes turns with."""
        found: dict[Node, Work] = {}
        for stage in (stage for stage in self.plan.stages if stage.calls):
            offers = {node: self.chosen[node] for node in stage.nodes}
            crowded = crowd_each_other(list(offers.values()), target)
            found |= {n: o.crowded_work if crowded else o.work for n, o in offers.items()}
        return found


def _cost(size: int, cycles: float, exchange: float) -> float:
    return math.log1p(size) + exchange * math.log1p(cycles)


def _best(schedules: Iterable[Schedule], exchange: float) -> Schedule:
    return min(schedules, key=lambda each: _cost(each.size, each.cycles, exchange))


def _plan_body(op: Scan, steps: int, offers: Offers) -> Schedule:
    """A body whose constants fit the cache waits for flash only in its first step."""
    carried, cache = [State(i, i) for i in range(op.carried)], offers.target.cache
    body = _Planner(op.body, carried, offers.repeated(max(steps, 1))).layer_by_layer()
    if cache is None or body.work.flash_bytes <= cache.size:
        return body
    return _Planner(op.body, carried, offers.repeated(1)).layer_by_layer()


class _Planner:
    def __init__(self, graph: Graph, states: Sequence[State], offers: Offers) -> None:
        self.states, self.offers = states, offers
        self.bodies: dict[Node, Schedule] = {}
        for node in graph.nodes:
            if isinstance(op := node.op, Scan):
                body = self.bodies[node] = _plan_body(op, node.inputs[op.carried].shape[0], offers)
                offers.provide(node, [scan(op, node, body.plan, body.work)])
        given = with_own_outputs(graph, states)
        self.orders = list(dict.fromkeys([given, lowest_peak_order(given)]))
        has_views = any(lies_end_to_end(n) or slice_offset(n) is not None for n in given.nodes)
        self.view_choices = (True, False) if has_views else (True,)

    def _arranged(self, graph: Graph, proposal: Proposal) -> Schedule:
        plans = (arrange(graph, self.states, proposal.groups, v) for v in self.view_choices)
        plan = min(plans, key=lambda plan: plan.size)
        offered = {n: o for g in proposal.groups for n, o in zip(g.nodes, g.offers, strict=True)}
        chosen = {n: offered[n] for stage in plan.stages if stage.calls for n in stage.nodes}
        for body in self.bodies.values():
            chosen |= body.chosen
        bodies = {node: body.plan for node, body in self.bodies.items()}
        return Schedule(replace(plan, bodies=bodies), chosen, proposal.cycles)

    def _searches(self, stream_below: int | None) -> Iterator[Search]:
        for graph in self.orders:
            search = Search(graph, self.states, self.offers)
            if stream_below is not None:
                search.allow_streaming(stream_below)
            yield search

    def _descent(self, search: Search, roomy: int, least: int) -> Iterator[Proposal]:
        """Ever smaller and slower."""
        peak = math.inf
        for share in _WAY_DOWN:
            if (limit := round(least + (1 - share) * max(roomy - least, 0))) < peak:
                yield (proposal := search.fastest_within(limit))
                peak = proposal.peak

    def layer_by_layer(self) -> Schedule:
        """The fastest kernels, but for those whose scratch buys next to nothing."""
        found = []
        for search in self._searches(None):
            fastest = search.fastest_within(math.inf)
            least = max(search.fastest_within(0).peak, min(fastest.peak, _SMALL_ARENA))
            found.append(self._arranged(search.graph, fastest))
            for proposal in self._descent(search, fastest.peak - 1, least):
                best = _best(found, _FOR_SPEED)
                hope = _cost(least, proposal.cycles, _FOR_SPEED)
                if proposal == fastest or hope >= _cost(best.size, best.cycles, _FOR_SPEED):
                    break
                found.append(self._arranged(search.graph, proposal))
        return _best(found, _FOR_SPEED)

    def _with_scratch(self, search: Search, proposal: Proposal, lean: Schedule) -> list[Schedule]:
        """The same stages with the faster kernels that are worth their bytes, best first."""
        found = [lean]
        for faster in search.with_more_scratch(proposal):
            if (schedule := self._arranged(search.graph, faster)).size > _MOST_GROWTH * lean.size:
                break
            found.append(schedule)
        return sorted(found, key=lambda s: s.size + 100 * _SCRATCH_PRICE * math.log1p(s.cycles))

    def small(self, fast: Schedule) -> list[Schedule]:
        """The plans near the least RAM. The first is the best for one who wants little."""
        stages: dict[Schedule, tuple[Search, Proposal]] = {}
        for search in self._searches(fast.size):
            least = search.fastest_within(0)
            roomy = least.peak * ((1 + least.cycles) / (1 + fast.cycles)) ** _FOR_RAM
            for proposal in self._descent(search, min(round(roomy), fast.size), least.peak):
                stages[self._arranged(search.graph, proposal)] = search, proposal
        best = _best([fast, *(plan for plan in stages if plan.size <= fast.size)], _FOR_RAM)
        first = [fast] if best is fast else self._with_scratch(*stages[best], best)
        return [plan for plan in (*first, *stages, fast) if plan.size <= fast.size]

    def within(self, limit: int, fast: Schedule) -> list[Schedule]:
        """The fastest plans that meet the limit; or, if there are none, the smallest."""
        found = []
        for search in self._searches(fast.size):
            least = search.fastest_within(0).peak
            plans = (self._arranged(search.graph, p) for p in self._descent(search, limit, least))
            if fitting := next((plan for plan in plans if plan.size <= limit), None):
                found.append(fitting)
        return found or self.small(fast)


def _fastest_fitting(schedules: Iterable[Schedule], limit: int) -> Schedule | None:
    fitting = (schedule for schedule in schedules if schedule.size <= limit)
    return min(fitting, key=lambda schedule: schedule.cycles, default=None)


def _layers_at_peak(plan: Plan) -> str:
    change = [0] * (len(plan.stages) + 2)
    for extent in plan.extents:
        change[max(extent.first, 0)] += extent.size
        change[extent.last + 1] -= extent.size
    busy = [pair for pair in zip(accumulate(change), plan.stages, strict=False) if pair[1].calls]
    if not busy:
        return "the inputs and outputs"
    nodes = max(busy, key=lambda pair: pair[0])[1].nodes
    first, last = (printable(node.origin.name) for node in (nodes[0], nodes[-1]))
    return f"layer '{first}'" if len(nodes) == 1 else f"the streamed layers '{first}' to '{last}'"


def _within_limit(planner: _Planner, fast: Schedule, limit: int) -> Schedule:
    found = planner.within(limit, fast)
    if best := _fastest_fitting(found, limit):
        return best
    least = _best(found, 0).plan
    raise InputError(
        f"--ram-limit {limit} cannot be met: the least RAM that this model can run in is "
        f"{least.size} bytes, with its peak at {_layers_at_peak(least)}. Raise the limit to "
        "that, quantize to int8, or use a smaller input."
    )


def _fitted_to_chip(planner: _Planner, fast: Schedule) -> Schedule:
    """A model that no plan can fit stays fast: it is bound for PSRAM or another chip."""
    room = arena_room(fast.work, planner.offers.target, planner.offers.placement)
    if room is None or fast.size <= room.beside_idf:
        return fast
    found = planner.within(room.beside_idf, fast)
    tight = found[0] if found[0].size <= room.at_most else _fastest_fitting(found, room.at_most)
    return _fastest_fitting(found, room.beside_idf) or tight or fast


def plan_memory(
    graph: Graph,
    states: Sequence[State],
    offers: Offers,
    least_ram: bool = False,
    limit: int | None = None,
) -> Schedule:
    """The fastest plan within `limit` or else the chip's RAM; with `least_ram`, the smallest."""
    planner = _Planner(graph, states, offers)
    best = fast = planner.layer_by_layer()
    if least_ram:
        best = planner.small(fast)[0]
    elif limit is None:
        best = _fitted_to_chip(planner, fast)
    if limit is not None and best.size > limit:
        best = _within_limit(planner, fast, limit)
    require(
        best.size <= MOST_ARENA_BYTES,
        f"the model needs {best.size:,} bytes of RAM, over the limit of {MOST_ARENA_BYTES:,}",
    )
    return best
