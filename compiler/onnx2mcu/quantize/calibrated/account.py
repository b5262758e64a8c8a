"""Tells the user what was widened and what that costs, or why nothing was enough."""

import math
from collections.abc import Iterable

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import FLOAT, INT16
from onnx2mcu.judge import RIGHT, Verdict
from onnx2mcu.quantize.calibrated.float_choices import noisiest
from onnx2mcu.quantize.calibrated.groups import Group
from onnx2mcu.quantize.calibrated.trial import Trial
from onnx2mcu.quantize.stacks import all_nodes
from onnx2mcu.text import printable

_MOST_NAMED = 4
_MORE_SAMPLES = "Give more samples, 100 or so, that cover what the device will see"


def listed(names: Iterable[str]) -> str:
    shown = [f"'{printable(name)}'" for name in dict.fromkeys(names)]
    more = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + more


def _layers(model: Model, nodes: Iterable[Node]) -> str:
    chosen = set(nodes)
    return listed(node.origin.name for node in all_nodes(model.graph) if node in chosen)


def _wide(trial: Trial) -> set[Tensor | Node]:
    return {y for x in trial.precision for y in (x.sources if isinstance(x, Group) else [x])}


def _cost(model: Model) -> str:
    nodes = model.graph.nodes
    total = max(sum(node.macs for node in nodes), 1)
    shares = (
        (sum(node.macs for node in nodes if node.inputs[0].dtype == dtype) / total, dtype.name)
        for dtype in (INT16, FLOAT)
    )
    return (
        " and ".join(f"{share:.0%} in {name}" for share, name in shares if share) or "all in int8"
    )


def _weight_bytes(model: Model) -> int:
    return sum(x.op.weights.nbytes for x in all_nodes(model.graph) if isinstance(x.op, ops.Conv))


def what_was_widened(plain: Trial, final: Trial, change: tuple[Verdict, Verdict], mode: str) -> str:
    before, after = change
    model = plain.planner.known.model
    port_names = dict(zip(model.graph.inputs, (port.name for port in model.inputs), strict=True))
    added, names = _wide(final) - _wide(plain), []
    for tensor, name in port_names.items():
        names += (
            [name] if tensor in added and tensor not in final.planner.known.float_inputs else []
        )
    for node in all_nodes(model.graph):
        is_wider = node in added or not added.isdisjoint(node.outputs)
        names += [node.origin.name] if is_wider and node not in final.policy.floats else []
    floats = _layers(model, final.policy.floats - plain.policy.floats)
    steps = [
        final.policy.is_tailored and "a scale and a zero point for each part",
        names and f"int16 for {listed(names)}",
        final.policy.headroom > plain.policy.headroom and "more headroom",
        floats and f"float for {floats}",
    ]
    growth = _weight_bytes(final.model) - _weight_bytes(plain.model)
    return (
        f"With plain {'int8' if mode == 'auto' else mode}, {before.worst}. So it was widened: "
        f"{'; '.join(step for step in steps if isinstance(step, str) and step)}. Now "
        f"{after.worst}, with the multiplications {_cost(final.model)}, and "
        f"{growth:,} more bytes of weights."
    )


def why_exact(plain: Trial) -> list[str]:
    known = plain.planner.known
    pairs = zip(known.model.inputs, known.model.graph.inputs, strict=True)
    names = listed(port.name for port, x in pairs if x in known.evidence.decisions.inputs)
    nodes = _layers(known.model, known.evidence.decisions.nodes & plain.policy.floats)
    cause = "as for NaN, a sentinel, a whole number or a tree"
    return (
        [f"Input {names} stays float32: {nodes} must see its exact values, {cause}."]
        if nodes
        else []
    )


def why_wary(trial: Trial) -> str:
    return (
        f"The {len(trial.planner.known.evidence.samples)} different calibration samples cannot "
        f"show the range of this model's values, so it is in int16 with more headroom. "
        f"{_MORE_SAMPLES}."
    )


def _or_accept(verdict: Verdict) -> str:
    return f"accept that with --min-sqnr {math.floor(verdict.sqnr)}"


def why_short(best: Trial, verdict: Verdict, goal: float, has_pins: bool) -> str:
    """For a goal that the samples themselves miss."""
    known = best.planner.known
    short = f"No mix of types reaches {goal:g} dB: at best, {verdict.worst}."
    if known.evidence.glitch:
        return (
            f"{short} The likely cause is that {known.evidence.glitch}. If that is a glitch, "
            f"remove it from the samples. Otherwise leave out --quantize, or {_or_accept(verdict)}."
        )
    count = len(known.evidence.samples)
    if known.evidence.is_thin and goal <= RIGHT.sqnr and not has_pins:
        return (
            f"{short} The likely cause is that there are only {count} different calibration "
            f"samples. {_MORE_SAMPLES}, or {_or_accept(verdict)}."
        )
    blamed = _layers(known.model, noisiest(best))
    where = f" Most is lost at {blamed}." if blamed else ""
    first = "Remove the pins" if has_pins else "Leave out --quantize"
    return f"{short}{where} {first}, or {_or_accept(verdict)}."


def why_unseen(best: Trial, verdict: Verdict) -> str:
    evidence = best.planner.known.evidence
    if evidence.glitch:
        advice = f"The likely cause is that {evidence.glitch}. If that is a glitch, remove it"
    else:
        advice = _MORE_SAMPLES
    return (
        f"The {len(evidence.samples)} different calibration samples do not show the range of this "
        f"model's values: {verdict.worst}, even with int16 and more headroom. "
        f"{advice}, or {_or_accept(verdict)}."
    )
