"""Which tensors and weights get 16 bits, given the mode, the user's pins and what each costs."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import INT16
from onnx2mcu.quantize.calibrated.calibration import Calibration
from onnx2mcu.quantize.calibrated.groups import Group
from onnx2mcu.quantize.calibrated.layers import BYTES, LONG_SUMS, SHORT_SUMS, Weights
from onnx2mcu.quantize.calibrated.scales import Scales, by_input
from onnx2mcu.quantize.calibrated.workload import elements, peak_elements
from onnx2mcu.quantize.rounding import least_steps
from onnx2mcu.quantize.stacks import all_nodes

_WORK_PER_ELEMENT = 2
"""What handling an element in 16 bits costs more, in multiply-accumulates."""
_CHEAP_SHARE, _CHEAP_WORK = 0.01, 2048
"""Under int8, 16-bit tensors may add this share of the model's work, and this much more."""
_SMALL = 256
"""Elements of a tensor that may be widened wherever it lies."""
_MEASURABLE = 0.002
"""The share of the noise that a wider tensor must remove."""
_COMPENSATED = 0.4
"""The usual share of the weights' rounding noise that is left after compensation."""
_SHORT_SUM_NOISE, _SHORT_SUM_SHARE = 1e-7, 0.1
"""32-bit sums may cost noise up to 70 dB below the outputs, or this share of int16's own."""


Precision = frozenset[Group | Node]
"""The groups in int16, and the layers with int16 weights."""


@dataclass(frozen=True)
class Upgrade:
    parts: tuple[Group | Node, ...]
    noise: float
    """The estimated share of the outputs' power that it removes."""
    cost: float
    """As a share of the model's work, plus a share of its weights."""


def weight_noise(known: Calibration, scales: Scales, node: Node, kind: Weights) -> float:
    """The estimated share of the outputs' power that rounding the layer's weights adds."""
    conv = node.op
    assert isinstance(conv, ops.Conv)
    gains = by_input(conv, scales.gain(node.inputs[0]))
    steps = least_steps((conv.real_weights * gains).reshape(len(gains), -1), kind.room)
    energies = known.sensitivity.weights.get(node, 0) / gains[:, 0, 0] ** 2
    return _COMPENSATED * float(steps**2 / 12 @ np.sum(energies, 1))


