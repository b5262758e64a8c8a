"""Names the layers that compute in float in a model that is otherwise in integers."""

from collections.abc import Iterator

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.text import printable

_MOST_NAMED = 12
_COPIES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Expand, ops.Concat, ops.Pad, ops.Gather)
_CONVERSIONS = (ops.Quantize, ops.Dequantize)


def float_islands(model: Model) -> list[str]:
    """Notices for the user: none for a model that is all integers, or all floats."""
    nodes = list(_all_nodes(model.graph))
    if not any(map(_is_quantized, nodes)):
        return []
    floats = [node for node in nodes if _computes_in_float(node)]
    layers = [node for node in floats if not isinstance(node.op, _CONVERSIONS)] or floats
    names = list(dict.fromkeys(f"'{printable(x.origin.name)}' ({x.op.label})" for x in layers))
    if not names:
        return []
    subject = "1 layer computes" if len(names) == 1 else f"{len(names)} layers compute"
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return [
        f"{subject} in float, which is slow on a chip without an FPU: "
        f"{', '.join(names[:_MOST_NAMED])}{more}."
    ]


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan):
            yield from _all_nodes(node.op.body)
        else:
            yield node


def _is_quantized(node: Node) -> bool:
    op = node.op.conv if isinstance(node.op, ops.FusedConv) else node.op
    if isinstance(op, _CONVERSIONS) or (isinstance(op, ops.Conv) and op.rescale is not None):
        return True
    return any(x.quant is not None for x in (*node.inputs, *node.outputs))


def _computes_in_float(node: Node) -> bool:
    if isinstance(node.op, _COPIES):
        return False
    steps = ex.walk(node.op.expr) if isinstance(node.op, ops.Elementwise | ops.FusedConv) else ()
    return FLOAT in {x.dtype for x in (*node.inputs, *node.outputs)} | {x.dtype for x in steps}
