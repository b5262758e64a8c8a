"""Chooses each group's exponent and zero point, and the gains that equalize its channels."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Array, DType, Quant, limits
from onnx2mcu.lowering import Format
from onnx2mcu.quantize.calibrated import bounds
from onnx2mcu.quantize.calibrated.algebra import variables
from onnx2mcu.quantize.calibrated.calibration import Calibration
from onnx2mcu.quantize.calibrated.groups import Group
from onnx2mcu.quantize.calibrated.ranges import Tails
from onnx2mcu.quantize.calibrated.ties import FIXED

_LEAST_SHARE = 0.5
"""No channel's step is so fine that its noise is under this share of the usual channel's."""
_LEAST_RAW_SHARE = 0.75
"""Of the noisiest feature's noise. Features that the model weighs alike, such as the steps of a
window, so get one range, wherever in it the samples had their events."""
_ALIKE = 4
_BALANCE = {INT8: 0.15, INT16: 0.5}
"""How far a channel's range is given up so that the next layer's weights are alike in size."""
_MOST_EASED = 4
_WORTH_A_WEIGHT_BIT = 1.25
"""A step may grow by this factor if that halves the step of the weights that make it."""
_FLOAT_STEP = 2.0**-24
"""Of an offset. A float input shows nothing finer, and this keeps zero points within 32 bits."""
_TINY = 1e-20


def by_input(conv: ops.Conv, values: Array) -> Array:
    """Values for each input channel, or one for all, shaped to broadcast against the weights."""
    outputs, _, _, depth = conv.weights.shape
    by_group = np.broadcast_to(values.ravel(), conv.groups * depth).reshape(conv.groups, depth)
    return np.repeat(by_group, outputs // conv.groups, 0)[:, None, None, :]


def _before_weights(graph: Graph) -> set[Tensor]:
    found = set(graph.inputs)
    for node in graph.nodes:
        if not node.op.has_weights and found.issuperset(variables(node)):
            found.update(node.outputs)
    return found


def _steps(dtype: DType) -> int:
    return (1 << 8 * dtype.itemsize) - 1


def _power_above(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(max(value, _TINY)) - 1e-3)


def _filling_weights(needs: Array, finest: Array) -> Array:
    """A step that is a power of two times `finest` lets the producer's weights reach 127."""
    base = np.where(finest > 0, finest, needs)
    filling = base * 2.0 ** np.maximum(np.ceil(np.log2(needs / base)), 0)
    return np.where((filling < needs * _WORTH_A_WEIGHT_BIT) | (needs < finest), filling, needs)


@dataclass(frozen=True)
class _Demand:
    """What a group needs of its format. `tails` and `weights` are by cell, the rest by gain."""

    dtype: DType
    tails: Tails
    weights: Array
    places: Array
    """Each cell's place in `numbers`."""
    numbers: Array
    reach: Array
    """[side, gain]"""
    is_raw: bool
    """No weights come before it."""

    @property
    def importance(self) -> Array:
        return np.bincount(self.places, self.weights)

    def steps_up(self, reach: Array) -> int:
        """How many steps lie above zero, so that the noise is least."""
        if self.dtype == INT16:
            return limits(INT16)[1]
        ups = np.arange(256)[::-1, None]
        steps = np.maximum(reach[0] / (ups + 1e-6), reach[1] / (255 + 1e-6 - ups))
        return 255 - int(np.argmin(steps**2 @ self.importance))

    def needs(self, reach: Array, up: int) -> Array:
        """For each gain, the real step that holds its values."""
        rooms = np.maximum([[up], [_steps(self.dtype) - up]], 0.5)
        return np.asarray((reach / rooms).max(0))

    def error(self, steps: Array, up: int) -> float:
        """The noise at the outputs, with a real step for each gain."""
        own = steps[self.places]
        ends = own * (np.array([[up], [_steps(self.dtype) - up]]) + 0.5)
        return float(self.weights @ (own**2 / 12 + self.tails.clipping(ends)))

    def balanced(self, needs: Array) -> Array:
        """Channels that matter little get headroom, which is nearly free there."""
        voice, most = np.sqrt(self.importance), max(float(needs.max()), _TINY)
        noises = np.maximum(needs * voice, _TINY**2)
        eased = noises * np.minimum((noises.max() / noises) ** _BALANCE[self.dtype], _MOST_EASED)
        floor = _LEAST_SHARE * np.sqrt(np.mean(noises**2))
        if self.is_raw:
            floor = _LEAST_RAW_SHARE * noises.max()
            is_quiet = (floor / voice > _ALIKE * needs) & (floor / voice > most / _ALIKE)
            needs = np.where(is_quiet, most, needs)
        return np.asarray(np.clip(np.maximum(eased, floor) / voice, needs, most))

    def format(self, scale: float, up: int) -> Format:
        return Format(self.dtype, Quant.of(scale, limits(self.dtype)[1] - up))


