"""Which values may be equalized, and which only together.

Equalization stores value / gain, and lets weights and tables absorb the gains. Each element of a
float tensor gets the number of its gain. Elements that an operator mixes, or can only scale
together, are tied to one number, and number FIXED is the gain that stays 1.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops.moving import move_along
from onnx2mcu.ir.traits import Effect, Shifted, stay_in_place, worked_on
from onnx2mcu.ir.types import FLOAT, Array, along
from onnx2mcu.quantize.calibrated.algebra import (
    as_line,
    is_function_of_one,
    is_proportional,
    variables,
)
from onnx2mcu.quantize.stacks import all_nodes

FIXED = 0
_SMALL = 1024
"""Elements of a formula that can afford a factor for each of them."""


class Sets:
    """Disjoint sets of numbers, each named by its least member."""

    def __init__(self) -> None:
        self._parents: list[int] = []

    def new(self, count: int) -> Array:
        start = len(self._parents)
        self._parents.extend(range(start, start + count))
        return np.arange(start, start + count)

    def find(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, one: int, other: int) -> None:
        least, most = sorted((self.find(one), self.find(other)))
        self._parents[most] = least

    def names(self, members: Array) -> Array:
        distinct, places = np.unique(members, return_inverse=True)
        found = np.array([self.find(member) for member in distinct.tolist()], np.int64)
        return np.asarray(found[places]).reshape(members.shape)

    def __len__(self) -> int:
        return len(self._parents)


@dataclass(frozen=True)
class Ties:
    numbers: Mapping[Tensor, Array]
    """For each float tensor, its gains' numbers, with size 1 along axes where they are equal."""
    count: int
    ceilings: Mapping[Tensor, float]
    """Results of a Conv with an upper clamp, such as Relu6, that saturation must stand for."""
    absorbing: Collection[Node]
    """The elementwise nodes that fold gains and offsets into their constants."""


def _compact(numbers: Array) -> Array:
    for axis in range(numbers.ndim):
        first = numbers.take([0], axis)
        if np.all(numbers == first):
            numbers = first
    return numbers


