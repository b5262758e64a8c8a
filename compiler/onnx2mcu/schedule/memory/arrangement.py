"""From a choice of streamed groups to a complete plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import State
from onnx2mcu.ir.plan import ARENA_ALIGN, Call, Extent, Needs, Place, Plan, Stage
from onnx2mcu.ir.rows import accumulates, height, row_bytes, work_rows
from onnx2mcu.schedule.memory.calls import (
    cut_at_wraps,
    interleave,
    ring_of,
    unsafe_distances,
)
from onnx2mcu.schedule.memory.placement import Buffer, Offsets, arena_align, arena_size, place
from onnx2mcu.schedule.memory.storage import Storage
from onnx2mcu.schedule.offers import Offer


class StageChoice(NamedTuple):
    """Consecutive nodes that make one stage. If there are several, they are streamed."""

    nodes: tuple[Node, ...]
    offers: tuple[Offer, ...]


@dataclass
class _Draft:
    """A stage whose calls may still depend on where its tensors land."""

    most_rows: dict[Node, int]
    needs: dict[Node, Needs]
    calls: list[Call] = field(default_factory=list)
    overlap: tuple[Tensor, Tensor] | None = None


class _Arrangement:
    def __init__(
        self, graph: Graph, states: Sequence[State], groups: Sequence[StageChoice], views: bool
    ) -> None:
        self.graph, self.states = graph, tuple(states)
        held = {graph.inputs[state.input] for state in states}
        last_use = {x: i for i, group in enumerate(groups) for n in group.nodes for x in n.inputs}
        last_use |= dict.fromkeys([*graph.outputs, *held], len(groups))
        needs = {
            node: offer.kernel.needs
            for group in groups
            for node, offer in zip(group.nodes, group.offers, strict=True)
        }
        self.storage = Storage(last_use, needs, views)
        for tensor in graph.inputs:
            self.storage.allocate(tensor, -1, "state" if tensor in held else "input")
        self.drafts: list[_Draft] = []
        self.rings: dict[Tensor, int] = {}
        self.scratch: dict[Node, Buffer] = {}
        for group in groups:
            if len(group.nodes) == 1:
                self._add_layer(group.nodes[0], group.offers[0].step, needs[group.nodes[0]])
            else:
                self._add_stream(group, {node: needs[node] for node in group.nodes})

    def _add_layer(self, node: Node, step: int, needs: Needs) -> None:
        stage = len(self.drafts)
        self.drafts.append(draft := _Draft({node: work_rows(node)}, {node: needs}))
        if self.storage.try_view(node, stage):
            return
        if not self.storage.try_in_place(node, stage):
            for tensor in node.outputs:
                self.storage.allocate(tensor, stage)
        draft.calls = interleave({node: step}, node.outputs)

    def _add_stream(self, group: StageChoice, needs: dict[Node, Needs]) -> None:
        stage = len(self.drafts)
        steps = {node: offer.step for node, offer in zip(group.nodes, group.offers, strict=True)}
        kept = {
            n.output for n in steps if self.storage.last_use[n.output] > stage or accumulates(n)
        }
        calls = interleave(steps, kept)
        self.drafts.append(_Draft(steps, needs, calls))
        for node, step in steps.items():
            buffer = self.storage.allocate(node.output, stage)
            if node.output not in kept:
                rows, buffer.busy = ring_of(calls, node.output, step)
                if rows < height(node.output):
                    self.rings[node.output] = rows
                    buffer.kind, buffer.size = "ring", rows * row_bytes(node.output)

    def add_scratch(self) -> None:
        for stage, draft in enumerate(self.drafts):
            for index, (node, _, _) in enumerate(draft.calls):
                if (needs := draft.needs[node]).scratch:
                    align = max(ARENA_ALIGN, needs.align)
                    unused = Buffer(
                        node, "scratch", needs.scratch, align, stage, stage, 0, needs.overread
                    )
                    self.scratch.setdefault(node, unused).busy |= 1 << index

    def _alone_in_their_buffers(self, tensors: Sequence[Tensor]) -> dict[Tensor, Buffer]:
        found = {x: self.storage.where[x][0] for x in tensors if x in self.storage.where}
        found = {x: buffer for x, buffer in found.items() if not x.by_address}
        buffers = list(found.values())
        return {x: buffer for x, buffer in found.items() if buffers.count(buffer) == 1}

    def _overlaps(self, stage: int) -> dict[tuple[Buffer, Buffer], tuple[int, int]]:
        """Lets the tensors that are born in a stage reach into those that die in it."""
        draft, where = self.drafts[stage], self.storage.where
        if len(draft.calls) < 2:
            return {}
        nodes = list(draft.most_rows)
        used = self._alone_in_their_buffers([x for n in nodes for x in (*n.inputs, *n.outputs)])
        dying = [x for x, buffer in used.items() if buffer.first < stage == buffer.last]
        born = [y for y, buffer in used.items() if buffer.first == stage < buffer.last]
        pairs = [(x, y) for x in dying for y in born]
        if len(nodes) == 1 and pairs:
            # One layer may also run from its last row to its first, but that suits only one input.
            pairs = [] if accumulates(nodes[0]) else [max(pairs, key=lambda pair: pair[0].nbytes)]
            draft.overlap = pairs[0] if pairs else None
        found = {}
        for x, y in pairs:
            low, high = unsafe_distances(draft.calls, x, y)
            if draft.overlap:
                high = min(high, unsafe_distances(draft.calls[::-1], x, y)[1])
            shift = where[x][1] - where[y][1]
            found[used[x], used[y]] = low + shift, high + shift
        return found

    def _calls(self, draft: _Draft, places: dict[Tensor, Place]) -> tuple[Call, ...]:
        nodes, calls = tuple(draft.most_rows), draft.calls
        if len(nodes) > 1:
            return tuple(cut_at_wraps(calls, self.rings))
        if draft.overlap:
            x, y = draft.overlap
            distance = places[y].offset - places[x].offset
            if -y.nbytes < distance < x.nbytes:
                low, high = unsafe_distances(calls, x, y)
                backward = low < distance < high
                return tuple(calls[::-1] if backward else calls)
        return (Call(nodes[0], 0, work_rows(nodes[0])),) if calls else ()

    def offsets(self) -> Offsets:
        overlaps = {}
        for stage in range(len(self.drafts)):
            overlaps.update(self._overlaps(stage))
        return place([*self.storage.members, *self.scratch.values()], overlaps)

    def plan(self) -> Plan:
        offsets = self.offsets()
        places = {tensor: Place(0) for tensor in self.graph.outputs if not tensor.size}
        for tensor, (buffer, offset) in self.storage.where.items():
            places[tensor] = Place(offsets[buffer] + offset, self.rings.get(tensor))
            if buffer.kind == "tensor" and buffer.last == len(self.drafts):
                buffer.kind = "output"
        return Plan(
            self.graph,
            self.states,
            tuple(
                Stage(tuple(d.needs), self._calls(d, places), d.most_rows, d.needs)
                for d in self.drafts
            ),
            places,
            {user: offsets[buffer] for user, buffer in self.scratch.items()},
            arena_size(offsets),
            arena_align(offsets),
            tuple(
                Extent(b.owner, b.kind, at, b.size, b.first, b.last) for b, at in offsets.items()
            ),
        )


def arrange(
    graph: Graph, states: Sequence[State], groups: Sequence[StageChoice], views: bool
) -> Plan:
    """`views` lets Slice and Concat share their inputs' bytes, which lengthens lifetimes."""
    arrangement = _Arrangement(graph, states, groups, views)
    arrangement.add_scratch()
    return arrangement.plan()


def tensor_bytes(graph: Graph, group: StageChoice) -> int:
    """The arena of a graph that is one stage, without its scratch."""
    return arena_size(_Arrangement(graph, (), [group], views=True).offsets())
