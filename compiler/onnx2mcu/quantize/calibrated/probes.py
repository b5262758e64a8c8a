"""Made-up samples for what the model is built to meet, but the user's samples do not show.

They widen the ranges, and the result is judged on them. No weight is fitted to them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT, Array, limits
from onnx2mcu.quantize.calibrated.decisions import Special
from onnx2mcu.quantize.calibrated.inputs import grid_of
from onnx2mcu.quantize.stacks import run_stacks
from onnx2mcu.text import printable

_MOST_PROBES = 48
_MISSING_SHARE = 0.25
_MOST_FEATURES = 256
_ABSURD = 1000
"""A flag that makes some layer's values grow so much is one that the model never learned."""
_FACTORS = 2.0 ** np.arange(1, 9)
_FEW_CELLS = 64
"""In an input this small, one cell alone may raise an alarm."""
_SURE = 1e-3


@dataclass(frozen=True)
class Probe:
    subject: str
    """What it stands for, as in "with missing values"."""
    inputs: Sequence[Array]


def _peaks(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """For each sample, the largest magnitude in each tensor."""
    peaks: dict[Tensor, Array] = {}

    def observe(tensor: Tensor, stack: Array) -> None:
        if tensor.producer and tensor.dtype == FLOAT:
            peaks[tensor] = np.abs(stack).reshape(len(stack), -1).max(1, initial=0)

    run_stacks(graph, inputs, observe)
    return peaks


def _is_ranked(tensor: Tensor) -> bool:
    """A label that stays the same shows one class, not an alarm that never fired."""
    open_ends, seen = [tensor], {tensor}
    for x in open_ends:
        if x.producer and not x.producer.op.has_weights:
            if x.producer.op.effect is Effect.RANKS:
                return True
            open_ends += [y for y in x.producer.inputs if y not in seen]
            seen.update(x.producer.inputs)
    return False


class Prober:
    def __init__(self, model: Model, kept: Sequence[Array]) -> None:
        self._model, self._graph, self._kept = model, model.graph, kept
        self._random = np.random.default_rng(0)
        # Small models can afford to repeat a sample.
        is_small = sum(x[0].size for x in kept) <= _MOST_FEATURES
        self._count = _MOST_PROBES if is_small else min(len(kept[0]), _MOST_PROBES)

    def _copies(self) -> list[Array]:
        rows = np.arange(self._count) * len(self._kept[0]) // self._count
        return [stack[rows] for stack in self._kept]

    def missing_values(self, specials: Sequence[Special]) -> Iterator[Probe]:
        if not specials:
            return
        stacks = self._copies()
        for special in specials:
            rows = stacks[self._graph.inputs.index(special.input)].reshape(self._count, -1)
            hit = self._random.random((self._count, len(special.cells))) < _MISSING_SHARE
            rows[:, special.cells] = np.where(hit, special.values, rows[:, special.cells])
        outputs = run_stacks(self._graph, stacks)
        is_defined = np.all([np.isfinite(y).reshape(len(y), -1).all(1) for y in outputs], 0)
        if is_defined.any():
            yield Probe("with missing values", [stack[is_defined] for stack in stacks])

    def _still_features(self, index: int, low: Array, high: Array) -> list[tuple[int, int]]:
        """The axis and the index of each feature that is one whole number in all samples."""
        if low.dtype != FLOAT or grid_of(self._kept[index]):
            return []
        is_still = (low == high) & (low == np.rint(low))
        axes = [axis for axis, size in enumerate(low.shape) if 1 < size <= _MOST_FEATURES]
        if low.size == 1 and low.ndim:
            axes = [0]
        return [
            (axis, feature)
            for axis in axes
            for feature in range(low.shape[axis])
            if is_still.take(feature, axis).all() and np.ptp(low.take(feature, axis)) == 0
        ]

    def raised_flags(self, lows: Sequence[Array], highs: Sequence[Array]) -> Iterator[Probe]:
        """`lows` and `highs` are each element's extremes over all samples."""
        features = [
            (index, *feature)
            for index in self._model.public_inputs
            for feature in self._still_features(index, lows[index], highs[index])
        ]
        if not features:
            return
        stacks = self._copies()
        for turn in range(max(self._count, len(features))):
            index, axis, feature = features[turn % len(features)]
            cells = np.moveaxis(stacks[index][turn % self._count], axis, 0)[feature : feature + 1]
            cells[...] = np.where(cells == 1, 0, cells + 1)
        usual, raised = _peaks(self._graph, self._kept), _peaks(self._graph, stacks)
        growth = [raised[x] / most for x, own in usual.items() if (most := own.max()) > 0]
        is_sane = np.all(np.array([np.zeros(self._count), *growth]) < _ABSURD, 0)
        if is_sane.any():
            yield Probe("with flags that no sample sets", [stack[is_sane] for stack in stacks])

    def _amplified(self, factors: Array, one_cell: bool) -> list[Array]:
        """Samples that lie so many times farther from the mean."""
        stacks = self._copies()
        for index in self._model.public_inputs:
            stack, kept = stacks[index], self._kept[index]
            if (stack.dtype != FLOAT and stack.dtype.itemsize > 2) or stack.dtype.kind == "b":
                continue
            mean = kept.mean(0).ravel()
            gains = np.repeat(factors[:, None], mean.size, 1)
            if one_cell:
                gains[np.arange(self._count)[:, None] % mean.size != np.arange(mean.size)] = 1
            values = mean + gains * (stack.reshape(self._count, -1) - mean)
            if stack.dtype != FLOAT:
                values = np.clip(np.rint(values), *limits(stack.dtype))
            elif grid := grid_of(kept):
                values = (
                    np.clip(np.rint(values / grid.step), -grid.below, 255 - grid.below) * grid.step
                )
            elif kept.min() >= 0:
                values = np.maximum(values, kept.min())
            stacks[index] = values.astype(stack.dtype).reshape(stack.shape)
        return stacks

    def alarms(self, wanted: Mapping[int, Array], masks: Sequence[Array]) -> Iterator[Probe]:
        """For outputs that no sample moves: samples that are amplified until they do."""
        is_small = (
            sum(self._kept[index][0].size for index in self._model.public_inputs) <= _FEW_CELLS
        )
        for index in self._model.public_outputs:
            rest, tensor = wanted[index][0].astype(np.float64), self._graph.outputs[index]
            slack = np.where(masks[index] & (np.abs(rest - np.rint(rest)) < _SURE), _SURE, 0)
            is_still = (np.abs(wanted[index] - rest) <= slack).all(0)
            is_alarm = is_still.all() or (
                is_still.any() and tensor.dtype.kind == "b" and tensor.size <= _FEW_CELLS
            )
            if not is_alarm or tensor.data is not None or _is_ranked(tensor):
                continue
            for one_cell in (False, True)[: 1 + is_small]:
                for factor in _FACTORS:
                    stacks = self._amplified(np.full(self._count, factor), one_cell)
                    moved = np.abs(run_stacks(self._graph, stacks)[index] - rest) > 500 * slack
                    if (moved & is_still).reshape(self._count, -1).any(1).mean() >= 1 / 4:
                        factors = factor * np.geomspace(1 / 2, 2, self._count)
                        name = printable(self._model.outputs[index].name)
                        yield Probe(
                            f"on samples that set off '{name}'", self._amplified(factors, one_cell)
                        )
                        break
