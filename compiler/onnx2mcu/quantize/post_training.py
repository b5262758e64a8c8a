"""A float model and samples in, an integer model out."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model, Port, Samples
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.progress import Progress, silent
from onnx2mcu.quantize.calibration import Calibration, calibrate
from onnx2mcu.quantize.emit import Emitter, Plan
from onnx2mcu.quantize.groups import Group
from onnx2mcu.quantize.noise import LayerNoise, decibels, energies
from onnx2mcu.quantize.precision import Planner, Precision, pinned_nodes
from onnx2mcu.quantize.scales import Scales
from onnx2mcu.quantize.stacks import all_nodes, read
from onnx2mcu.quantize.ties import float_tensors
from onnx2mcu.text import printable

Mode = Literal["int8", "int16", "auto"]

_TRIALS = 5
_CLOSE_ENOUGH = 1.5
"""How many dB above its goal the search may stop."""


@dataclass(frozen=True)
class Quantized:
    model: Model
    noise: dict[str, LayerNoise]
    """By Origin.name."""
    sqnr: float | None
    """In dB, all outputs pooled, on the calibration samples. None if nothing was quantized."""


def _stays_float(known: Calibration, tensor: Tensor) -> bool:
    """An input that only pinned float layers read is not rounded on its way to them."""
    group = known.groups.get(tensor)
    if group is None or group.is_recurrent:
        return False
    members = set(group.members)
    readers = [node for x in members for node in known.readers[x]]
    users = [node for node in readers if node is None or node.outputs[0] not in members]
    return bool(users) and all(node in known.floats for node in users)


def _ports(
    ports: Sequence[Port], olds: Sequence[Tensor], news: Sequence[Tensor], scales: Scales
) -> tuple[Port, ...]:
    return tuple(
        port if new.dtype == old.dtype or old.data is not None
        else replace(port, quant=scales.port_quant(old))
        for port, old, new in zip(ports, olds, news, strict=True)
    )  # fmt: skip


def _pooled_sqnr(old: Model, new: Model, emitter: Emitter, count: int) -> float:
    """Over the float outputs, or over all if there is none."""
    public = old.public_outputs or range(len(old.outputs))
    chosen = [index for index in public if old.graph.outputs[index].dtype == FLOAT] or public
    sums = np.zeros(2)
    for index in chosen:
        (real,) = read(emitter.reals, [old.graph.outputs[index]], count)
        (got,) = read(emitter.stacks, [new.graph.outputs[index]], count)
        if got.dtype != real.dtype:
            got = np.stack([new.outputs[index].from_stored(np.asarray(row)) for row in got])
        sums += energies(real.astype(np.float64), got.astype(np.float64))
    return decibels(*sums)


def _build(
    known: Calibration, planner: Planner, precision: Precision, task: str, progress: Progress
) -> Quantized:
    old, graph = known.model, known.model.graph
    scales = Scales(known, {x for x in precision.wide if isinstance(x, Group)})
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
    return Quantized(model, emitter.noise, _pooled_sqnr(old, model, emitter, len(known.kept[0])))


def _search(known: Calibration, planner: Planner, goal: float, progress: Progress) -> Quantized:
    """Takes upgrades in the order of their value, and finds how few of them reach the goal.

    The estimates say where to look, and each trial's measurement corrects them.
    """
    upgrades = planner.upgrades()
    left = np.append(np.cumsum([x.noise for x in reversed(upgrades)])[::-1], 0)
    failed, passed, best, correction = -1, len(upgrades) + 1, None, 1.0
    for trial in itertools.count(1):
        enough = int(np.argmax(left * correction <= 10 ** (-(goal + _CLOSE_ENOUGH / 3) / 10)))
        count = min(max(enough, failed + 1), passed - 1)
        if best is None and trial >= _TRIALS:
            count = max(count, (failed + passed + 1) // 2)
        precision = planner.narrowest.widened(upgrades[:count])
        result = _build(known, planner, precision, f"Quantizing, trial {trial}", progress)
        assert result.sqnr is not None
        if result.sqnr >= goal:
            passed, best = count, result
        else:
            require(
                count < len(upgrades),
                f"no mix of int8 and int16 reaches {goal:g} dB: the best found is "
                f"{result.sqnr:.1f} dB, with int16 wherever no pin forbids it. Lower --min-sqnr, "
                f"or pin the noisiest layers to float",
            )
            failed = count
        is_close = goal <= result.sqnr <= goal + _CLOSE_ENOUGH
        if best is not None and (is_close or trial >= _TRIALS or passed == failed + 1):
            return best
        correction = 10 ** (-result.sqnr / 10) / max(left[count], 1e-30)
    raise AssertionError


def _why_not(model: Model) -> str | None:
    """The reason to leave the model as it is, if there is one."""
    nodes = list(all_nodes(model.graph))
    layers = [node.op for node in nodes if isinstance(node.op, ops.Conv)]
    converts = any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in nodes)
    ports = model.inputs + model.outputs
    is_quantized = converts or bool(layers) or any(port.quant for port in ports)
    if is_quantized and all(layer.rescale is not None for layer in layers):
        return "the model is already quantized, and keeps its own types and scales"
    if not any(tensor.size for tensor in float_tensors(model.graph)):
        return "the model computes no floats from its inputs"
    return None


def _notices(known: Calibration, model: Model) -> list[str]:
    notices = []
    ports = zip(
        model.inputs + model.outputs,
        known.model.graph.inputs + known.model.graph.outputs,
        strict=True,
    )
    if plain := [f"'{printable(port.name)}'" for port, x in ports if x.dtype != FLOAT]:
        notices.append(f"These are not floats, and keep their own types: {', '.join(plain)}.")
    notices += [
        f"The features of input '{printable(port.name)}' have unlike ranges, so each index of "
        f"axis {port.quant.axis} has its own scale and zero point."
        for port in (model.inputs[index] for index in model.public_inputs)
        if port.quant is not None and port.quant.axis is not None
    ]
    unbounded = (x.producer for x, seen in known.extremes.items() if not seen.is_finite)
    if node := next(filter(None, unbounded), None):
        notices.append(
            f"Layer '{printable(node.origin.name)}' gives infinity or NaN on the calibration "
            "samples. Integers hold neither: pin it and its readers to float if that matters."
        )
    return notices


def quantize(
    model: Model,
    samples: Samples,
    mode: Mode,
    *,
    min_sqnr: float | None = None,
    pins: Mapping[str, str] = MappingProxyType({}),
    progress: Progress = silent,
) -> Quantized:
    """`samples` cover all ports, states included. `pins` maps layer or ONNX node names to types."""
    require(
        mode != "auto" or (min_sqnr is not None and math.isfinite(min_sqnr)),
        "--quantize auto needs a goal in dB, such as --min-sqnr 30",
    )
    pinned = pinned_nodes(model.graph, pins)
    if reason := _why_not(model):
        notice = f"--quantize {mode} changes nothing: {reason}."
        return Quantized(replace(model, notices=(*model.notices, notice)), {}, None)
    require(len(samples), f"--quantize {mode} needs at least one calibration sample")
    floats = {node for node, kind in pinned.items() if kind == "float"}
    known = calibrate(model, samples, floats, progress)
    planner = Planner(known, pinned)
    if mode == "auto":
        assert min_sqnr is not None
        result = _search(known, planner, min_sqnr, progress)
    else:
        precision = planner.widest
        if mode == "int8":
            precision = planner.narrowest.widened(planner.cheap(planner.upgrades()))
        result = _build(known, planner, precision, "Quantizing", progress)
    notices = (*model.notices, *_notices(known, result.model))
    return replace(result, model=replace(result.model, notices=notices))
