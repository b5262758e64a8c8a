"""Models with state: their noise over a sequence, and how far their state should reach."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.reference import invoke_model, real_outputs, stored_inputs
from onnx2mcu.ir.types import FLOAT, Array

Limits = Mapping[int, float]
"""By an input's position, the magnitude beyond which calibration ignores that state's values."""

_ORDINARY = 0.9
"""The quantile of a state's magnitudes that stands for its ordinary values."""
_LEAST_ROOM = 2
_STRIDE = 4
_MOST_CANDIDATES = 5


class Stream:
    """The first samples as one sequence, in which errors build up as they will on the chip."""

    def __init__(self, model: Model, samples: Samples, subset: Sequence[int]) -> None:
        rows = [samples[index] for index in subset]
        self._states = {s.input: np.stack([row[s.input] for row in rows]) for s in model.states}
        self._floats = [i for i in self._states if model.graph.inputs[i].dtype == FLOAT]
        # The largest state is the one that a limit can harm.
        peaks = (np.abs(self._states[i]).reshape(len(rows), -1).max(1) for i in self._floats)
        self._start = np.argmax(sum(peaks))
        firsts = map(samples.__getitem__, range(len(subset)))
        self._frames = [[row[index] for index in model.public_inputs] for row in firsts]
        self.wanted = self.outputs(model)

    def outputs(self, model: Model) -> list[Array]:
        """A stack of each public output, in the port's own type."""
        start = {
            index: model.inputs[index].to_stored(x[self._start], model.graph.inputs[index].dtype)
            for index, x in self._states.items()
        }
        calls = (stored_inputs(model, frame) for frame in self._frames)
        rows = (real_outputs(model, row) for row in invoke_model(model, calls, start=start))
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def candidate_limits(self) -> Iterator[Limits]:
        """Ever tighter ones, for states with a few huge values.

        Some cells of an LSTM only count up. Their tanh is long saturated, and a range that held
        them would leave the other cells too few bits.
        """
        sizes = {index: np.abs(self._states[index]) for index in self._floats}
        floors = {
            index: _LEAST_ROOM * float(np.quantile(x[x > 0].astype(FLOAT), _ORDINARY))
            for index, x in sizes.items()
            if x.any()
        }
        limits = {index: float(sizes[index].max()) for index in floors}
        for _ in range(_MOST_CANDIDATES):
            tighter = {i: x / _STRIDE for i, x in limits.items() if x / _STRIDE >= floors[i]}
            if not tighter:
                return
            limits = limits | tighter
            yield limits