class Scales:
    """real = (stored - zero point) * scale * gain + offset."""

    def __init__(self, calibration: Calibration, wide: Collection[Group]) -> None:
        self._known = calibration
        count = calibration.ties.count
        self._gains, self._offsets = np.ones(count), np.zeros(count)
        self._is_set, self._is_final = (np.arange(count) == FIXED for _ in range(2))
        self._formats: dict[Group, Format] = {}
        self.useful: dict[Tensor, bounds.Bounds] = {}
        """For each group's sources, the bounds beyond which saturation loses nothing."""
        self._raw = _before_weights(calibration.model.graph)
        self._demands = {
            group: self._demand(group, INT16 if group in wide else INT8)
            for group in calibration.distinct_groups
        }
        self._centre()
        self._choose()

    def format(self, tensor: Tensor) -> Format:
        return self._formats[self._known.groups[tensor]]

    def gain(self, tensor: Tensor) -> Array:
        return np.asarray(self._gains[self._known.ties.numbers.get(tensor, FIXED)])

    def offset(self, tensor: Tensor) -> Array:
        return np.asarray(self._offsets[self._known.ties.numbers.get(tensor, FIXED)])

    def is_plain(self, tensor: Tensor) -> bool:
        """Its values mean the same in the integer graph as in the float one."""
        return bool(np.all(self.gain(tensor) == 1) and not self.offset(tensor).any())

    def equalized(self, tensor: Tensor, real: Array) -> Array:
        """Float values of the tensor, as the integer graph understands them."""
        return np.asarray(
            (real - self.offset(tensor).astype(FLOAT)) / self.gain(tensor).astype(FLOAT)
        )

    def port_quant(self, tensor: Tensor) -> Quant:
        """What the stored values mean to the outside."""
        quant = self.format(tensor).quant
        steps = self.gain(tensor) * quant.scale
        zeros = quant.zero_point - np.rint(self.offset(tensor) / steps)
        return Quant.of(steps, zeros, int(np.argmax(steps.shape)) if steps.ndim else None)

    def noise(self, group: Group) -> float:
        """The estimated share of the outputs' power that rounding this group adds."""
        demand, known = self._demands[group], self._known
        if any(x in known.grids for x in group.sources) or self._pcm_step(group):
            return 0.0
        steps = self._gains[demand.numbers] * self._formats[group].quant.scale
        return float(demand.importance @ steps**2 / 12)

    def _tails(self, tensor: Tensor, dtype: DType) -> Tails:
        known = self._known
        seen = known.extremes[tensor]
        if exact := bounds.byte_bounds(tensor.producer):
            return Tails.filling(seen, *exact)
        useful = bounds.useful(tensor, known.readers, known.spans, _steps(dtype))
        self.useful[tensor] = useful
        possible = bounds.possible(tensor.producer, seen, known.spans)
        return Tails.fit(seen, *np.clip(possible, *useful))

    def _demand(self, group: Group, dtype: DType) -> _Demand:
        known = self._known
        cells = [known.ties.numbers[x] for x in group.sources]
        numbers, places = np.unique(np.concatenate(cells, None), return_inverse=True)
        felt = [known.felt[x] for x in group.sources]
        weights = np.concatenate(felt, None)
        tails = Tails.joined([self._tails(x, dtype) for x in group.sources])
        if dtype == INT8:
            ends = tails.best_limits(255, known.policy.margin)
        else:
            ends = tails.roomy_limits(known.centred[numbers][places], known.policy.headroom)
        reach = np.full((2, len(numbers)), -np.inf)
        for side in (0, 1):
            np.maximum.at(reach[side], places, ends[side])
        # No cell counts for nothing, whatever its units.
        sizes = np.square(np.maximum(np.abs(ends).max(0), 1))
        weights = weights + max(weights.max() * 1e-12, 1e-60) * sizes.min() / sizes
        is_raw = self._raw.issuperset(group.sources)
        return _Demand(dtype, tails, weights, places, numbers, reach, is_raw)

    def _centre(self) -> None:
        """Sets each offset amid all the values that share it, and leaves the reach about it."""
        whole = np.zeros((2, len(self._offsets)))
        whole[:, self._known.centred] = -np.inf
        for demand in self._demands.values():
            whole[:, demand.numbers] = np.maximum(whole[:, demand.numbers], demand.reach)
        is_centred = self._known.centred & np.isfinite(whole).all(0)
        self._offsets[is_centred] = (whole[0, is_centred] - whole[1, is_centred]) / 2
        for group, demand in self._demands.items():
            offsets = self._offsets[demand.numbers]
            resolvable = np.abs(offsets) * _FLOAT_STEP * _steps(demand.dtype) / 2
            reach = np.maximum(demand.reach + np.stack([-offsets, offsets]), resolvable)
            self._demands[group] = replace(demand, reach=reach)

    def _is_strict(self, group: Group) -> bool:
        """Its real steps are dictated, so that others must adapt to its gains."""
        known = self._known
        is_bound = any(x in known.grids or x in known.ties.ceilings for x in group.sources)
        return is_bound or self._pcm_step(group) is not None

    def _choose(self) -> None:
        demands = self._demands
        order = sorted(demands, key=lambda g: (not self._is_strict(g), demands[g].dtype.itemsize))
        for group in order:
            self._formats[group] = (
                self._as_pcm(group) or self._from_grid(group) or self._equalize(group)
            )
        uses = Counter([FIXED, *(n for own in demands.values() for n in own.numbers.tolist())])
        for group in order:
            demand = demands[group]
            is_alone = all(uses[number] == 1 for number in demand.numbers.tolist())
            if not (is_alone or self._is_strict(group) or self._offsets[demand.numbers].any()):
                self._formats[group] = self._least_error(group)
        # A port's zero point is a whole number of its steps.
        graph = self._known.model.graph
        for group in filter(None, map(self._known.groups.get, graph.outputs + graph.inputs)):
            numbers = demands[group].numbers
            steps = self._gains[numbers] * self._formats[group].quant.scale
            self._offsets[numbers] = np.rint(self._offsets[numbers] / steps) * steps

    def _finest_steps(self, group: Group) -> Array:
        """A sum is shifted right, so a Conv's result is no finer than a step of its sum."""
        numbers, known = self._demands[group].numbers, self._known
        steps = np.zeros(len(numbers))
        for node in filter(None, (x.producer for x in group.sources)):
            source = self._formats.get(known.groups.get(node.inputs[0], group))
            if isinstance(node.op, ops.Conv) and source is not None:
                gains = by_input(node.op, self.gain(node.inputs[0]))
                largest = np.abs(node.op.real_weights * gains).max((1, 2, 3))
                own = np.broadcast_to(known.ties.numbers[node.output].ravel(), largest.shape)
                np.maximum.at(steps, numbers.searchsorted(own), largest * source.quant.scale / 127)
        return steps

    def _pcm_step(self, group: Group) -> float | None:
        demand = self._demands[group]
        has_one_step = demand.dtype == INT16 and len(group.sources) == len(demand.numbers) == 1
        return self._known.pcm_steps.get(group.sources[0]) if has_one_step else None

    def _as_pcm(self, group: Group) -> Format | None:
        step, numbers = self._pcm_step(group), self._demands[group].numbers
        if step is None:
            return None
        self._is_set[numbers] = self._is_final[numbers] = True
        return Format(INT16, Quant.of(step / self._gains[numbers]))

    def _from_grid(self, group: Group) -> Format | None:
        demand, grid = self._demands[group], self._known.grids.get(group.sources[0])
        numbers = demand.numbers
        if (
            grid is None
            or len(group.sources) > 1
            or len(numbers) > 1
            or self._is_set[numbers].any()
        ):
            return None
        step, up = (
            (grid.step, 255 - grid.below) if demand.dtype == INT8 else (grid.step / 64, 32767)
        )
        scale = _power_above(step)
        self._gains[numbers] = step / scale
        self._is_set[numbers] = self._is_final[numbers] = True
        return demand.format(scale, up)

    def _equalize(self, group: Group) -> Format:
        """Sets the group's gains, or raises those that it shares with earlier groups."""
        demand = self._demands[group]
        numbers, up = demand.numbers, demand.steps_up(demand.reach)
        needs = (
            demand.needs(demand.reach, up) if demand.reach.any() else np.ones(len(numbers)) / 256
        )
        needs = _filling_weights(demand.balanced(needs), self._finest_steps(group))
        gains, is_set = self._gains[numbers], self._is_set[numbers]
        is_final = is_set if demand.dtype == INT16 else self._is_final[numbers]
        if is_final.any():
            scale = _power_above((needs / gains)[is_final].max())
        elif is_set.any():
            scale = 2.0 ** round(float(np.median(np.log2(needs / gains)[is_set])))
        else:
            scale = _power_above(needs.max())
        self._gains[numbers] = np.where(is_final, gains, np.maximum(gains * is_set, needs / scale))
        self._is_set[numbers] = True
        for tensor in group.sources:
            if tensor in self._known.ties.ceilings:
                own = self._known.ties.numbers[tensor]
                most = self._known.ties.ceilings[tensor] / (max(up, 1) * scale)
                self._gains[own] = np.minimum(self._gains[own], most)
                self._is_final[own] = True
        return demand.format(scale, up)

    def _least_error(self, group: Group) -> Format:
        """With the gains settled: the exponent that holds everything, or one beside it."""
        demand = self._demands[group]
        gains = self._gains[demand.numbers]
        reach = (demand.reach / gains).max(1, keepdims=True)
        if not reach.any():
            reach = np.ones((2, 1))
        up = round(255 * float(reach[0, 0] / reach.sum())) if demand.dtype == INT8 else 32767
        scale = _power_above(float(demand.needs(reach, up)[0]))
        if demand.dtype == INT8:
            scale = min(scale, scale / 2, scale * 2, key=lambda s: demand.error(gains * s, up))
        return demand.format(
            max(scale, _power_above((self._finest_steps(group) / gains).max())), up
        )
