"""One integer model for one choice of precisions, with its measured noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.types import Array
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.calibration import Calibration
from onnx2mcu.quantize.calibrated.emit import Emitter, Plan
from onnx2mcu.quantize.calibrated.precision import Planner, Precision
from onnx2mcu.quantize.calibrated.scales import Scales
from onnx2mcu.quantize.noise import LayerNoise, decibels, energies
from onnx2mcu.quantize.stacks import read

_CAUTION = 2.5
"""Standard errors by which the noise on other data is allowed to exceed the measured."""


@dataclass(frozen=True)
class Trial:
    model: Model
    noise: dict[str, LayerNoise]
    energies: Array
    """[output, sample, 2]: of the values, and of their error."""

    @property
    def sqnr(self) -> float:
        return decibels(*self.energies.sum((0, 1)))

    @property
    def worst_sqnr(self) -> float:
        """That of the noisiest output, which a larger one can hide."""
        sums = self.energies.sum(1)
        return min((decibels(*own) for own in sums if own[0]), default=self.sqnr)

    @property
    def cautious_sqnr(self) -> float:
        """Lower where few samples carry the noise, as the doubtful ones do in a classifier."""
        errors = self.energies[..., 1].sum(0)
        spread = float(np.linalg.norm(errors) / errors.sum()) if errors.any() else 0
        return self.sqnr - 20 * math.log10(1 + _CAUTION * spread)


def _stays_float(known: Calibration, tensor: Tensor) -> bool:
    """An input that only pinned float layers read is not rounded on its way to them."""
    group = known.groups.get(tensor)
    if group is None or group.is_recurrent:
        return False
    users = known.users(group)
    return bool(users) and all(node in known.floats for node in users)


def _ports(
    ports: Sequence[Port], olds: Sequence[Tensor], news: Sequence[Tensor], scales: Scales
) -> tuple[Port, ...]:
    return tuple(
        port if new.dtype == old.dtype else replace(port, quant=scales.port_quant(old))
        for port, old, new in zip(ports, olds, news, strict=True)
    )


def _output_stacks(
    known: Calibration, new: Model, emitter: Emitter
) -> dict[int, tuple[Array, Array]]:
    """By position, each judged output in the float model and in the integer one."""
    old, count, stacks = known.model, len(known.kept[0]), {}
    if known.stream is not None:
        pairs = zip(known.stream.wanted, known.stream.outputs(new), strict=True)
        return dict(zip(old.public_outputs, pairs, strict=True))
    for index, (before, after) in enumerate(zip(old.graph.outputs, new.graph.outputs, strict=True)):
        (reals,) = read(emitter.reals, [before], count)
        (got,) = read(emitter.stacks, [after], count)
        if got.dtype != reals.dtype and (quant := new.outputs[index].quant):
            got = np.stack([quant.dequantize(row) for row in got])
        stacks[index] = reals, got
    return stacks


def _output_energies(stacks: Mapping[int, tuple[Array, Array]]) -> Array:
    """Over the float outputs, or over all if there is none."""
    chosen = [pair for pair in stacks.values() if pair[0].dtype.kind == "f"] or stacks.values()

    def of_sample(real: Array, got: Array) -> Array:
        return energies(np.asarray(real, float), np.asarray(got, float))

    return np.array([list(map(of_sample, *pair)) for pair in chosen])


def run_trial(planner: Planner, precision: Precision, task: str, progress: Progress) -> Trial:
    known = planner.known
    old, graph, scales = known.model, known.model.graph, planner.scales(precision)
    emitter = Emitter(Plan(known, scales, planner.weights(precision, scales)), graph, known.kept)
    for tensor in graph.inputs:
        emitter.add_input(tensor, _stays_float(known, tensor))
    emitter.add_nodes(lambda done: progress(task, done, len(graph.nodes)))
    fed_back = {state.output: graph.inputs[state.input] for state in old.states}
    new = emitter.finish(fed_back)
    progress(task, len(graph.nodes), len(graph.nodes))
    ends = [fed_back.get(index, x) for index, x in enumerate(graph.outputs)]
    model = replace(
        old,
        graph=new,
        inputs=_ports(old.inputs, graph.inputs, new.inputs, scales),
        outputs=_ports(old.outputs, ends, new.outputs, scales),
    )
    return Trial(model, emitter.noise, _output_energies(_output_stacks(known, model, emitter)))
