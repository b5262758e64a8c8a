"""The samples that a compile works from."""

import tempfile
from collections.abc import Sequence

import numpy as np

from onnx2mcu import passes
from onnx2mcu.data import Dataset
from onnx2mcu.ir.model import LazySamples, Model, Samples
from onnx2mcu.ir.types import Array
from onnx2mcu.progress import Progress, silent
from onnx2mcu.quantize import StackRunner, is_growing, node_runs

_MOST_NODE_RUNS = 60_000
"""About a second."""


def _with_states(model: Model, public: Samples, progress: Progress) -> Samples:
    """The samples as one sequence, each with the state that the model has reached by then.

    While a state is still growing, as a slow filter's does, the sequence is played again.
    """
    count = len(public)
    most = max(_MOST_NODE_RUNS // node_runs(model.graph) // max(count, 1), 1) * count
    states: dict[int, Array] = {}
    for state in model.states:
        port = model.inputs[state.input]
        # In a file, so that memory does not grow with the number of samples.
        with tempfile.TemporaryFile() as file:
            states[state.input] = np.memmap(file, port.dtype, "w+", shape=(most + 1, *port.shape))
        states[state.input][0] = port.from_stored(model.start_of(state))

    def sample_at(index: int) -> Sequence[Array]:
        values = dict(zip(model.public_inputs, public[index % count], strict=True))
        values |= {position: np.array(held[index]) for position, held in states.items()}
        return [values[position] for position in sorted(values)]

    done, length, runner = 0, count, StackRunner(passes.finish(model.graph), 1)
    while done < length:
        progress("Running the sequence", done, length)
        inputs = zip(model.inputs, sample_at(done), model.graph.inputs, strict=True)
        outputs = runner.run([port.to_stored(v, x.dtype)[None] for port, v, x in inputs])
        done += 1
        for state in model.states:
            reached = model.outputs[state.output].from_stored(np.asarray(outputs[state.output][0]))
            states[state.input][done] = reached
        if done == length < most and any(is_growing(held[:done]) for held in states.values()):
            length = min(2 * length, most)
    progress("Running the sequence", length, length)
    return LazySamples(sample_at, range(length))


def public_samples(model: Model, dataset: Dataset) -> Samples:
    found = [dataset.ports.index(model.inputs[index]) for index in model.public_inputs]

    def sample_at(index: int) -> Sequence[Array]:
        sample = dataset.samples[index]
        return [sample[position] for position in found]

    return LazySamples(sample_at, range(len(dataset.samples)))


def samples_for_all_ports(model: Model, dataset: Dataset, progress: Progress = silent) -> Samples:
    """States come from the data if it has real ones, and otherwise from running the model."""
    if len(dataset.ports) == len(model.inputs):
        samples = dataset.samples
        if all(any(row[state.input].any() for row in samples) for state in model.states):
            return samples
    return _with_states(model, public_samples(model, dataset), progress)
