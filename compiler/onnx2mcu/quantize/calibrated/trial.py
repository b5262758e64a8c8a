"""One integer model for one choice of precisions, and the judge's verdict on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.types import Array
from onnx2mcu.judge import Verdict
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.calibration import Policy
from onnx2mcu.quantize.calibrated.emit import Emitter, Encoding
from onnx2mcu.quantize.calibrated.precision import Planner, Precision
from onnx2mcu.quantize.calibrated.scales import Scales
from onnx2mcu.quantize.noise import LayerNoise
from onnx2mcu.quantize.stacks import read


@dataclass(frozen=True)
class Trial:
    planner: Planner
    precision: Precision
    model: Model
    noise: dict[str, LayerNoise]
    answers: Sequence[Array]
    """Its outputs for the samples that it was fitted to."""
    verdict: Verdict

    @property
    def policy(self) -> Policy:
        return self.planner.known.policy

    @property
    def sqnr(self) -> float:
        return self.verdict.sqnr


def _ports(
    ports: Sequence[Port], olds: Sequence[Tensor], news: Sequence[Tensor], scales: Scales
) -> tuple[Port, ...]:
    return tuple(
        port if new.dtype == old.dtype else replace(port, quant=scales.port_quant(old))
        for port, old, new in zip(ports, olds, news, strict=True)
    )


def fit_model(
    planner: Planner, precision: Precision, task: str, progress: Progress
) -> tuple[Model, Emitter]:
    known = planner.known
    old, graph, scales = known.model, known.model.graph, planner.scales(precision)
    numbers = Encoding(known, scales, planner.weights(precision, scales))
    emitter = Emitter(numbers, graph, known.kept)
    for tensor in graph.inputs:
        emitter.add_input(tensor, tensor in known.float_inputs)
    emitter.add_nodes(lambda done: progress(task, done, len(graph.nodes)))
    fed_back = {state.output: graph.inputs[state.input] for state in old.states}
    new = emitter.finish(fed_back)
    progress(task, len(graph.nodes), len(graph.nodes))
    ends = [fed_back.get(index, x) for index, x in enumerate(graph.outputs)]
    inputs = _ports(old.inputs, graph.inputs, new.inputs, scales)
    outputs = _ports(old.outputs, ends, new.outputs, scales)
    return replace(old, graph=new, inputs=inputs, outputs=outputs), emitter


def run_trial(
    planner: Planner, precision: Precision, goal: float, task: str, progress: Progress
) -> Trial:
    model, emitter = fit_model(planner, precision, task, progress)
    evidence = planner.known.evidence
    stored = read(emitter.stacks, model.graph.outputs, len(evidence.numbers))
    answers = evidence.kept.real_outputs(model, dict(enumerate(stored)))
    findings = evidence.kept.yardstick.verdict(answers).findings
    for exam in evidence.probes:
        findings += exam.verdict(model).findings
    # The sequence is the dearest exam, and cannot save what single calls already miss.
    if evidence.sequence and Verdict(findings).sqnr >= goal:
        findings += evidence.sequence.verdict(model).findings
    return Trial(planner, precision, model, emitter.noise, answers, Verdict(findings))
