"""A float model and samples in, an integer model out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.progress import Progress, silent
from onnx2mcu.quantize.calibrated.calibration import Calibration, calibrate, stream_of
from onnx2mcu.quantize.calibrated.pins import pinned_nodes
from onnx2mcu.quantize.calibrated.precision import Planner, Precision
from onnx2mcu.quantize.calibrated.search import search
from onnx2mcu.quantize.calibrated.states import Limits
from onnx2mcu.quantize.calibrated.ties import float_tensors
from onnx2mcu.quantize.calibrated.trial import Trial, run_trial
from onnx2mcu.quantize.noise import LayerNoise
from onnx2mcu.quantize.stacks import all_nodes
from onnx2mcu.text import printable

Mode = Literal["int8", "int16", "auto"]

_POOR = {"int8": 22.0, "int16": 40.0}
"""Under this many dB a result is worth a remedy, or else a warning."""
_CULPRIT = 10.0
"""A tensor is blamed if its noise alone comes within this many dB of a poor result."""
_WORTHWHILE = 6.0
"""The dB that a remedy must gain."""
_WORTH_A_LIMIT = 2.0
"""The dB that a state must gain by saturating."""
_MOST_NAMED = 6


@dataclass(frozen=True)
class Quantized:
    model: Model
    noise: dict[str, LayerNoise]
    """By Origin.name."""
    sqnr: float | None
    """In dB, all outputs pooled, on the calibration samples. None if nothing was quantized."""


def _listed(names: Iterable[str]) -> str:
    shown = [f"'{printable(name)}'" for name in dict.fromkeys(names)]
    more = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + more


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
    if plain := _listed(x.name for x in model.inputs + model.outputs if x.dtype.kind != "f"):
        notices.append(f"These are not floats, and keep their own types: {plain}.")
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


class _Job:
    """Quantizes, and tries remedies if the result is poor. It keeps those that clearly help."""

    def __init__(
        self, model: Model, samples: Samples, pins: Mapping[Node, str], progress: Progress
    ) -> None:
        self._model, self._samples, self._pins, self._progress = model, samples, pins, progress
        self._stream = stream_of(model, samples)
        self.planner = self._planner(pins)
        self.notices: list[str] = []

    def _planner(self, pins: Mapping[Node, str]) -> Planner:
        """With the limits on the state that give the least noise, if any clearly help."""
        floats = {node for node, kind in pins.items() if kind == "float"}

        def within(limits: Limits) -> Planner:
            data = self._model, self._samples, floats, self._progress, self._stream
            return Planner(calibrate(*data, limits), pins)

        def sqnr(planner: Planner) -> float:
            return run_trial(planner, planner.widest, "Sizing the state", self._progress).sqnr

        best = within({})
        if candidates := list(self._stream.candidate_limits() if self._stream else ()):
            to_beat = sqnr(best) + _WORTH_A_LIMIT
            for planner in map(within, candidates):
                if (reached := sqnr(planner)) > to_beat:
                    best, to_beat = planner, reached
        return best

    def _trial(self, precision: Precision) -> Trial:
        return run_trial(self.planner, precision, "Quantizing", self._progress)

    def _int8(self) -> Trial:
        """If the result is poor, the vectors that are to blame get int16, whatever it costs."""
        planner, upgrades = self.planner, self.planner.upgrades()
        cheap = planner.cheap(upgrades)
        trial = self._trial(planner.widened(cheap))
        vital = planner.vital(upgrades, _POOR["int8"] + 2 * _CULPRIT)
        if trial.worst_sqnr >= _POOR["int8"] or set(vital) <= set(cheap):
            return trial
        mended = self._trial(planner.widened(cheap + vital))
        if mended.worst_sqnr < trial.worst_sqnr + _WORTHWHILE:
            return trial
        self.notices.append(
            f"With int8 activations an output reaches only {trial.worst_sqnr:.1f} dB, so the "
            "small tensors that are to blame are in int16."
        )
        return mended

    def _attempt(self, mode: Mode, wanted: float) -> Trial:
        self.notices = []
        if mode == "auto":
            return search(self.planner, wanted, self._progress)
        return self._int8() if mode == "int8" else self._trial(self.planner.widest)

    def _with_islands(self, wanted: float) -> bool:
        """Pins to float what 16 bits cannot hold, such as squares under a root, if there is any."""
        nodes = [x for x in self.planner.too_wide(wanted + _CULPRIT) if x not in self._pins]
        if nodes:
            self.planner = self._planner({**self._pins, **dict.fromkeys(nodes, "float")})
        return bool(nodes)

    def run(self, mode: Mode, wanted: float) -> Trial:
        trial, notices = self._attempt(mode, wanted), self.notices
        if trial.sqnr >= wanted or not self._with_islands(wanted):
            return trial
        mended = self._attempt(mode, wanted)
        if mended.sqnr < trial.sqnr + _WORTHWHILE:
            self.notices = notices
            return trial
        self.notices.append(
            f"In integers alone the outputs reach only {trial.sqnr:.1f} dB, so the layers whose "
            "values span more than 16 bits stay in float. Pin them to int16 to forbid that."
        )
        return mended


def _steepest_drops(trial: Trial) -> str:
    """The layers at which the noise rises most above all that came before."""
    rises, highest = {}, 0.0
    for name, noise in trial.noise.items():
        share = 10 ** (-noise.sqnr / 10)
        rises[name], highest = share - highest, max(share, highest)
    return _listed(sorted(rises, key=lambda name: -rises[name])[:3])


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
    wanted = _POOR.get(mode, min_sqnr)
    if wanted is None or not math.isfinite(wanted):
        raise InputError("--quantize auto needs a goal in dB, such as --min-sqnr 30")
    pinned = pinned_nodes(model.graph, pins)
    if reason := _why_not(model):
        notice = f"--quantize {mode} changes nothing: {reason}."
        return Quantized(replace(model, notices=(*model.notices, notice)), {}, None)
    require(len(samples), f"--quantize {mode} needs at least one calibration sample")

    job = _Job(model, samples, pinned, progress)
    trial = job.run(mode, wanted)
    notices = [*model.notices, *_notices(job.planner.known, trial.model), *job.notices]
    if mode == "auto" and trial.sqnr < wanted:
        raise InputError(
            f"no mix of int8 and int16 reaches {wanted:g} dB: the best found is "
            f"{trial.sqnr:.1f} dB, with int16 wherever no pin forbids it. Most is lost at "
            f"{_steepest_drops(trial)}. Lower --min-sqnr, or pin those layers to float"
        )
    if mode != "auto" and trial.worst_sqnr < wanted:
        notices.append(
            f"An output reaches only {trial.worst_sqnr:.1f} dB on the calibration samples. Most is "
            f"lost at {_steepest_drops(trial)}: pin those layers to a wider type if that matters."
        )
    return Quantized(replace(trial.model, notices=tuple(notices)), trial.noise, trial.sqnr)
