"""From a choice of streamed groups to a complete plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import State
from onnx2mcu.ir.plan import ARENA_ALIGN, Call, Extent, NeedsOf, Place, Plan, Stage
from onnx2mcu.ir.rows import accumulates, height, row_bytes, work_rows
from onnx2mcu.schedule.memory.calls import (
    cut_at_wraps,
    interleave,
    ring_of,
    step_of,
    unsafe_distances,
)
from onnx2mcu.schedule.memory.placement import Buffer, arena_size, place
from onnx2mcu.schedule.memory.storage import Storage


class Group(NamedTuple):
    """Consecutive nodes that make one stage. If there are several, they are streamed."""

    nodes: tuple[Node, ...]
    most_rows: int = 1


def streamed_step(node: Node, most_rows: int, needs: NeedsOf) -> int:
    return step_of(node, min(most_rows, needs(node, work_rows(node)).rows))


@dataclass
class _Draft:
    """A stage whose calls may still depend on where its tensors land."""

    most_rows: dict[Node, int]
    calls: list[Call] = field(default_factory=list)
    overlap: tuple[Tensor, Tensor] | None = None


class _Layout:
    def __init__(
        self, graph: Graph, states: Sequence[State], groups: Sequence[Group], views: bool
    ) -> None:
        self.graph, self.states = graph, tuple(states)
        held = {graph.inputs[state.input] for state in states}
        last_use = {x: i for i, group in enumerate(groups) for n in group.nodes for x in n.inputs}
        last_use |= dict.fromkeys([*graph.outputs, *held], len(groups))
        self.storage = Storage(last_use, views)
        for tensor in graph.inputs:
            self.storage.allocate(tensor, -1, "state" if tensor in held else "input")
        self.drafts: list[_Draft] = []
        self.rings: dict[Tensor, int] = {}
        self.scratch: dict[Node, Buffer] = {}

    def add_layer(self, node: Node, needs: NeedsOf) -> None:
        stage, rows = len(self.drafts), work_rows(node)
        self.drafts.append(draft := _Draft({node: rows}))
        if self.storage.try_view(node, stage):
            return
        if not self.storage.try_in_place(node, stage):
            for tensor in node.outputs:
                self.storage.allocate(tensor, stage)
        scratch, step = needs(node, rows)[:2]
        draft.calls = interleave({node: step_of(node, step)}, node.outputs)
        self._add_scratch(node, scratch, -1)

    def add_stream(self, group: Group, needs: NeedsOf) -> None:
        stage = len(self.drafts)
        steps = {node: streamed_step(node, group.most_rows, needs) for node in group.nodes}
        kept = {
            n.output for n in steps if self.storage.last_use[n.output] > stage or accumulates(n)
        }
        calls = interleave(steps, kept)
        self.drafts.append(_Draft(steps, calls))
        for node, step in steps.items():
            buffer = self.storage.allocate(node.output, stage)
            if node.output not in kept:
                rows, buffer.busy = ring_of(calls, node.output, step)
                if rows < height(node.output):
                    self.rings[node.output] = rows
                    buffer.kind, buffer.size = "ring", rows * row_bytes(node.output)
            busy = sum(1 << index for index, call in enumerate(calls) if call.node is node)
            self._add_scratch(node, needs(node, step).scratch, busy)

    def _add_scratch(self, node: Node, size: int, busy: int) -> None:
        if size:
            stage = len(self.drafts) - 1
            self.scratch[node] = Buffer(node, "scratch", size, ARENA_ALIGN, stage, stage, busy)

    def _alone_in_their_buffers(self, tensors: Sequence[Tensor]) -> dict[Tensor, Buffer]:
        found = {x: self.storage.where[x][0] for x in tensors if x in self.storage.where}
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

    def _stage(self, draft: _Draft, places: dict[Tensor, Place]) -> Stage:
        nodes, calls = tuple(draft.most_rows), draft.calls
        if len(nodes) > 1:
            return Stage(nodes, tuple(cut_at_wraps(calls, self.rings)), draft.most_rows)
        whole = (Call(nodes[0], 0, work_rows(nodes[0])),) if calls else ()
        if draft.overlap:
            x, y = draft.overlap
            distance = places[y].offset - places[x].offset
            if -y.nbytes < distance < x.nbytes:
                low, high = unsafe_distances(calls, x, y)
                backward = low < distance < high
                return Stage(nodes, tuple(calls[::-1] if backward else calls), draft.most_rows)
        return Stage(nodes, whole, draft.most_rows)

    def finish(self) -> Plan:
        overlaps = {}
        for stage in range(len(self.drafts)):
            overlaps.update(self._overlaps(stage))
        offsets = place([*self.storage.members, *self.scratch.values()], overlaps)
        places = {tensor: Place(0) for tensor in self.graph.outputs if not tensor.size}
        for tensor, (buffer, offset) in self.storage.where.items():
            places[tensor] = Place(offsets[buffer] + offset, self.rings.get(tensor))
            if buffer.kind == "tensor" and buffer.last == len(self.drafts):
                buffer.kind = "output"
        return Plan(
            self.graph,
            self.states,
            tuple(self._stage(draft, places) for draft in self.drafts),
            places,
            {node: offsets[buffer] for node, buffer in self.scratch.items()},
            arena_size(offsets),
            tuple(
                Extent(b.owner, b.kind, at, b.size, b.first, b.last) for b, at in offsets.items()
            ),
        )


def lay_out(
    graph: Graph, states: Sequence[State], groups: Sequence[Group], needs: NeedsOf, views: bool
) -> Plan:
    """`views` lets Slice and Concat share their inputs' bytes, which lengthens lifetimes."""
    layout = _Layout(graph, states, groups, views)
    for group in groups:
        if len(group.nodes) == 1:
            layout.add_layer(group.nodes[0], needs)
        else:
            layout.add_stream(group, needs)
    return layout.finish()
