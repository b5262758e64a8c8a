"""All that is learnt from running the float model on the samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx2mcu.ir.graph import Node, Readers, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.lowering import keeps_format
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.bounds import Bounds, without_masks
from onnx2mcu.quantize.calibrated.evidence import Evidence
from onnx2mcu.quantize.calibrated.exams import judged_outputs
from onnx2mcu.quantize.calibrated.groups import Group, all_readers, find_groups
from onnx2mcu.quantize.calibrated.inputs import ByteLevels, Levels, feature_axes
from onnx2mcu.quantize.calibrated.ranges import Extremes
from onnx2mcu.quantize.calibrated.sensitivity import Sensitivity
from onnx2mcu.quantize.calibrated.states import Limits, limited
from onnx2mcu.quantize.calibrated.tailoring import far_from_zero, output_axes, shiftable
from onnx2mcu.quantize.calibrated.ties import Ties, tie_gains
from onnx2mcu.quantize.calibrated.waveforms import pcm_step, scaled_pcm, signals
from onnx2mcu.quantize.calibrated.workload import batches, stacked
from onnx2mcu.quantize.stacks import all_nodes, run_stacks

Survey = Mapping[Tensor, Extremes]


@dataclass(frozen=True)
class Policy:
    """The choices that come before the precisions."""

    floats: frozenset[Node] = frozenset()
    is_tailored: bool = False
    """An output's parts may have a scale each, and values far from zero are centred."""
    headroom: float = 1
    """A factor on the ranges of int16 tensors, for samples that show too little of them."""
    margin: float = 1
    """A factor on the ranges of int8 tensors, for goals that one clipped sample would miss."""
    limits: Limits = field(default_factory=dict)


@dataclass(frozen=True)
class Calibration:
    evidence: Evidence
    policy: Policy
    readers: Readers
    ties: Ties
    groups: Mapping[Tensor, Group]
    kept: Sequence[Array]
    """For each input, a stack of the samples that weights are fitted to."""
    surveys: Sequence[Survey]
    """Of each group's sources: over each fold of the evidence, and then over all other samples."""
    grids: Mapping[Tensor, ByteLevels]
    sensitivity: Sensitivity

    @property
    def model(self) -> Model:
        return self.evidence.model

    @cached_property
    def distinct_groups(self) -> list[Group]:
        return list(dict.fromkeys(self.groups.values()))

    @cached_property
    def extremes(self) -> Survey:
        return {x: Extremes.joined([own[x] for own in self.surveys]) for x in self.surveys[0]}

    @cached_property
    def spans(self) -> Mapping[Tensor, Bounds]:
        spans = {x: seen.span for x, seen in self.extremes.items()}
        for node in all_nodes(self.model.graph):
            if node.outputs[0] in self.groups and node.outputs[0] not in spans:
                lows, highs = zip(*(spans[x] for x in node.inputs if x in spans), strict=True)
                spans[node.output] = min(lows), max(highs)
        return spans

    @cached_property
    def felt(self) -> Mapping[Tensor, Array]:
        """The sensitivity of each cell of each group's sources."""
        return {x: self.sensitivity.by_cell(x, self.ties.numbers[x].shape) for x in self.surveys[0]}

    @cached_property
    def signals(self) -> set[Tensor]:
        """They are int16 in every mode."""
        return signals(self.model.graph) | self.pcm_steps.keys()

    @cached_property
    def pcm_steps(self) -> Mapping[Tensor, float]:
        """For the tensors that hold PCM unchanged. Where samples lack room, only true PCM does."""
        graph, steps = self.model.graph, {}
        assumed = signals(graph) if self.policy.headroom == 1 else set()
        for index in self.model.public_inputs:
            if (x := graph.inputs[index]) in self.extremes and x.size:
                peak = max(map(abs, self.extremes[x].span))
                if step := pcm_step(self.kept[index], peak, x in assumed):
                    steps[x] = step
        return steps | scaled_pcm(graph, steps)

    def without(self, fold: int) -> "Calibration":
        kept = [np.delete(stack, self.evidence.folds[fold], 0) for stack in self.kept]
        return replace(self, kept=kept, surveys=[*self.surveys[:fold], *self.surveys[fold + 1 :]])

    def users(self, group: Group) -> list[Node | None]:
        """The readers that do more than copy within the group. None stands for an output."""
        readers = (node for x in group.members for node in self.readers[x])
        return [x for x in readers if x is None or self.groups.get(x.outputs[0]) is not group]

    def is_rounded(self, group: Group) -> bool:
        """False where only float nodes write and read it."""
        writers = (x.producer for x in group.members)
        around = [*(x for x in writers if x and not keeps_format(x)), *self.users(group)]
        return not any(around) or any(x and x not in self.policy.floats for x in around)

    @cached_property
    def float_inputs(self) -> set[Tensor]:
        graph, floats = self.model.graph, self.policy.floats
        exact = set(self.evidence.decisions.inputs)
        for state in self.model.states:
            start = graph.inputs[state.input]
            if floats.issuperset([*self.readers[start], graph.outputs[state.output].producer]):
                exact.add(start)
        return {
            x
            for x in self.model.graph.inputs
            if x in self.groups
            and (
                not self.is_rounded(self.groups[x])
                or (x in exact and not floats.isdisjoint(self.readers[x]))
            )
        }

    @cached_property
    def _shiftable(self) -> Array:
        # A state starts at zero, and pixels keep their own levels.
        pinned = [x for x, group in self.groups.items() if group.is_recurrent or x in self.grids]
        return shiftable(self.model.graph, self.ties, [*pinned, *self.pcm_steps])

    @cached_property
    def _far(self) -> Array:
        return np.asarray(self._shiftable & far_from_zero(self.ties, self.extremes))

    @cached_property
    def centred(self) -> Array:
        """For each gain's number, whether it has an offset too. Features with own scales do."""
        centred = self._far & self.policy.is_tailored
        for group in self.distinct_groups:
            numbers = np.unique(np.concatenate([self.ties.numbers[x] for x in group.sources], None))
            is_given = self.policy.floats.issuperset(
                filter(None, (x.producer for x in group.sources))
            )
            if is_given and len(numbers) > 1 and self._shiftable[numbers].all():
                centred[numbers] = True
        return np.asarray(centred)

    @property
    def can_be_tailored(self) -> bool:
        is_far = (self._far & ~self.centred).any()
        return bool(is_far or self.model.states or output_axes(self.evidence))


