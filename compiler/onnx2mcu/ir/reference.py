"""Runs a graph with numpy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import Array

Observer = Callable[[Tensor, Array], None]


def run_graph(
    graph: Graph, inputs: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """The outputs for one sample. `observe` sees each input and each node's results."""
    last_reader = {tensor: node for node in graph.nodes for tensor in node.inputs}
    kept = set(graph.outputs)
    values: dict[Tensor, Array] = {}

    def record(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        for tensor, array in zip(tensors, arrays, strict=True):
            assert (array.shape, array.dtype) == tensor.type, (tensor, array.shape, array.dtype)
            values[tensor] = np.asarray(array)
            if observe:
                observe(tensor, values[tensor])

    def read(tensor: Tensor) -> Array:
        return values[tensor] if tensor.data is None else tensor.data

    record(graph.inputs, inputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            record(node.outputs, node.op.run(*map(read, node.inputs)))
            for tensor in node.inputs:
                if last_reader[tensor] is node and tensor not in kept:
                    values.pop(tensor, None)
    return [read(tensor) for tensor in graph.outputs]


def invoke_model(
    model: Model,
    calls: Iterable[Sequence[Array]],
    observe: Observer | None = None,
    start: Mapping[int, Array] | None = None,
) -> Iterator[list[Array]]:
    """NAME_invoke after a reset, or from `start`: public inputs to public outputs, as stored."""
    held = {state.input: model.start_of(state) for state in model.states} | dict(start or {})
    for stored in calls:
        held.update(zip(model.public_inputs, stored, strict=True))
        outputs = run_graph(model.graph, [held[index] for index in sorted(held)], observe)
        held.update({s.input: model.next_of(s, held[s.input], outputs) for s in model.states})
        yield [outputs[index] for index in model.public_outputs]


def stored_inputs(model: Model, sample: Sequence[Array]) -> list[Array]:
    return [
        model.inputs[index].to_stored(value, model.graph.inputs[index].dtype)
        for index, value in zip(model.public_inputs, sample, strict=True)
    ]


def real_outputs(model: Model, stored: Sequence[Array]) -> list[Array]:
    pairs = zip(model.public_outputs, stored, strict=True)
    return [model.outputs[index].from_stored(value) for index, value in pairs]


def run_model(model: Model, samples: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """NAME_run after a reset: public inputs to public outputs, in the ports' own types."""
    for outputs in invoke_model(model, (stored_inputs(model, sample) for sample in samples)):
        yield real_outputs(model, outputs)
