"""Looks ahead from each tensor to the next windows, which need it channels-last."""

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.rows import window_of
from onnx2mcu.ir.traits import Kept, Shifted, stay_in_place
from onnx2mcu.passes.layout import Layout

_LONGEST_REARRANGEMENT = 4


def wanted_layouts(graph: Graph) -> dict[Tensor, Layout]:
    """For the tensors whose readers all want one layout."""
    wanted: dict[Tensor, Layout | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        for tensor in node.inputs:
            layout = _wanted_by(node, tensor, wanted.get(node.outputs[0]))
            earlier = wanted.get(tensor, layout)
            wanted[tensor] = layout if layout and earlier and layout.same_order(earlier) else None
    return {tensor: layout for tensor, layout in wanted.items() if layout}


def entries(graph: Graph) -> set[Tensor]:
    """Each input, or its Quantize's result: that node can leave the graph if it stays first."""
    found, readers = set(), graph.readers()
    for tensor in graph.inputs:
        while (reader := _only_quantizing(tensor, readers)) is not None:
            tensor = reader.output
        found.add(tensor)
    return found


def _only_quantizing(tensor: Tensor, readers: dict[Tensor, list[Node | None]]) -> Node | None:
    """The tensor's one reader, if it quantizes it, at once or after being rearranged."""
    if len(readers[tensor]) != 1 or (reader := readers[tensor][0]) is None:
        return None
    ahead: Node | None = reader
    for _ in range(_LONGEST_REARRANGEMENT):
        if ahead is None or not isinstance(ahead.op, ops.Rearrangement):
            break
        ahead = next(iter(readers[ahead.output]), None)
    return reader if ahead is not None and isinstance(ahead.op, ops.Quantize) else None


def _wanted_by(node: Node, tensor: Tensor, later: Layout | None) -> Layout | None:
    op = node.op
    if tensor.data is not None or tensor.size == 0:
        return None
    if window := window_of(node):
        # A dense layer's weights take one row in any order.
        is_dense = window.is_pointwise and tensor.size == tensor.shape[-1]
        return None if is_dense else Layout.plain(tensor.shape)
    if later is None:
        return None
    match op:
        case ops.Transpose(perm=perm):
            return later.transposed([perm.index(axis) for axis in range(len(perm))])
        case ops.Reshape():
            return later.reshaped(tensor.shape)
    return later.fitted(tensor.shape) if _passes_all_on(node, tensor) else None


def _passes_all_on(node: Node, tensor: Tensor) -> bool:
    """Each element goes to a place of its own, so rearranging it first moves no more data."""
    axes, shape = node.axis_maps[node.inputs.index(tensor)], node.outputs[0].shape
    if len(shape) != tensor.rank or not stay_in_place(axes):
        return False
    return all(
        isinstance(axis, Kept | Shifted) and count >= size
        for axis, size, count in zip(axes, tensor.shape, shape, strict=True)
    )
