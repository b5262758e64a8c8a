"""The types that a user asks for by a layer's name."""

import difflib
from collections.abc import Mapping

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.quantize.stacks import all_nodes
from onnx2mcu.text import printable

PIN_TYPES = ("int8", "int16x8", "int16", "float")


def _names(node: Node) -> tuple[str, ...]:
    return (node.origin.name, *node.origin.onnx_nodes)


def pinned_nodes(graph: Graph, pins: Mapping[str, str]) -> dict[Node, str]:
    """Each node's pin. One on a Scan holds for its body."""
    named: dict[str, list[Node]] = {}
    for node in all_nodes(graph):
        inside = all_nodes(node.op.body) if isinstance(node.op, ops.Scan) else ()
        covered = [node, *inside]
        for name in _names(node):
            named.setdefault(name, []).extend(covered)
    found: dict[Node, str] = {}
    for name, kind in pins.items():
        shown = printable(name)
        require(
            kind in PIN_TYPES,
            f"cannot pin '{shown}' to '{printable(kind)}': the types are {', '.join(PIN_TYPES)}",
        )
        if name not in named:
            near = difflib.get_close_matches(name, named, 3, cutoff=0)
            raise InputError(
                f"cannot pin '{shown}': no layer or ONNX node of that name is left after folding. "
                f"The nearest names are {', '.join(repr(printable(x)) for x in near) or 'none'}; "
                "`onnx2mcu inspect` lists the layers"
            )
        for node in named[name]:
            require(
                found.setdefault(node, kind) == kind,
                f"cannot pin '{shown}' to {kind}: it is part of the layer "
                f"'{printable(node.origin.name)}', which is pinned to {found[node]}; keep one pin",
            )
    return found
