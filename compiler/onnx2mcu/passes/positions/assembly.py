"""Builds the graph in which each node computes only its parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Node, Origin, Tensor
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.types import Quant
from onnx2mcu.passes.positions.parts import NodePart, Span, below


def label_of(tensor: Tensor, span: Span | None) -> Quant | None:
    """What the integers of a part stand for, unless that differs along the axis."""
    quant = tensor.quant
    return None if quant and span and quant.axis == span.axis else quant


class PositionMap:
    """Knows where in the new graph each position of each old tensor is to be had."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.pieces: dict[Tensor, list[tuple[Span | None, Tensor]]] = {}
        self.recalls: dict[Tensor, Callable[[range], Tensor]] = {}
        """What gives the positions that no piece holds."""
        self._joined: dict[tuple[Tensor, Span], Tensor] = {}

    def add(self, node: Node, part: NodePart, origin: Origin) -> None:
        """The copies that gather its inputs are named after it."""
        self.builder.origin = replace(origin, positions=origin.positions and "history")
        if all(self._is_whole(x) for x in node.inputs) and (
            part.span is None or part.span.covers(node.output)
        ):
            part = NodePart.whole(node)  # A stride skips positions without a copy.
        inputs = [self.fetch(x, read) for x, read in zip(part.inputs, part.reads, strict=True)]
        self.builder.origin = origin
        quants = [label_of(y, part.span) for y in node.outputs]
        results = self.builder.add_all(part.op, *inputs, quants=quants)
        for old, new in zip(node.outputs, results, strict=True):
            self.pieces.setdefault(old, []).append((part.span, new))

    def _is_whole(self, tensor: Tensor) -> bool:
        return any(new.shape == tensor.shape for _, new in self._pieces(tensor))

    def _pieces(self, tensor: Tensor) -> list[tuple[Span | None, Tensor]]:
        return self.pieces.get(tensor, []) if tensor.data is None else [(None, tensor)]

    def fetch(self, tensor: Tensor, span: Span | None = None) -> Tensor:
        """Those positions of an old tensor, or all of it."""
        if span is not None and not span.positions:
            return constant(np.zeros(with_size(tensor.shape, span.axis, 0), tensor.dtype))
        pieces = self._pieces(tensor)
        for _, new in pieces:
            if new.shape == tensor.shape:
                return new if span is None else self._cut(new, span)
        held = {own.positions: new for own, new in pieces if own is not None}
        axis = next(own.axis for own, _ in pieces if own is not None)
        along = span if span and span.axis == axis else Span(axis, range(tensor.shape[axis]))
        if (tensor, along) not in self._joined:
            self._joined[tensor, along] = self._join(tensor, along, held)
        joined = self._joined[tensor, along]
        return joined if span is None or span is along else self._cut(joined, span)

    def _join(self, tensor: Tensor, span: Span, held: Mapping[range, Tensor]) -> Tensor:
        runs, rest = [], span.positions
        while rest:
            if own := next((own for own in held if rest[0] in own), None):
                run = below(rest, own[-1] + 1)
                first, last = own.index(run[0]), own.index(run[-1])
                inside = range(first, last + 1, max(run.step // own.step, 1))
                runs.append(self._cut(held[own], Span(span.axis, inside)))
            else:
                run = below(rest, min(own[0] for own in held if own[0] > rest[0]))
                runs.append(self.recalls[tensor](run))
            rest = rest[len(run) :]
        if len(runs) == 1:
            return runs[0]
        return self.builder.add(ops.Concat(span.axis), *runs, quant=label_of(tensor, span))

    def _cut(self, x: Tensor, span: Span) -> Tensor:
        if span.covers(x):
            return x
        positions, axis = span.positions, span.axis
        op = ops.Slice(
            with_size((0,) * x.rank, axis, positions.start),
            with_size((1,) * x.rank, axis, positions.step if len(positions) > 1 else 1),
            with_size(x.shape, axis, len(positions)),
        )
        return self.builder.add(op, x, quant=label_of(x, span))
