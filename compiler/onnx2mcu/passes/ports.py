"""Options that change how the outside sees a model."""

from collections.abc import Sequence
from dataclasses import replace

from onnx2mcu.errors import require
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Origin
from onnx2mcu.ir.model import Model, Port, State
from onnx2mcu.passes.image_ports import channels_first_ports
from onnx2mcu.text import printable

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def with_states(model: Model, pairs: Sequence[tuple[str, str]]) -> Model:
    """Keeps each (output name, input name) in the arena from one call to the next."""
    states = list(model.states)
    for output_name, input_name in pairs:
        option = f"--state {printable(output_name)}:{printable(input_name)}"
        names = [{port.name for port in side} for side in (model.inputs, model.outputs)]
        require(
            output_name in names[1] or output_name not in names[0] or input_name not in names[1],
            f"{option}: the output comes first. "
            f"Write --state {printable(input_name)}:{printable(output_name)}.",
        )
        state = State(
            output=_position(option, "output", output_name, model.outputs),
            input=_position(option, "input", input_name, model.inputs),
        )
        for side, name in (("output", output_name), ("input", input_name)):
            require(
                all(getattr(other, side) != getattr(state, side) for other in states),
                f"{option}: the {side} '{printable(name)}' is already part of another state. "
                "Name each output and each input once.",
            )
        _check_ends(option, model.outputs[state.output], model.inputs[state.input])
        states.append(state)
    return replace(model, states=tuple(states))


def _position(option: str, side: str, name: str, ports: Sequence[Port]) -> int:
    names = [port.name for port in ports]
    require(
        name in names,
        f"{option}: the model has no {side} '{printable(name)}'. "
        f"Its {side}s are: {', '.join(map(printable, names)) or 'none'}.",
    )
    return names.index(name)


def _check_ends(option: str, output: Port, input_: Port) -> None:
    require(
        output.shape == input_.shape,
        f"{option}: the output has shape {list(output.shape)} and the input "
        f"{list(input_.shape)}, but a state's ends must have one shape. "
        "Check the names, or fix the input's open dimensions with --input-shape.",
    )
    require(
        output.dtype == input_.dtype,
        f"{option}: the output is {output.dtype.name} and the input {input_.dtype.name}, but a "
        "state's ends must have one type. Check the names, or cast the output in the model.",
    )


def with_channels_last(model: Model) -> Model:
    """Takes and gives as NHWC the public images that the model has as NCHW."""
    graph = model.graph
    found_inputs, found_outputs = channels_first_ports(graph)
    inputs = found_inputs.intersection(model.public_inputs)
    outputs = found_outputs.intersection(model.public_outputs)
    if not inputs and not outputs:
        notice = "--channels-last changed nothing: no input or output is a channels-first image."
        return replace(model, notices=(*model.notices, notice))
    return with_ports_last(model, inputs, outputs)


def with_ports_last(model: Model, inputs: set[int], outputs: set[int]) -> Model:
    return replace(
        model,
        graph=_transposed_at_edges(model.graph, inputs, outputs),
        inputs=tuple(_last(p) if i in inputs else p for i, p in enumerate(model.inputs)),
        outputs=tuple(_last(p) if i in outputs else p for i, p in enumerate(model.outputs)),
    )


def _last(port: Port) -> Port:
    quant = port.quant
    if quant is not None and quant.axis is not None:
        quant = replace(quant, axis=_TO_LAST.index(quant.axis))
    shape = tuple(port.shape[axis] for axis in _TO_LAST)
    return replace(port, shape=shape, quant=quant, channels_last=True)


def _transposed_at_edges(graph: Graph, inputs: set[int], outputs: set[int]) -> Graph:
    """Not a `rewrite`, which keeps the types of the inputs and outputs."""
    builder, edge = Builder(), Origin("channels_last")
    builder.origin = edge
    new = {}
    for index, x in enumerate(graph.inputs):
        if index in inputs:
            image = builder.input(tuple(x.shape[axis] for axis in _TO_LAST), x.dtype)
            new[x] = builder.transpose(image, _TO_FIRST)
        else:
            new[x] = builder.input(x.shape, x.dtype, x.quant)
    for node in graph.nodes:
        builder.origin = node.origin
        results = builder.add_all(node.op, *(new.get(x, x) for x in node.inputs))
        new.update(zip(node.outputs, results, strict=True))
    builder.origin = edge
    ends = [new.get(x, x) for x in graph.outputs]
    return builder.graph(
        *(builder.transpose(x, _TO_LAST) if i in outputs else x for i, x in enumerate(ends))
    )