class _Tier:
    def __init__(self, floats: Collection[Node], untied: Collection[Node]) -> None:
        self.floats, self.untied, self.sets = floats, untied, Sets()
        self.absorbing: set[Node] = set()
        self.sets.new(1)
        self.numbers: dict[Tensor, Array] = {}
        self.given = 1
        """The numbers below it are those of the graph's inputs."""

    def of(self, tensor: Tensor) -> Array:
        return self.numbers.get(tensor, np.full((1,) * tensor.rank, FIXED))

    def fresh(self, tensor: Tensor, axis: int | None) -> Array:
        count = 1 if axis is None else tensor.shape[axis]
        return along(self.sets.new(count), axis, tensor.rank)

    def tie(self, one: Array, other: Array | int) -> None:
        codes = np.unique(one.astype(np.int64) << 32 | other)
        for code in codes.tolist():
            self.sets.join(code >> 32, code & 0xFFFFFFFF)

    def level(self, tensor: Tensor, axes: Sequence[int]) -> Array:
        """Ties the tensor's gains along `axes`."""
        numbers = self.of(tensor)
        first = numbers[tuple(slice(1 if a in axes else None) for a in range(tensor.rank))]
        self.tie(numbers, np.asarray(first))
        return np.asarray(first)

    def fix(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            self.tie(self.of(tensor), FIXED)

    def moved(self, node: Node) -> Array | None:
        if not node.op.fills:
            whole = [np.broadcast_to(self.of(x), x.shape) for x in node.operands]
            return _compact(move_along(node.op, node.inputs, whole))
        axes = node.axis_maps[0]
        shifts = [axis for axis in axes if isinstance(axis, Shifted)]
        if (
            any(node.op.fills)
            or len(node.inputs) > 1
            or len(shifts) < len(worked_on(axes))
            or not stay_in_place(axes)
        ):
            return None
        # A zero is zero under any gain, so it takes that of the nearest value.
        numbers = self.of(node.inputs[0])
        for axis in shifts:
            if numbers.shape[axis.to] > 1:
                numbers = numbers.take(
                    axis.sources(node.output.shape[axis.to]), axis.to, mode="clip"
                )
        return numbers

    def absorb(self, node: Node, axis: int | None) -> Array:
        self.absorbing.add(node)
        return self.fresh(node.output, axis if node.output.rank else None)

    def elementwise(self, node: Node) -> Array | None:
        inputs, output = variables(node), node.output
        reals, last = [x for x in inputs if x.dtype == FLOAT], output.rank - 1
        if node in self.floats:
            self.fix(node.inputs)
            return self.absorb(node, last)
        if line := as_line(node):
            # Along an axis that a scaler treats alike, such as time, an input has no features.
            if self.of(inputs[0]).max() < self.given:
                sizes = np.broadcast_shapes((1,) * output.rank, *(_compact(x).shape for x in line))
                self.level(inputs[0], [axis for axis, size in enumerate(sizes) if size == 1])
            return self.absorb(node, last)
        if node in self.untied:
            return self.absorb(node, int(np.argmax(output.shape or 0)))
        # Of two factors, a gate is the one to leave alone: it is smaller, or comes from a table.
        ranked = sorted(reals, key=lambda x: (-x.size, _is_from_table(x)))
        for scaled in (reals, ranked[:1]):
            if scaled and is_proportional(node, scaled):
                self.fix([x for x in reals if x not in scaled])
                numbers = np.broadcast_arrays(*map(self.of, scaled))
                for other in numbers[1:]:
                    self.tie(numbers[0], other)
                return numbers[0]
        if is_function_of_one(node):
            self.level(inputs[0], range(output.rank))
            return self.absorb(node, None)
        return None

    def result(self, node: Node) -> Array | None:
        """The numbers of the node's one output. None fixes all that it reads and writes."""
        x = node.inputs[0]
        if [y.dtype for y in node.outputs] != [FLOAT]:
            return None
        if node in self.floats and node.op.formula is None:
            return None
        match node.op:
            case ops.Conv():
                self.level(x, (0, 1, 2))
                return self.fresh(node.output, 3)
            case ops.Spectrum():
                self.fix([x])
                return self.fresh(node.output, 3)
            case ops.Elementwise():
                return self.elementwise(node)
        axes = node.axis_maps[0]
        if node.op.effect in (Effect.SELECTS, Effect.LINEAR) and x.rank == node.output.rank:
            return self.level(x, worked_on(axes)) if stay_in_place(axes) else None
        return self.moved(node) if node.is_movement else None

    def visit(self, node: Node) -> None:
        numbers = self.result(node)
        if numbers is not None:
            self.numbers[node.output] = numbers
            return
        self.fix(node.inputs)
        for body in node.op.subgraphs:
            self.fix(body.outputs)

    def ceilings(self, graph: Graph) -> dict[Tensor, float]:
        """A Conv has one clamp, so other bounds than 0 need one gain, or saturation."""
        clamped = {
            node.output: node.op
            for node in all_nodes(graph)
            if isinstance(node.op, ops.Conv)
            and not {node.op.low, node.op.high} <= {-math.inf, 0, math.inf}
        }
        while True:
            names = {x: np.unique(self.sets.names(self.of(x))).tolist() for x in clamped}
            uses = Counter([FIXED, *(name for own in names.values() for name in own)])
            unfit = [
                x for x, op in clamped.items()
                if len(names[x]) > 1 and (op.low != 0 or any(uses[n] > 1 for n in names[x]))
            ]  # fmt: skip
            if not unfit:
                return {x: op.high for x, op in clamped.items() if len(names[x]) > 1}
            for tensor in unfit:
                self.level(tensor, range(tensor.rank))


def _is_from_table(tensor: Tensor) -> bool:
    return tensor.producer is not None and is_function_of_one(tensor.producer)


def float_tensors(graph: Graph) -> list[Tensor]:
    """Those that vary, in the order in which they are made, Scan bodies included."""
    tensors = list(graph.inputs)
    for node in graph.nodes:
        for body in node.op.subgraphs:
            tensors += float_tensors(body)
        tensors += node.outputs
    return [tensor for tensor in tensors if tensor.dtype == FLOAT]


def _small_last_nodes(model: Model) -> set[Node]:
    """Those that no weights follow on some way to an output, to even out what they tie."""
    open_ends, found = set(model.graph.outputs), set[Node]()
    for node in reversed(model.graph.nodes):
        if not (node.op.has_weights or open_ends.isdisjoint(node.outputs)):
            open_ends.update(node.inputs)
            found.update([node] if node.outputs[0].size <= _SMALL else [])
    return found


def tie_gains(
    model: Model,
    axes: Sequence[int | None],
    floats: Collection[Node],
    free_outputs: Mapping[int, int | None] | None,
) -> Ties:
    """Each input may have a gain for each index along its entry of `axes`. So may the outputs in
    `free_outputs`, by their position. Where those are given, the last formulas tie nothing."""
    graph, tier = (
        model.graph,
        _Tier(floats, () if free_outputs is None else _small_last_nodes(model)),
    )
    for tensor, axis in zip(graph.inputs, axes, strict=True):
        if tensor.dtype == FLOAT:
            tier.numbers[tensor] = tier.fresh(tensor, axis)
    free_outputs = free_outputs or {}
    tier.given = len(tier.sets)
    for node in all_nodes(graph):
        tier.visit(node)
    tier.fix([graph.outputs[i] for i in model.public_outputs if i not in free_outputs])
    for index, free in free_outputs.items():
        output = graph.outputs[index]
        tier.level(output, [axis for axis in range(output.rank) if axis != free])
    for state in model.states:
        start, end = graph.inputs[state.input], graph.outputs[state.output]
        tier.tie(*np.broadcast_arrays(tier.of(start), tier.of(end)))
    ceilings = tier.ceilings(graph)
    numbers = {x: _compact(tier.sets.names(tier.of(x))) for x in float_tensors(graph)}
    return Ties(numbers, len(tier.sets), ceilings, tier.absorbing)
