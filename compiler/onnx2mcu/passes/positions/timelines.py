"""Which values of a tensor the call before has already computed, a little further along."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import Stream
from onnx2mcu.ir.traits import Picked, Windowed
from onnx2mcu.ir.types import Array
from onnx2mcu.passes.positions.parts import AxisSource, Span, axes_of, part_of, sources_of

_MOST_UPSAMPLING = 16


@dataclass(frozen=True)
class Timeline:
    axis: int
    hop: Fraction
    """How many positions each call moves along. Where it is not whole, nothing is carried."""
    carried: range
    """Position i of these has the value that position i + hop had in the call before."""


def timelines_of(graph: Graph, streams: Sequence[Stream]) -> dict[Tensor, Timeline]:
    """Tensors behind an operator that mixes all positions, or behind another input, have none."""
    found = {
        graph.inputs[s.input]: Timeline(s.axis, Fraction(s.step), range(s.length - s.step))
        for s in streams
    }
    for node in graph.nodes:
        if (timeline := _timeline(node, found)) is not None:
            found[node.output] = timeline
    return found


def output_axis(node: Node, timelines: Mapping[Tensor, Timeline]) -> int | None:
    """Where time lies in the node's output, if it still has a place."""
    lines = ((i, timelines[x]) for i, x in enumerate(node.inputs) if x in timelines)
    places = {axes_of(node, position)[line.axis].to for position, line in lines}
    return places.pop() if len(places) == 1 else None


def _timeline(node: Node, timelines: Mapping[Tensor, Timeline]) -> Timeline | None:
    axis = output_axis(node, timelines)
    if axis is None or (sources := sources_of(node, axis)) is None:
        return None
    count = node.output.shape[axis]
    if count == 1 or part_of(node, Span(axis, range(count - 1, count))) is None:
        return None
    hops = {
        _hop(source, timelines[x].hop)
        for x, source in zip(node.inputs, sources, strict=True)
        if x in timelines and source is not None
    }
    if len(hops) != 1 or (hop := hops.pop()) is None:
        return None
    alike = np.ones(max(count - int(hop), 0) if hop.denominator == 1 else 0, bool)
    for x, source in list(zip(node.inputs, sources, strict=True))[: len(node.operands)]:
        if source is not None:
            alike &= _reads_alike(source, x, timelines.get(x), len(alike), int(hop))
        elif x.data is None:
            return None
    if any(x.data is None for x in node.inputs[len(node.operands) :]):
        return None
    if hop.denominator == 1 and not alike.any() and not set(node.operands) <= set(timelines):
        return None  # Each position has a constant of its own, or a value from another input.
    return Timeline(axis, hop, _longest_run(alike))


def _hop(source: AxisSource, hop: Fraction) -> Fraction | None:
    if isinstance(source.reading, Windowed):
        return hop / source.reading.stride
    slope = _slope(source.reading)
    return None if slope is None else hop / slope


def _slope(picked: Picked) -> Fraction | None:
    """How far most of a table moves for each output, as that of padding or of frames does."""
    column, best, most = picked.table[:, 0], None, 0.5
    for outputs in range(1, min(_MOST_UPSAMPLING, len(column) // 2) + 1):
        moves = column[outputs:] - column[:-outputs]
        usual = int(np.median(moves))
        if usual > 0 and (share := float(np.mean(moves == usual))) > most:
            best, most = Fraction(usual, outputs), share
    return best


def _reads_alike(
    source: AxisSource, x: Tensor, line: Timeline | None, count: int, hop: int
) -> Array:
    """For the first `count` outputs: whether i reads now what i + hop read in the call before."""
    reading, carried = source.reading, line.carried if line else range(0)
    if isinstance(reading, Picked):
        now, before = reading.table[:count], reading.table[hop : hop + count]
        moved = np.all(before - now == (int(line.hop) if line else 0), axis=1)
        return np.asarray(moved & (now.min(1) >= carried.start) & (now.max(1) < carried.stop))
    first = np.arange(count) * reading.stride - reading.before
    last = first + (reading.size - 1) * reading.dilation
    reads_nothing = (last + hop * reading.stride < 0) | (first >= x.shape[source.axis])
    return np.asarray((first >= carried.start) & (last < carried.stop) | reads_nothing)


def _longest_run(flags: Array) -> range:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return max(map(range, edges[::2], edges[1::2]), key=len, default=range(0))
