"""Finds the inputs and outputs that a graph's windows treat as channels-first images."""

import math

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rows import window_of


def channels_first_ports(graph: Graph) -> tuple[set[int], set[int]]:
    """The positions of the rank-4 inputs and outputs whose channels lie along axis 1.

    The channel axis spreads from each window to its neighbours, forwards and backwards, so that it
    also reaches an input that is only added to an image.
    """
    channels: dict[Tensor, int] = {}
    for node in graph.nodes:
        if window_of(node):
            channels.update({node.inputs[0]: 3, node.output: 3})
    for node in (*graph.nodes, *reversed(graph.nodes), *graph.nodes):
        for x in node.inputs:
            for y in node.outputs:
                for source, target in ((x, y), (y, x)):
                    if source in channels and target not in channels and target.data is None:
                        axis = _carried(node, source, target, channels[source])
                        channels.update({} if axis is None else {target: axis})

    def images(tensors: tuple[Tensor, ...]) -> set[int]:
        return {i for i, x in enumerate(tensors) if x.rank == 4 and channels.get(x) == 1}

    return images(graph.inputs), images(graph.outputs)


def _carried(node: Node, source: Tensor, target: Tensor, axis: int) -> int | None:
    """The axis of `target` that is `axis` of `source`. The node reads one and makes the other."""
    if isinstance(node.op, ops.Reshape):
        # Of several that fit, which are all of size 1, the one nearest to the old place.
        outer, size = math.prod(source.shape[:axis]), source.shape[axis]
        fits = [
            index
            for index in range(target.rank)
            if (math.prod(target.shape[:index]), target.shape[index]) == (outer, size)
        ]
        return min(fits, key=lambda index: abs(index - axis), default=None)
    is_forward = target in node.outputs
    places = [old.to for old in node.axis_maps[node.inputs.index(source if is_forward else target)]]
    if set(places) != set(range(source.rank)) or source.rank != target.rank:
        return None
    return places[axis] if is_forward else places.index(axis)
