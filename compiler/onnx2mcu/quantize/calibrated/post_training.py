"""A float model and samples in, an integer model out, or the reason that none is right."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir import ops
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.traits import Effect
from onnx2mcu.judge import RIGHT, Verdict
from onnx2mcu.progress import Progress, silent
from onnx2mcu.quantize.calibrated import account
from onnx2mcu.quantize.calibrated.calibration import Calibration
from onnx2mcu.quantize.calibrated.evidence import gather_evidence
from onnx2mcu.quantize.calibrated.pins import pinned_nodes
from onnx2mcu.quantize.calibrated.rankings import rank_by_logits
from onnx2mcu.quantize.calibrated.remedies import Mode, Remedies, holds_unseen
from onnx2mcu.quantize.calibrated.ties import float_tensors
from onnx2mcu.quantize.exact import exact_nodes
from onnx2mcu.quantize.noise import LayerNoise
from onnx2mcu.quantize.stacks import all_nodes
from onnx2mcu.text import printable


@dataclass(frozen=True)
class Quantized:
    model: Model
    noise: dict[str, LayerNoise]
    """By Origin.name."""
    verdict: Verdict | None
    """As unseen samples are expected to give it. None if nothing was quantized."""


def _why_not(model: Model) -> str | None:
    """The reason to leave the model as it is, if there is one."""
    nodes = list(all_nodes(model.graph))
    layers = [node.op for node in nodes if isinstance(node.op, ops.Conv)]
    converts = any(node.op.effect is Effect.CONVERTS for node in nodes)
    ports = model.inputs + model.outputs
    is_quantized = converts or bool(layers) or any(port.quant for port in ports)
    if is_quantized and all(layer.rescale is not None for layer in layers):
        return "the model is already quantized, and keeps its own types and scales"
    if not any(tensor.size for tensor in float_tensors(model.graph)):
        return "the model computes no floats from its inputs"
    if exact_nodes(model.graph).issuperset(nodes) and nodes:
        return "the model's trees need exact values, and compare and add in integers as it is"
    return None


def _notices(known: Calibration, model: Model) -> list[str]:
    notices = []
    if plain := account.listed(x.name for x in model.inputs + model.outputs if x.dtype.kind != "f"):
        notices.append(f"These are not floats, and keep their own types: {plain}.")
    sides = (
        ("features of input", [model.inputs[index] for index in model.public_inputs]),
        ("parts of output", [model.outputs[index] for index in model.public_outputs]),
    )
    notices += [
        f"The {side} '{printable(port.name)}' have unlike ranges, so each index of "
        f"axis {port.quant.axis} has its own scale and zero point."
        for side, ports in sides
        for port in ports
        if port.quant is not None and port.quant.axis is not None
    ]
    unbounded = (x.producer for x, seen in known.extremes.items() if not seen.is_finite)
    if node := next((x for x in unbounded if x and x not in known.policy.floats), None):
        notices.append(
            f"Layer '{printable(node.origin.name)}' gives infinity or NaN on the calibration "
            "samples. Integers hold neither: pin it and its readers to float if that matters."
        )
    if known.evidence.glitch:
        notices.append(f"Warning: {known.evidence.glitch}. If that is a glitch, remove it.")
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
    goal = RIGHT.sqnr if min_sqnr is None else min_sqnr
    if not math.isfinite(goal) or (mode == "auto" and min_sqnr is None):
        raise InputError("--quantize auto needs a goal in dB, such as --min-sqnr 30")
    ranked = rank_by_logits(model.graph)
    pinned = pinned_nodes(ranked, pins)
    if reason := _why_not(model):
        notice = f"--quantize {mode} changes nothing: {reason}."
        return Quantized(replace(model, notices=(*model.notices, notice)), {}, None)
    require(len(samples), f"--quantize {mode} needs at least one calibration sample")

    evidence = gather_evidence(replace(model, graph=ranked), samples, progress)
    require(
        evidence.varies or goal <= 0,
        f"{'One calibration sample shows' if len(samples) == 1 else 'Equal samples show'} nothing "
        "of the range of this model's values. Give more samples, 100 or so, that cover what the "
        "device will see, or accept any result with --min-sqnr 0.",
    )
    remedies = Remedies(evidence, mode, pinned, goal, progress)
    trial = remedies.reach(min_sqnr is None)
    verdict = trial.verdict
    if evidence.varies and evidence.folds:
        trial, verdict = remedies.for_unseen(trial, min(goal, trial.sqnr))
    if trial.sqnr < goal:
        has_pins = any(kind != "float" for kind in pinned.values())
        raise InputError(account.why_short(trial, verdict, goal, has_pins))
    if not holds_unseen(verdict, goal):
        raise InputError(account.why_unseen(trial, verdict))
    notices = [*model.notices, *_notices(trial.planner.known, trial.model)]
    notices += account.why_exact(remedies.plain)
    if remedies.is_wary:
        notices.append(account.why_wary(trial))
    if trial is not remedies.plain:
        change = remedies.lacking, verdict
        notices.append(account.what_was_widened(remedies.plain, trial, change, remedies.mode))
    return Quantized(replace(trial.model, notices=tuple(notices)), trial.noise, verdict)
