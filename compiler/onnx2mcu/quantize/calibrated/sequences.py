"""Judges a model with state over a sequence, in which errors build up as they will on the chip."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.types import Array
from onnx2mcu.quantize.calibrated.exams import Exam
from onnx2mcu.quantize.calibrated.workload import node_runs, stacked, subset_size
from onnx2mcu.quantize.stacks import StackRunner

_MOST_NODE_RUNS = 60_000
"""About a second of numpy's overhead."""
_FEWEST_STEPS = 12
_MOST_ELEMENTS = 1 << 23


class SequenceExam(Exam):
    """All samples in turn. Past what that can afford, stretches of them run side by side, each
    from the state that its first sample has."""

    def __init__(self, model: Model, samples: Samples, masks: Sequence[Array]) -> None:
        graph, count = model.graph, len(samples)
        ends = [graph.inputs[i] for i in model.public_inputs]
        ends += [graph.outputs[i] for i in model.public_outputs]
        frames = max(_MOST_ELEMENTS // max(sum(x.size for x in ends), 1), _FEWEST_STEPS)
        steps = min(max(_MOST_NODE_RUNS // node_runs(graph), _FEWEST_STEPS), count, frames)
        lanes = min(-(-count // steps), subset_size(graph, count), frames // steps)
        starts = np.linspace(count - steps, 0, lanes).astype(int)
        self._frames = [
            stacked(model, samples, starts + step, model.public_inputs) for step in range(steps)
        ]
        super().__init__(model, stacked(model, samples, starts), masks, "over the sequence")

    def answers(self, model: Model, rows: Array | slice = slice(None)) -> list[Array]:
        given, results = list(self.inputs), []
        runner = StackRunner(model.graph, len(given[0]))
        carried: dict[int, Array] = {}
        for frame in self._frames:
            for index, stack in zip(model.public_inputs, frame, strict=True):
                given[index] = stack
            given = [carried.get(index, stack) for index, stack in enumerate(given)]
            outputs = runner.run(self.stored_inputs(model, given))
            carried = {state.input: outputs[state.output] for state in model.states}
            results.append([outputs[index] for index in model.public_outputs])
        columns = dict(zip(model.public_outputs, zip(*results, strict=True), strict=True))
        return self.real_outputs(model, {i: np.concatenate(x) for i, x in columns.items()})
