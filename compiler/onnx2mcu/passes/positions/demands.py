"""From the outputs back: the positions that each node must compute, and those it can recall."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Reshape
from onnx2mcu.ir.traits import Kept
from onnx2mcu.passes.positions.parts import NodePart, Span, axes_of, below, from_on, hull, part_of
from onnx2mcu.passes.positions.timelines import Timeline, output_axis

_MOST_PARTS = 2
"""Of one node, for its two edges. Each part is a layer with code of its own."""


@dataclass(frozen=True)
class Past:
    """Positions of a tensor that come from a ring, which each call gives the `newest`."""

    axis: int
    recalled: range
    newest: range


@dataclass
class Demands:
    parts: dict[Node, list[NodePart]] = field(default_factory=dict)
    """In the order of their positions."""
    pasts: dict[Tensor, Past] = field(default_factory=dict)


def demands_of(graph: Graph, timelines: Mapping[Tensor, Timeline]) -> Demands:
    found, wanted = Demands(), defaultdict[Tensor, list[Span | None]](list)
    for tensor in graph.outputs:
        wanted[tensor].append(None)
    for node in reversed(graph.nodes):
        y = node.outputs[0]
        if not any(wanted[tensor] for tensor in node.outputs):
            continue
        if line := timelines.get(y):
            ranges = _along(wanted[y], y, line.axis)
            past = None if _needs_no_ring(node, timelines) else _past(ranges, line)
            if past is not None:
                found.pasts[y] = past
            ranges = _apart(ranges) if past is None else _around(ranges, past)
            parts = _parts(node, [Span(line.axis, positions) for positions in ranges])
        elif len(node.outputs) == 1 and (span := _joined(wanted[y], y)):
            parts = _parts(node, [span])
        else:
            parts = [_reading_least(node, timelines)]
        found.parts[node] = parts
        for part in parts:
            for x, read in zip(part.inputs, part.reads, strict=True):
                if read is None or read.positions:
                    wanted[x].append(read)
    for x in graph.inputs:
        if (line := timelines.get(x)) and wanted[x]:
            size, first = x.shape[line.axis], hull(_along(wanted[x], x, line.axis)).start
            if recalled := range(first, size - int(line.hop)):
                found.pasts[x] = Past(line.axis, recalled, range(recalled.stop, size))
    return found


def _along(spans: Sequence[Span | None], tensor: Tensor, axis: int) -> list[range]:
    everything = range(tensor.shape[axis])
    return [span.positions if span and span.axis == axis else everything for span in spans]


def _joined(spans: Sequence[Span | None], tensor: Tensor) -> Span | None:
    if spans[0] is None:
        return None
    span = Span(spans[0].axis, hull(_along(spans, tensor, spans[0].axis)))
    return None if span.covers(tensor) else span


def _needs_no_ring(node: Node, timelines: Mapping[Tensor, Timeline]) -> bool:
    """A view, or a move along time such as padding. Its input's ring serves it, and others too."""
    lines = ((i, timelines[x]) for i, x in enumerate(node.inputs) if x in timelines)
    stays = all(isinstance(axes_of(node, position)[line.axis], Kept) for position, line in lines)
    return isinstance(node.op, Reshape) or (node.is_movement and not stays)


def _past(ranges: Sequence[range], line: Timeline) -> Past | None:
    hop = int(line.hop)
    steady = [below(from_on(r, line.carried.start), line.carried.stop + hop) for r in ranges]
    if not line.carried or not any(steady):
        return None
    read = hull(list(filter(None, steady)))
    newest = range(read.stop - hop, read.stop)
    recalled = range(read.start, newest.start)
    return Past(line.axis, recalled, newest) if recalled else None


def _around(ranges: Sequence[range], past: Past) -> list[range]:
    """What is left to compute: the edge before the past, and everything after it."""
    before = [below(positions, past.recalled.start) for positions in ranges]
    after = [past.newest, *(from_on(positions, past.newest.start) for positions in ranges)]
    return [hull(list(filter(None, side))) for side in (before, after) if any(side)]


def _apart(ranges: Sequence[range]) -> list[range]:
    joined: list[range] = []
    for positions in sorted(ranges, key=lambda positions: positions.start):
        touches = joined and positions.start <= joined[-1][-1] + 1
        joined.append(hull([joined.pop(), positions]) if touches else positions)
    return joined if len(joined) <= _MOST_PARTS else [hull(joined)]


def _parts(node: Node, spans: Sequence[Span]) -> list[NodePart]:
    """An operator that cannot skip positions computes those between too, or else all."""
    parts = []
    for span in spans:
        dense = Span(span.axis, range(span.positions[0], span.positions[-1] + 1))
        if (part := part_of(node, span) or part_of(node, dense)) is None:
            return [NodePart.whole(node)]
        parts.append(part)
    return parts


def _reading_least(node: Node, timelines: Mapping[Tensor, Timeline]) -> NodePart:
    """All of the output, from as little of the first input as one axis allows."""
    y, time = node.outputs[0], output_axis(node, timelines)
    best, least = NodePart.whole(node), 1.0
    # The last axis of an image is its channels, and those are pruned by other means.
    for axis in range(y.rank - (y.rank == 4)) if time is None else [time]:
        part = part_of(node, Span(axis, range(y.shape[axis])))
        if part is not None and (read := part.reads[0]) is not None:
            share = len(read.positions) / node.inputs[0].shape[read.axis]
            if share < least:
                best, least = part, share
    return best
