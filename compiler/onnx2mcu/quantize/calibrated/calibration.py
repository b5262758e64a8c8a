"""All that is learnt from running the float model on the samples."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Readers, Tensor
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.bounds import Bounds, without_masks
from onnx2mcu.quantize.calibrated.groups import Group, all_readers, find_groups
from onnx2mcu.quantize.calibrated.inputs import Grid, Levels, feature_axes
from onnx2mcu.quantize.calibrated.ranges import Extremes
from onnx2mcu.quantize.calibrated.sensitivity import Sensitivity
from onnx2mcu.quantize.calibrated.states import Limits, Stream
from onnx2mcu.quantize.calibrated.ties import Ties, tie_gains
from onnx2mcu.quantize.stacks import all_nodes, run_stacks, spent_after

_MOST_KEPT = 256
_FEWEST_KEPT = 8
_MOST_ELEMENTS = 1 << 24
"""Values that are held at once, over all samples."""
_MOST_WORK = 1 << 32
_MACS_PER_ELEMENT = 40
"""What making an element costs numpy, in multiply-accumulates."""


@dataclass(frozen=True)
class Calibration:
    model: Model
    floats: Collection[Node]
    """The nodes that are pinned to float."""
    readers: Readers
    ties: Ties
    groups: Mapping[Tensor, Group]
    kept: Sequence[Array]
    """For each input, a stack of the bounded subset of samples that the costly steps use."""
    extremes: Mapping[Tensor, Extremes]
    """Of each group's sources, over all samples."""
    spans: Mapping[Tensor, Bounds]
    grids: Mapping[Tensor, Grid]
    sensitivity: Sensitivity
    stream: Stream | None
    """Set for a model with state and public outputs."""

    @property
    def distinct_groups(self) -> list[Group]:
        return list(dict.fromkeys(self.groups.values()))

    def users(self, group: Group) -> list[Node | None]:
        """The readers that do more than copy within the group. None stands for an output."""
        readers = (node for x in group.members for node in self.readers[x])
        return [x for x in readers if x is None or self.groups.get(x.outputs[0]) is not group]


def peak_elements(graph: Graph) -> int:
    """The most values that are alive at once, if the nodes run in their order."""
    live = peak = sum(x.size for x in graph.inputs)
    for node, spent in spent_after(graph).items():
        live += sum(x.size for x in node.outputs)
        peak = peak if isinstance(node.op, ops.Reshape) else max(peak, live)
        live -= sum(x.size for x in spent if x.data is None)
    return peak


def elements(graph: Graph) -> int:
    """The values that one run makes."""
    count = sum(x.size for x in graph.inputs)
    for node in graph.nodes:
        count += sum(x.size for x in node.outputs)
        if isinstance(node.op, ops.Scan):
            count += node.inputs[-1].shape[0] * elements(node.op.body)
    return max(count, 1)


def _stacked(model: Model, samples: Samples, indices: Sequence[int], limits: Limits) -> list[Array]:
    """As the float graph takes them."""
    stacks = [np.empty((len(indices), *x.shape), x.dtype) for x in model.graph.inputs]
    for row, index in enumerate(indices):
        for stack, port, value in zip(stacks, model.inputs, samples[index], strict=True):
            stack[row] = port.to_stored(value, stack.dtype)
    for position, limit in limits.items():
        np.clip(stacks[position], -limit, limit, out=stacks[position])
    return stacks


def _subset(graph: Graph, count: int) -> list[int]:
    """Spread evenly, since samples are often sorted by class."""
    work = graph.macs + _MACS_PER_ELEMENT * elements(graph)
    affordable = min(_MOST_WORK // work, _MOST_ELEMENTS // max(peak_elements(graph), 1))
    size = min(count, _MOST_KEPT, max(affordable, _FEWEST_KEPT))
    return [index * count // size for index in range(size)]


def _batches(graph: Graph, count: int, task: str, progress: Progress) -> Iterator[range]:
    size = min(max(_MOST_ELEMENTS // elements(graph), 1), _MOST_KEPT)
    for start in range(0, count, size):
        progress(task, start, count)
        yield range(start, min(start + size, count))
    progress(task, count, count)


def _judged(graph: Graph) -> list[Tensor]:
    """The tensors whose noise counts: float outputs, and what decides integer ones."""
    deciding = [
        x
        for node in graph.nodes
        if any(y.dtype != FLOAT for y in node.outputs)
        for x in node.inputs
    ]
    tensors = dict.fromkeys([*graph.outputs, *deciding])
    return [x for x in tensors if x.dtype == FLOAT and x.data is None]


class _Survey:
    """Watches every sample go through the graph, in constant memory."""

    def __init__(self, graph: Graph, cells: Mapping[Tensor, Array], readers: Readers) -> None:
        self.readers = readers
        self.extremes = {x: Extremes(x.shape, own.shape) for x, own in cells.items()}
        self.levels = {x: Levels() for x in graph.inputs if x.dtype == FLOAT}
        self.energies = dict.fromkeys(_judged(graph), 0.0)

    def observe(self, tensor: Tensor, stack: Array) -> None:
        if tensor in self.extremes:
            self.extremes[tensor].observe(without_masks(stack, self.readers[tensor]))
        if tensor in self.levels:
            self.levels[tensor].observe(stack)
        if tensor in self.energies:
            self.energies[tensor] += float(np.square(stack[np.isfinite(stack)], dtype=float).sum())

    def shares(self, seen: float) -> dict[Tensor, float]:
        """Outputs count alike, whatever their size. `seen` is the share of samples to come."""
        total = seen * len(self.energies)
        return {x: 1 / (total * energy or 1) for x, energy in self.energies.items()}


def stream_of(model: Model, samples: Samples) -> Stream | None:
    if not (model.states and model.public_outputs):
        return None
    return Stream(model, samples, _subset(model.graph, len(samples)))


def calibrate(
    model: Model,
    samples: Samples,
    floats: Collection[Node],
    progress: Progress,
    stream: Stream | None,
    limits: Limits,
) -> Calibration:
    graph, readers = model.graph, all_readers(model.graph)
    subset = _subset(graph, len(samples))
    kept = _stacked(model, samples, subset, limits)
    ties = tie_gains(model, feature_axes(model, kept, floats), floats)
    groups = find_groups(model, ties, readers)
    cells = {x: ties.numbers[x] for group in dict.fromkeys(groups.values()) for x in group.sources}

    survey = _Survey(graph, cells, readers)
    for batch in _batches(graph, len(samples), "Measuring ranges", progress):
        run_stacks(graph, _stacked(model, samples, batch, limits), survey.observe)

    sensitivity, shares = Sensitivity(cells), survey.shares(len(subset) / len(samples))
    for batch in _batches(graph, len(subset), "Weighing layers", progress):
        stacks = [stack[batch.start : batch.stop] for stack in kept]
        sensitivity.observe(graph, stacks, shares, seed=batch.start)

    spans = {x: seen.span for x, seen in survey.extremes.items()}
    for node in all_nodes(graph):
        if node.outputs[0] in groups and node.outputs[0] not in spans:
            lows, highs = zip(*(spans[x] for x in node.inputs if x in spans), strict=True)
            spans[node.output] = min(lows), max(highs)
    grids = {x: grid for x, levels in survey.levels.items() if (grid := levels.grid())}
    return Calibration(
        model, floats, readers, ties, groups, kept, survey.extremes, spans, grids, sensitivity,
        stream,
    )  # fmt: skip