class _Watch:
    """Sees every sample go through the graph, in constant memory."""

    def __init__(self, model: Model, cells: Mapping[Tensor, Array], readers: Readers) -> None:
        self._cells, self._readers = cells, readers
        self.surveys: list[Survey] = []
        self.levels = {x: Levels() for x in model.graph.inputs if x.dtype == FLOAT}
        self.energies = dict.fromkeys(_deciding(model), 0.0)

    def start_survey(self) -> None:
        self.surveys.append({x: Extremes(x.shape, own.shape) for x, own in self._cells.items()})

    def observe(self, tensor: Tensor, stack: Array) -> None:
        if tensor in self._cells:
            self.surveys[-1][tensor].observe(without_masks(stack, self._readers[tensor]))
        if tensor in self.levels:
            self.levels[tensor].observe(stack)
        if tensor in self.energies:
            self.energies[tensor] += float(np.square(stack[np.isfinite(stack)], dtype=float).sum())


def _deciding(model: Model) -> list[Tensor]:
    """The tensors whose noise counts though the judge never sees them: states, and what decides
    integer results."""
    graph = model.graph
    tensors = [graph.outputs[state.output] for state in model.states]
    for node in graph.nodes:
        tensors += node.inputs if any(y.dtype != FLOAT for y in node.outputs) else ()
    return [x for x in tensors if x.dtype == FLOAT and x.data is None]


def _shares(evidence: Evidence, energies: Mapping[Tensor, float]) -> dict[Tensor, Array]:
    """What a unit of noise in one kept sample counts for, as a share of the judged signal."""
    graph, yardstick, count = evidence.model.graph, evidence.kept.yardstick, len(evidence.numbers)
    seen = count / len(evidence.samples)
    shares = {x: np.array(1 / (seen * energy or 1)) for x, energy in energies.items()}
    for place, index in enumerate(judged_outputs(evidence.model)):
        if (x := graph.outputs[index]).dtype == FLOAT and x.data is None and x.size:
            shares[x] = yardstick.weights(place) / count / len(yardstick.parts[place])
    return {x: share / len(shares) for x, share in shares.items()}


def _portions(evidence: Evidence) -> Iterator[Iterator[Sequence[Array]]]:
    """Batches of the samples, for each survey."""
    model, samples = evidence.model, evidence.samples
    folds = [[evidence.numbers[row] for row in fold] for fold in evidence.folds]
    rest = sorted(set(range(len(samples))).difference(*folds))
    for numbers in (*folds, rest):
        yield (stacked(model, samples, x) for x in batches(model.graph, numbers))


def _weigh(
    evidence: Evidence, kept: Sequence[Array], shares: Mapping[Tensor, Array], progress: Progress
) -> Sensitivity:
    sensitivity, graph, count = Sensitivity(), evidence.model.graph, len(evidence.numbers)
    for rows in batches(graph, range(count)):
        progress("Weighing layers", rows[0], count)
        stacks = [stack[rows[0] : rows[-1] + 1] for stack in kept]
        sensitivity.observe(graph, stacks, shares, seed=rows[0])
    progress("Weighing layers", count, count)
    return sensitivity


def calibrate(
    evidence: Evidence, policy: Policy, sensitivity: Sensitivity | None, progress: Progress
) -> Calibration:
    """No policy changes the `sensitivity`, so an earlier calibration's will do."""
    model, floats = evidence.model, policy.floats
    graph, readers = model.graph, all_readers(model.graph)
    kept = limited(evidence.kept.inputs, policy.limits)
    free = output_axes(evidence) if policy.is_tailored else None
    ties = tie_gains(model, feature_axes(model, kept, floats, policy.is_tailored), floats, free)
    groups = find_groups(model, ties, readers)
    cells = {x: ties.numbers[x] for group in dict.fromkeys(groups.values()) for x in group.sources}

    watch, done, count = _Watch(model, cells, readers), 0, len(evidence.samples)
    for portion in _portions(evidence):
        watch.start_survey()
        for stacks in portion:
            progress("Measuring ranges", done, count)
            run_stacks(graph, limited(stacks, policy.limits), watch.observe)
            done += len(stacks[0])
    shares = _shares(evidence, watch.energies)
    for probe in evidence.probes:
        run_stacks(graph, limited(probe.inputs, policy.limits), watch.observe)
    progress("Measuring ranges", count, count)

    sensitivity = sensitivity or _weigh(evidence, kept, shares, progress)
    grids = {x: grid for x, levels in watch.levels.items() if (grid := levels.grid())}
    return Calibration(
        evidence, policy, readers, ties, groups, kept, watch.surveys, grids, sensitivity
    )
