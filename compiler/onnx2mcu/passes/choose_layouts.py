"""Runs each operator on its operands as they lie, and moves data only where one cannot.

Transposes and Reshapes become views. Those around neighbouring convolutions cancel, so that a
network stays channels-last from its first window to its last.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Op, Origin, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.traits import Mixed, Relocation, stay_in_place, worked_on
from onnx2mcu.ir.types import Array
from onnx2mcu.passes.layout import Layout, Piece
from onnx2mcu.passes.views import Copies, View
from onnx2mcu.passes.wanted_layouts import entries, wanted_layouts

_MOST_CANDIDATES = 4
_CHANNELS = 3


def choose_layouts(graph: Graph) -> Graph:
    return rewrite(graph, _Chooser(graph).rule)


class _Chooser:
    def __init__(self, graph: Graph) -> None:
        self.views: dict[Tensor, View] = {}
        self.copies = Copies()
        self.outputs = set(graph.outputs)
        self.wanted = wanted_layouts(graph)
        self.entries = entries(graph)
        self.layers = {
            node.origin for node in graph.nodes if not isinstance(node.op, ops.Rearrangement)
        }
        self.builder = Builder()

    def rule(self, builder: Builder, node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.builder = builder
        views = [self.view_of(*pair) for pair in zip(node.inputs, inputs, strict=True)]
        if not isinstance(node.op, ops.Rearrangement):
            for skipped in (view.skipped for view in views if view.skipped):
                builder.origin = builder.origin.merged(skipped)
        results = self.place(node, views)
        self.views.update(zip(node.outputs, results, strict=True))
        # Only graph outputs are read in this form. The other copies are dropped unread.
        return [
            (self.copies if old in self.outputs else Copies()).fetch(
                builder, view, Layout.plain(old.shape)
            )
            for old, view in zip(node.outputs, results, strict=True)
        ]

    def view_of(self, old: Tensor, new: Tensor) -> View:
        """An input is rearranged at once. That serves all its readers, and leaves a Pad or a
        normalization next to the convolution that can absorb it.
        """
        view = self.views.get(old) or View.plain(new)
        if old in self.entries and (layout := self.wanted.get(old)):
            return View(self.fetch(view, layout), layout)
        return view

    def fetch(self, view: View, layout: Layout) -> Tensor:
        return self.copies.fetch(self.builder, view, layout)

    def place(self, node: Node, views: list[View]) -> list[View]:
        op = node.op
        if any(tensor.size == 0 for tensor in node.inputs):
            return self.in_plain_order(op, views)
        if isinstance(op, ops.Rearrangement):
            return [self.rearranged(node, views[0])]
        match op:
            case ops.Conv(groups=1):
                return [self.convolution(op, views[0])]
            case ops.Elementwise():
                return self.elementwise(node, views)
            case ops.Concat(axis=axis):
                layout = self.cheapest(node, views, lambda layout: layout.isolated(axis))
                return self.add(node, ops.Concat(*layout.stored_axes(axis)), views, layout)
            case ops.Gather(axis=axis):
                return [self.gather(node, axis, *views)]
        if (adapted := _adapted(node, views[0].layout)) is None:
            return self.in_plain_order(op, views)
        return self.add(node, adapted[0], views, adapted[1])

    def in_plain_order(self, op: Op, views: list[View]) -> list[View]:
        inputs = [self.fetch(view, Layout.plain(view.layout.shape)) for view in views]
        return [View.plain(output) for output in self.builder.add_all(op, *inputs)]

    def add(self, node: Node, op: Op, views: list[View], layout: Layout) -> list[View]:
        """Adds `op` with every input and output laid out like `layout`."""
        inputs = [self.fetch(view, layout.resized(view.layout.shape)) for view in views]
        pairs = zip(self.builder.add_all(op, *inputs), node.outputs, strict=True)
        return [View(new, layout.resized(old.shape)) for new, old in pairs]

    def rearranged(self, node: Node, view: View) -> View:
        skipped: Origin | None = view.skipped
        if node.origin not in self.layers:
            # A copy is named after the Transpose that calls for it.
            origins = [skipped or node.origin, node.origin]
            first, second = origins[::-1] if isinstance(node.op, ops.Transpose) else origins
            skipped = first.merged(second)
        if isinstance(node.op, ops.Transpose):
            return View(view.stored, view.layout.transposed(node.op.perm), skipped)
        if (layout := view.layout.reshaped(node.output.shape)) is not None:
            return View(view.stored, layout, skipped)
        moved = self.fetch(view, Layout.plain(view.layout.shape))
        return View(moved, Layout.plain(node.output.shape), skipped)

    def cheapest(self, node: Node, views: list[View], adapt: Callable[[Layout], Layout]) -> Layout:
        """The layout of one operand, for the output, that moves the least data now and next."""
        wanted = self.wanted.get(node.output)

        def cost(layout: Layout) -> int:
            now = sum(self.copies.cost(view, layout.resized(view.layout.shape)) for view in views)
            return now + (node.output.nbytes if wanted and not layout.same_order(wanted) else 0)

        def preference(view: View) -> tuple[int, ...]:
            whole = view.layout.shape == node.output.shape
            return not whole, view.stored.producer is None, view.stored.rank != 4, -view.stored.size

        leaders = sorted((view for view in views if view.stored.data is None), key=preference)
        layouts = (adapt(view.layout.fitted(node.output.shape)) for view in leaders or views)
        return min(list(dict.fromkeys(layouts))[:_MOST_CANDIDATES], key=cost)

    def elementwise(self, node: Node, views: list[View]) -> list[View]:
        def broadcasts(axis: int) -> tuple[bool, ...]:
            return tuple(tensor.shape[axis] == 1 for tensor in node.inputs)

        layout = self.cheapest(node, views, lambda layout: layout.separated(broadcasts))
        return self.add(node, node.op, views, layout)

    def gather(self, node: Node, axis: int, data: View, indices: View) -> View:
        layout = data.layout.isolated(axis)
        count = indices.stored.size
        flat = self.builder.reshape(
            self.fetch(indices, Layout.plain(indices.layout.shape)), [count]
        )
        result = self.builder.add(
            ops.Gather(*layout.stored_axes(axis)), self.fetch(data, layout), flat
        )
        shape = (*layout.shape[:axis], count, *layout.shape[axis + 1 :])
        gathered = layout.resized(shape).reshaped(node.output.shape)
        assert gathered is not None
        return View(result, gathered)

    def convolution(self, conv: ops.Conv, view: View) -> View:
        """The weights take the channels in any order, which folds a Transpose before Flatten."""
        layout = _convolution_layout(conv, view.layout)
        order = _indices(layout.groups[_CHANNELS])
        if np.any(np.diff(order) < 0):
            conv = replace(conv, weights=np.ascontiguousarray(conv.weights[..., order]))
        result = self.builder.add(conv, self.fetch(view, layout))
        if not conv.window.is_pointwise:
            return View.plain(result)
        shape = (*layout.shape[:_CHANNELS], len(conv.weights))
        channels = [Piece(_CHANNELS, len(conv.weights))]
        return View(result, Layout.of(shape, [*layout.groups[:_CHANNELS], channels]))


def _indices(pieces: Sequence[Piece]) -> Array:
    """The index along an axis at each place in memory."""
    indices = np.zeros(1, np.int64)
    for piece in pieces:
        indices = np.add.outer(indices, np.arange(piece.size) * piece.step).ravel()
    return indices


def _convolution_layout(conv: ops.Conv, have: Layout) -> Layout:
    """Four stored axes, the last with the channels. A pointwise layer takes pixels in any order."""
    plain = Layout.plain(have.shape)
    channels = [piece for piece in have.pieces if piece.axis == _CHANNELS] or plain.groups[-1]
    pixels = [piece for piece in have.pieces if piece.axis != _CHANNELS]
    choices = [Layout.of(have.shape, [*plain.groups[:_CHANNELS], channels])]
    if conv.window.is_pointwise:
        if len(have.groups) == 4 and have.stored_shape[-1] == have.shape[-1]:
            held = have.stored_axes(_CHANNELS)
            choices[:0] = [have] if held == (_CHANNELS,) else []
        choices.append(Layout.of(have.shape, [[], pixels, [], channels]))
    return next((layout for layout in choices if layout.same_order(have)), plain)


def _adapted(node: Node, have: Layout) -> tuple[Op, Layout] | None:
    """A one-input operator on stored axes, with the layout that it needs."""
    axes, shape = node.axis_maps[0], node.outputs[0].shape
    if len(node.inputs) > 1 or len(shape) != len(axes) or not stay_in_place(axes):
        return None
    worked = worked_on(axes)
    unordered = [axis for axis in worked if axes[axis] == Mixed(axis, unordered=True)]
    layout = have.isolated(*(axis for axis in worked if axis not in unordered))
    if unordered:
        layout = layout.separated(lambda axis: axis in unordered)
        if not layout.stored_axes(*unordered):
            layout = layout.isolated(*unordered)
    places = {axis: layout.stored_axes(axis) for axis in worked}
    op = node.op.on_axes(Relocation(places, layout.resized(shape).stored_shape))
    return None if op is None else (op, layout)
