"""--keep-output: the part of a model that some of its tensors need."""

import difflib
import shlex
from collections.abc import Mapping, Sequence

import onnx

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx import protos, structure
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.types import Shape
from onnx2mcu.text import printable

_MOST_LISTED = 20


def keep_outputs(
    model: onnx.ModelProto, names: Sequence[str], states: Sequence[str], shapes: Mapping[str, Shape]
) -> dict[str, Shape]:
    """Drops all else but the ends of the file's `states`. Returns the shapes that still apply."""
    graph = model.graph
    kept = list(dict.fromkeys([*names, *(x.name for x in graph.output if x.name in states)]))
    made = [protos.text(name) for node in graph.node for name in node.output if name]
    for name in kept:
        if name not in made and all(name != value.name for value in graph.output):
            raise InputError(_why_unknown(name, graph, made))
    declared = {value.name: value for value in [*graph.value_info, *graph.output]}
    outputs = [declared.get(name, onnx.ValueInfoProto(name=name)) for name in kept]
    nodes, needed = structure.needed_nodes(graph.node, kept, [])
    needed.update(states)
    dropped = {protos.text(value.name) for value in graph.input if value.name not in needed}
    part = onnx.helper.make_graph(
        nodes,
        "kept",
        [value for value in graph.input if value.name in needed],
        outputs,
        [tensor for tensor in graph.initializer if tensor.name in needed],
        value_info=[x for x in graph.value_info if x.name in needed and x.name not in kept],
        sparse_initializer=[x for x in graph.sparse_initializer if x.values.name in needed],
    )
    graph.CopyFrom(part)
    return {name: shape for name, shape in shapes.items() if name not in dropped}


def _why_unknown(name: str, graph: onnx.GraphProto, made: Sequence[str]) -> str:
    own = [x for node in graph.node if node.name == name for x in node.output if x]
    near = own or difflib.get_close_matches(name, made)
    outputs = ", ".join(quoted(value.name) for value in graph.output[:_MOST_LISTED])
    guess = f" Did you mean {' or '.join(map(quoted, near))}?" if near else ""
    return (
        f"--keep-output {quoted(name)}: the model has no output or inner tensor of that name. "
        f"Its outputs are {outputs or 'none'}.{guess}"
    )


def advice(sound: Sequence[str]) -> str:
    """A line for a model that is refused though these outputs can be compiled."""
    if not sound:
        return ""
    words = [f"--keep-output {shlex.quote(printable(name))}" for name in sound[:_MOST_LISTED]]
    more = " ..." if len(sound) > _MOST_LISTED else ""
    return f"\nNot every output depends on that. To compile the rest, give {' '.join(words)}{more}"
