"""Picks the plan that the options ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.ir.model import State
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.plan import Needs, NeedsOf, Plan
from onnx2mcu.schedule.memory.layout import Group, lay_out
from onnx2mcu.schedule.memory.order import lowest_peak_order
from onnx2mcu.schedule.memory.streaming import StreamingSearch
from onnx2mcu.schedule.memory.views import lies_end_to_end, slice_offset, with_own_outputs
from onnx2mcu.text import printable

MOST_ARENA_BYTES = 1 << 30
"""The generated C indexes the arena with int."""

_STEPS_TO_LEAST_RAM = (0.0, 0.03, 0.1, 0.25, 0.5, 0.75)
"""Gaps between buffers can put a plan over a limit that each of its stages meets."""


def _size(plan: Plan) -> int:
    return plan.size


class _Planner:
    def __init__(self, graph: Graph, states: Sequence[State], kernel_needs: NeedsOf) -> None:
        self.states, self.kernel_needs = states, kernel_needs
        self.bodies = {
            node: plan_memory(op.body, [State(i, i) for i in range(op.carried)], kernel_needs)
            for node in graph.nodes
            if isinstance(op := node.op, Scan)
        }
        given = with_own_outputs(graph, states)
        self.orders = list(dict.fromkeys([given, lowest_peak_order(given)]))
        has_views = any(lies_end_to_end(n) or slice_offset(n) is not None for n in given.nodes)
        self.view_choices = (True, False) if has_views else (True,)

    def needs(self, node: Node, rows: int) -> Needs:
        if node in self.bodies:
            return Needs(self.bodies[node].size, 1)
        return self.kernel_needs(node, rows)

    def lay_out(self, graph: Graph, groups: Sequence[Group]) -> Plan:
        plans = (lay_out(graph, self.states, groups, self.needs, v) for v in self.view_choices)
        return replace(min(plans, key=_size), bodies=self.bodies)

    def layer_by_layer(self) -> Plan:
        plans = (self.lay_out(g, [Group((node,)) for node in g.nodes]) for g in self.orders)
        return min(plans, key=_size)

    def streamed(self, ceiling: int, limit: int | None) -> Iterator[Plan]:
        """From the fastest plans that may meet `limit`, if there is one, to the smallest."""
        searches = {g: StreamingSearch(g, self.states, self.needs, ceiling) for g in self.orders}
        least = {graph: search.least_ram() for graph, search in searches.items()}
        for step in (*_STEPS_TO_LEAST_RAM, 1.0):
            for graph, search in searches.items():
                roomy = least[graph] if limit is None else max(limit, least[graph])
                if step == 1.0 or roomy > least[graph]:
                    goal = round(roomy - step * (roomy - least[graph]))
                    yield self.lay_out(graph, search.fastest_within(goal))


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


def plan_memory(
    graph: Graph,
    states: Sequence[State],
    needs: NeedsOf,
    least_ram: bool = False,
    limit: int | None = None,
) -> Plan:
    """The fastest plan within `limit`, or with `least_ram` the smallest."""
    planner = _Planner(graph, states, needs)
    best = planner.layer_by_layer()
    if least_ram or (limit is not None and best.size > limit):
        for plan in planner.streamed(best.size, None if least_ram else limit):
            best = min(best, plan, key=_size)
            if not least_ram and limit is not None and best.size <= limit:
                break
    if limit is not None and best.size > limit:
        raise InputError(
            f"--ram-limit {limit} cannot be met: the least RAM that this model can run in is "
            f"{best.size} bytes, with its peak at {_layers_at_peak(best)}. Raise the limit to "
            "that, quantize to int8, or use a smaller input."
        )
    require(
        best.size <= MOST_ARENA_BYTES,
        f"the model needs {best.size:,} bytes of RAM, over the limit of {MOST_ARENA_BYTES:,}",
    )
    return best
