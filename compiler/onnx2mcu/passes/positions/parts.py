"""A node's work for only some positions along one axis of its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Node, Op, Tensor
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.traits import Axis, Cut, Kept, Mixed, Picked, Shifted, Windowed


@dataclass(frozen=True)
class Span:
    """Ascending positions along one axis of a tensor, with all of its other axes."""

    axis: int
    positions: range

    def covers(self, tensor: Tensor) -> bool:
        return len(self.positions) == tensor.shape[self.axis]


@dataclass(frozen=True)
class AxisSource:
    """The axis of an input that an axis of the output comes from, and how."""

    axis: int
    reading: Windowed | Picked


@dataclass(frozen=True)
class NodePart:
    op: Op
    inputs: Sequence[Tensor]
    reads: Sequence[Span | None]
    """Of each input. None stands for all of it."""
    span: Span | None
    """Of the output."""

    @staticmethod
    def whole(node: Node) -> "NodePart":
        return NodePart(node.op, node.inputs, [None] * len(node.inputs), None)


def hull(ranges: Sequence[range]) -> range:
    """The shortest progression that holds them all."""
    first, last = min(r[0] for r in ranges), max(r[-1] for r in ranges)
    step = math.gcd(*(r[0] - first for r in ranges), *(r.step for r in ranges if len(r) > 1))
    return range(first, last + 1, step or 1)


def below(positions: range, end: int) -> range:
    return range(positions.start, min(positions.stop, end), positions.step)


def from_on(positions: range, start: int) -> range:
    return positions[len(below(positions, start)) :]


def axes_of(node: Node, position: int) -> list[Axis]:
    """An input's axis map, in which a Reshape or a Gather that makes frames says so."""
    axes, x, y = list(node.axis_maps[position]), node.inputs[position], node.outputs[0]
    if isinstance(node.op, ops.Reshape):
        places = {math.prod(y.shape[:to]): to for to, size in enumerate(y.shape) if size > 1}
        for axis, size in enumerate(x.shape):
            to = places.get(math.prod(x.shape[:axis]))
            if to is not None and size > y.shape[to] and size % y.shape[to] == 0:
                axes[axis] = Windowed(to, size // y.shape[to], size // y.shape[to])
    elif isinstance(node.op, ops.Gather) and position == 0:
        axis, indices = node.op.axis, node.inputs[1].data
        if indices is not None and indices.ndim > 1:
            axes[axis] = Picked(axis, indices.reshape(len(indices), -1) % x.shape[axis])
    return axes


def sources_of(node: Node, axis: int) -> list[AxisSource | None] | None:
    """For each input; None for one that all positions read alike. None if they don't come apart."""
    if len(node.outputs) > 1 or not all(x.size for x in (*node.inputs, node.output)):
        return None
    found: list[AxisSource | None] = [None] * len(node.inputs)
    for position in range(len(node.inputs)):
        for own, reading in enumerate(axes_of(node, position)):
            match reading:
                case _ if reading.to != axis:
                    pass
                case Shifted(step=0):
                    pass
                case Kept(alike=True):
                    found[position] = AxisSource(own, Windowed(axis, 1))
                case Shifted(start=start, step=step) if step > 0:
                    found[position] = AxisSource(own, Windowed(axis, 1, step, before=-start))
                case Windowed():
                    found[position] = AxisSource(own, reading)
                case Picked() if isinstance(node.op, ops.Gather):
                    found[position] = AxisSource(own, reading)
                case Kept() | Shifted() | Picked() | Mixed():
                    return None
    return found if any(found) else None


def _taps(window: Windowed, outputs: range, size: int) -> tuple[range, Windowed]:
    """The positions that `outputs` read, and the window that reads them once they lie together."""
    stride = window.stride * outputs.step if len(outputs) > 1 else 0
    step = math.gcd(stride, window.dilation if window.size > 1 else 0) or 1
    first = outputs[0] * window.stride - window.before
    last = outputs[-1] * window.stride - window.before + (window.size - 1) * window.dilation
    taps = range(first, last + 1, step)
    before, inside = len(below(taps, 0)), below(from_on(taps, 0), size)
    return inside, Windowed(
        window.to,
        window.size,
        stride // step or (window.stride if window.size > 1 else 1),
        max(window.dilation // step, 1) if window.size > 1 else 1,
        before,
        len(taps) - before - len(inside),
    )


def part_of(node: Node, span: Span) -> NodePart | None:
    """None if the operator cannot compute just those positions."""
    if (sources := sources_of(node, span.axis)) is None:
        return None
    reads, windows = list[Span | None](), []
    for position, source in enumerate(sources):
        if source is None:
            reads.append(None)
        elif isinstance(source.reading, Windowed):
            size = node.inputs[position].shape[source.axis]
            taps, window = _taps(source.reading, span.positions, size)
            reads.append(Span(source.axis, taps))
            windows.append(window)
        else:
            return _part_of_gather(node, span, source.reading)
    shape = with_size(node.output.shape, span.axis, len(span.positions))
    is_kept = all(
        isinstance(node.axis_maps[position][source.axis], Kept)
        for position, source in enumerate(sources)
        if source is not None
    )
    op = node.op.for_positions(Cut(span.positions, windows[0], shape, is_kept))
    return None if op is None else NodePart(op, node.inputs, reads, span)


def _part_of_gather(node: Node, span: Span, picked: Picked) -> NodePart:
    data, indices = node.inputs
    table = picked.table[span.positions]
    read = range(int(table.min()), int(table.max()) + 1)
    shifted = np.reshape(table - read.start, (-1, *indices.shape[1:]))
    inputs = [data, constant(shifted, indices.dtype)]
    return NodePart(node.op, inputs, [Span(span.axis, read), None], span)