class Planner:
    def __init__(self, known: Calibration, pins: Mapping[Node, str]) -> None:
        self.known, graph = known, known.model.graph
        self._layers = [
            node
            for node in all_nodes(graph)
            if isinstance(node.op, ops.Conv)
            and node.op.rescale is None
            and node not in known.policy.floats
        ]
        self._work = graph.macs + _WORK_PER_ELEMENT * elements(graph)
        self._dictated = self._from_pins(pins)
        self._dictated.update(
            {x: True for x in known.distinct_groups if x.is_recurrent or not known.is_rounded(x)}
        )
        self._narrowest = frozenset(x for x, wide in self._dictated.items() if wide)
        everything: list[Group | Node] = [*known.distinct_groups, *self._layers]
        self.widest = frozenset(x for x in everything if self._dictated.get(x, True))

    def _from_pins(self, pins: Mapping[Node, str]) -> dict[Group | Node, bool]:
        """A pin holds for what a layer writes, and for what it reads unless that is pinned too,
        or is sound."""
        groups, dictated = self.known.groups, dict[Group | Node, bool]()
        integer = {node: kind for node, kind in pins.items() if kind != "float"}
        for node, kind in integer.items():
            dictated.update({groups[x]: kind != "int8" for x in node.inputs if x in groups})
        dictated.update({groups[x]: True for x in self.known.signals})
        for node, kind in integer.items():
            dictated.update({groups[x]: kind != "int8" for x in node.outputs if x in groups})
            dictated[node] = kind == "int16"
        return dictated

    def widened(self, upgrades: Iterable[Upgrade]) -> Precision:
        return self._narrowest.union(*(upgrade.parts for upgrade in upgrades))

    @property
    def usual(self) -> Precision:
        """What `int8` means where that is right."""
        return self.widened(self.cheap)

    def knowing(self, known: Calibration) -> "Planner":
        """For the same groups, with other samples."""
        other = copy(self)
        other.known = known
        return other

    def scales(self, precision: Precision) -> Scales:
        return Scales(self.known, {x for x in precision if isinstance(x, Group)})

    def _extra_work(self, group: Group) -> int:
        readers = {node for x in group.members for node in self.known.readers[x] if node}
        macs = sum(node.macs for node in readers if not isinstance(node.op, ops.Scan))
        return macs + _WORK_PER_ELEMENT * sum(x.size for x in group.sources)

    @cached_property
    def upgrades(self) -> list[Upgrade]:
        """Every step up from the narrowest precision, the best value first."""
        known, found = self.known, []
        scales = self.scales(self._narrowest)
        for group in known.distinct_groups:
            if group not in self._dictated:
                cost = (self._extra_work(group) + 1) / self._work
                found.append(Upgrade((group,), scales.noise(group), cost))
        sizes = {node: _weight_count(node) for node in self._layers}
        total = sum(sizes.values())
        for node, size in sizes.items():
            source = known.groups[node.inputs[0]]
            if node not in self._dictated and self._dictated.get(source, True):
                cost = size / total + node.macs / self._work
                found.append(
                    Upgrade((node, source), weight_noise(known, scales, node, BYTES), cost)
                )
        return sorted(found, key=lambda upgrade: -upgrade.noise / upgrade.cost)

    @cached_property
    def cheap(self) -> list[Upgrade]:
        """What int8 widens because it is nearly free: small tensors, and those at the very end."""
        graph, upgrades = self.known.model.graph, self.upgrades
        noise = sum(upgrade.noise for upgrade in upgrades)
        budget = _CHEAP_SHARE + _CHEAP_WORK / self._work
        inner = _before_layers(graph)
        # Two such tensors in int16 stay under the peak of RAM.
        room_at_end = max(peak_elements(graph) // 4, _SMALL)
        chosen = []
        for upgrade in upgrades:
            match upgrade.parts:
                case (Group(is_input=False, members=members) as group,):
                    room = room_at_end if inner.isdisjoint(members) else _SMALL
                    fits = upgrade.cost <= budget and group.size <= room
                    if fits and upgrade.noise > _MEASURABLE * noise:
                        chosen.append(upgrade)
                        budget, noise = budget - upgrade.cost, noise - upgrade.noise
        return chosen

    def too_coarse(self, decibels: float) -> list[Group]:
        """Those that even in int16 keep the outputs under so many dB."""
        share = 10 ** (-decibels / 10)
        return [group for group, noise in self._least_noise.items() if noise > share]

    @cached_property
    def _least_noise(self) -> dict[Group, float]:
        scales, groups = self.scales(self.widest), self.known.distinct_groups
        return {x: scales.noise(x) for x in groups if x in self.widest and self.known.is_rounded(x)}

    def weights(self, precision: Precision, scales: Scales) -> dict[Node, Weights]:
        """Of the int16 layers, those that lose least by it get sums that fit 32 bits."""
        kinds = {node: LONG_SUMS if node in precision else BYTES for node in self._layers}
        noises = {
            node: weight_noise(self.known, scales, node, SHORT_SUMS)
            for node in self._layers
            if node in precision and scales.format(node.inputs[0]).dtype == INT16
        }
        floor = sum(self._least_noise.values()) if noises else 0
        budget = max(_SHORT_SUM_NOISE, _SHORT_SUM_SHARE * floor)
        for node in sorted(noises, key=lambda node: noises[node] / (node.macs + 1)):
            if noises[node] <= budget:
                kinds[node], budget = SHORT_SUMS, budget - noises[node]
        return kinds


def _before_layers(graph: Graph) -> set[Tensor]:
    """The tensors that some Conv depends on."""
    found: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if node.op.has_weights or not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _weight_count(node: Node) -> int:
    assert isinstance(node.op, ops.Conv)
    return node.op.weights.size
