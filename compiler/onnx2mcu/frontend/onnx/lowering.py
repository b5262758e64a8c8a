"""Lowers a whole model, and keeps what stood in the way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import onnx

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import ports, protos, structure
from onnx2mcu.frontend.onnx.limits import NEWEST_OPSET
from onnx2mcu.frontend.onnx.node import TensorList, Words, noticed_type
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.frontend.onnx.scope import Lost, Scope
from onnx2mcu.frontend.onnx.walk import RunTimeNode, Walker
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.types import Shape


@dataclass(frozen=True)
class Outcome:
    model: Model | None
    """None exactly where there are problems."""
    inputs: list[Port | None]
    outputs: list[Port | None]
    steps: list[RunTimeNode]
    problems: list[str]
    notices: list[str]
    sound_outputs: list[str]
    """Where some outputs cannot be lowered, those that can."""


def lower_model(
    proto: onnx.ModelProto, input_shapes: Mapping[str, Shape], most_boxes: int | None = None
) -> Outcome:
    graph, functions = proto.graph, structure.functions_of(proto)
    walker = Walker(functions)
    walker.builder.ledger.most_boxes = most_boxes
    scope = Scope(protos.opsets_of(proto.opset_import) or {"": 1})
    scope.enter(graph)
    if scope.opsets.get("", 0) > NEWEST_OPSET:
        walker.builder.ledger.notice(
            f"opset {scope.opsets['']} is newer than this release knows, so it is read as "
            f"opset {NEWEST_OPSET}. Check the result with `onnx2mcu verify`"
        )
    inputs = _bind_inputs(graph, input_shapes, walker, scope)
    outputs: list[tuple[Port, Tensor] | None] = [None] * len(graph.output)
    try:
        require(graph.output, "the graph has no outputs")
        structure.check_extent(graph, functions)
        walker.run(graph.node, [value.name for value in graph.output], scope)
        outputs = [_output(value, walker, scope) for value in graph.output]
        require(
            len({port.classes for port, _ in filter(None, outputs)} - {()}) <= 1,
            "its outputs name different classes, but the C holds one list of names. "
            "Compile each classifier's outputs by themselves, with --keep-output",
        )
        ends = walker.rows.finish(list(filter(None, outputs)))
    except InputError as error:
        walker.faults.append(str(error))
    finally:
        walker.simplifier.close()
    problems, notices = walker.problems, list(walker.builder.ledger.notices)
    model, steps = None, walker.steps
    if not problems:
        output_ports, tensors = zip(*ends, strict=True)
        lowered = walker.builder.graph(*tensors)
        model = Model(lowered, tuple(filter(None, inputs)), output_ports, notices=tuple(notices))
        # A node whose result is read only for its shape computes nothing.
        running = {node.origin.name for node in lowered.nodes}
        steps = [step for step in steps if step.name in running]
    found = [pair[0] if pair else None for pair in outputs]
    sound = [port.name for port, x in filter(None, outputs) if walker.is_sound(x)]
    sound = sound if len(sound) < len(outputs) else []
    return Outcome(model, inputs, found, steps, problems, notices, sound)


def _bind_inputs(
    graph: onnx.GraphProto, given: Mapping[str, Shape], walker: Walker, scope: Scope
) -> list[Port | None]:
    values, builder = ports.true_inputs(graph), walker.builder
    names = [protos.text(value.name) for value in values]
    walker.faults += [
        f"--input-shape names {quoted(name)}, but the model's inputs are "
        + (", ".join(map(quoted, names[:20])) or "none")
        for name in given
        if name not in names
    ]
    sizes = ports.named_sizes(values, given)
    found: list[Port | None] = []
    for name, value in zip(names, values, strict=True):
        is_new = value.name not in scope.values
        scope.values[value.name] = Lost.VALUE
        try:
            require(name and is_new, "each input needs a name of its own")
            port = ports.input_port(value, given.get(name), sizes)
            dtype = noticed_type(value.type.tensor_type.elem_type, builder)
            # An empty input is bound too, so that its readers can say what it breaks.
            is_empty = 0 in port.shape
            scope.values[value.name] = (
                builder.filled(port.shape, 0, dtype)
                if is_empty
                else builder.input(port.shape, dtype)
            )
            require(
                not is_empty,
                f"shape {list(port.shape)} has a size of zero, so it is empty. "
                "If that stands for an open dimension, fix it with --input-shape",
            )
            found.append(port)
        except InputError as error:
            walker.faults.append(f"input {quoted(name)}: {error}")
            found.append(None)
    return found


def _output(value: onnx.ValueInfoProto, walker: Walker, scope: Scope) -> tuple[Port, Tensor] | None:
    try:
        require(value.name, "it has no name")
        result = scope.read(value.name, walker.builder)
        require(not isinstance(result, TensorList), "it must be a tensor, not a sequence")
        require(not scope.has_four_bits(value.name), "4-bit integers are not supported here")
        if isinstance(result, Words):
            tensor, names = result.indices, result.names
        elif isinstance(result, Tensor):
            tensor, names = result, walker.builder.ledger.class_names.get(result, ())
        else:
            return None
        return replace(ports.output_port(value, tensor), classes=names), tensor
    except InputError as error:
        walker.faults.append(f"output {quoted(value.name)}: {error}")
        return None
