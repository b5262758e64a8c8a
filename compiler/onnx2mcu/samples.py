"""The samples that a compile works from."""

import tempfile
from collections.abc import Callable, Sequence
from typing import overload

import numpy as np

from onnx2mcu.data import Dataset
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import Array


class _Lazy(Sequence[Sequence[Array]]):
    def __init__(self, sample_at: Callable[[int], Sequence[Array]], numbers: range) -> None:
        self.sample_at, self.numbers = sample_at, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Sequence[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Sequence[Array] | Samples:
        if isinstance(index, slice):
            return _Lazy(self.sample_at, self.numbers[index])
        return self.sample_at(self.numbers[index])


def _with_states(model: Model, public: Samples) -> Samples:
    """The samples as one sequence, each with the state that the model has reached by then."""
    states: dict[int, Array] = {}
    for state in model.states:
        port = model.inputs[state.input]
        # In a file, so that memory does not grow with the number of samples.
        with tempfile.TemporaryFile() as file:
            shape = (len(public) + 1, *port.shape)
            states[state.input] = np.memmap(file, port.dtype, "w+", shape=shape)

    def sample_at(index: int) -> Sequence[Array]:
        values = dict(zip(model.public_inputs, public[index], strict=True))
        values |= {position: np.array(held[index]) for position, held in states.items()}
        return [values[position] for position in sorted(values)]

    for index in range(len(public)):
        inputs = zip(model.inputs, sample_at(index), model.graph.inputs, strict=True)
        outputs = run_graph(model.graph, [port.to_stored(v, x.dtype) for port, v, x in inputs])
        for state in model.states:
            reached = model.outputs[state.output].from_stored(outputs[state.output])
            states[state.input][index + 1] = reached
    return _Lazy(sample_at, range(len(public)))


def public_samples(model: Model, dataset: Dataset) -> Samples:
    found = [dataset.ports.index(model.inputs[index]) for index in model.public_inputs]

    def sample_at(index: int) -> Sequence[Array]:
        sample = dataset.samples[index]
        return [sample[position] for position in found]

    return _Lazy(sample_at, range(len(dataset.samples)))


def samples_for_all_ports(model: Model, dataset: Dataset) -> Samples:
    """States come from the data if it has real ones, and otherwise from running the model."""
    if len(dataset.ports) == len(model.inputs):
        samples = dataset.samples
        if all(any(row[state.input].any() for row in samples) for state in model.states):
            return samples
    return _with_states(model, public_samples(model, dataset))
