"""Quantizes a detector's network for the boxes and scores that go into its suppression."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from onnx2mcu.errors import InputError
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.reference import real_outputs, run_graph
from onnx2mcu.ir.types import Array
from onnx2mcu.judge import RIGHT, Finding, RowJudge, Verdict
from onnx2mcu.progress import Progress, silent
from onnx2mcu.quantize.calibrated import post_training
from onnx2mcu.quantize.calibrated.post_training import Quantized
from onnx2mcu.quantize.calibrated.remedies import Mode
from onnx2mcu.quantize.calibrated.workload import subset_size
from onnx2mcu.quantize.detectors.ending import with_ending
from onnx2mcu.quantize.detectors.split import split

_HIGHER_GOALS = (8, 18)
"""In dB above the usual. Most anchors are background, and say little about the few that count."""


def _answers(model: Model, samples: Samples) -> list[list[Array]]:
    answers = []
    for sample in samples:
        given = zip(model.inputs, sample, model.graph.inputs, strict=True)
        outputs = run_graph(model.graph, [port.to_stored(v, x.dtype) for port, v, x in given])
        answers.append(real_outputs(model, [outputs[index] for index in model.public_outputs]))
    return answers


def quantize(
    model: Model,
    samples: Samples,
    mode: Mode,
    *,
    min_sqnr: float | None = None,
    pins: Mapping[str, str] = MappingProxyType({}),
    progress: Progress = silent,
) -> Quantized:
    """As post_training.quantize. A detector's own goal rises until nine rows in ten are found."""
    for_goal = partial(post_training.quantize, mode=mode, pins=pins, progress=progress)
    if (parts := split(model)) is None or not len(samples):
        return for_goal(model, samples, min_sqnr=min_sqnr)
    some = samples[:: -(-len(samples) // subset_size(model.graph, len(samples)))]
    wanted = _answers(model, some)

    def attempt(goal: float | None) -> tuple[Quantized, Verdict]:
        result = for_goal(parts.network, samples, min_sqnr=goal)
        if result.verdict is None:
            return replace(result, model=replace(model, notices=result.model.notices)), Verdict(())
        whole, judge = with_ending(model, parts, result.model), RowJudge(model)
        for want, got in zip(wanted, _answers(whole, some), strict=True):
            judge.add(want, got)
        rows: tuple[Finding, ...] = tuple(judge.findings(RIGHT))
        verdict = Verdict(result.verdict.findings + rows)
        return Quantized(whole, result.noise, verdict), Verdict(rows)

    best, found = attempt(min_sqnr)
    for extra in _HIGHER_GOALS if min_sqnr is None else ():
        if found.sqnr >= RIGHT.sqnr:
            break
        try:
            best, found = max(
                (best, found), attempt(RIGHT.sqnr + extra), key=lambda pair: pair[1].sqnr
            )
        except InputError:  # No integer model reaches that goal.
            break
    if min_sqnr is None and found.sqnr < RIGHT.sqnr:
        raise InputError(
            f"In integers, {found.worst}: boxes are lost or made up. Calibrate with more pictures "
            "that show objects, or accept this with --min-sqnr 22."
        )
    return best
