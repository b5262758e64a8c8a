"""How close the C's outputs are to ONNX Runtime's, and to the true classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array
from onnx2mcu.judge import USABLE, Collector, Finding, RowJudge, decibels, is_label
from onnx2mcu.text import printable
from onnx2mcu.verify.classes import (
    Confusion,
    Truth,
    class_of,
    confusion_of,
    names_a_class,
)
from onnx2mcu.verify.oracle import Oracle, OracleUnavailable
from onnx2mcu.verify.rounding import gaps, has_quantized_layers, peak
from onnx2mcu.verify.runner import Difference

_FLOAT_TOLERANCE = 1e-3
"""Of an output's range: rounding adds up over a whole network, and faults are far larger."""
_FLOAT16_TOLERANCE = 3e-2
_LEAST_RANGE = 1e-2
_CHANCE_SHARE = 0.01
"""Of the samples: so few can fall on different sides of a threshold or a tie."""


@dataclass(frozen=True)
class OutputAccuracy:
    name: str
    max_error: float
    mean_error: float
    sqnr: float
    """In dB."""
    top1_agreement: float | None
    """The share of samples with ONNX Runtime's class, if the output is scores or a class."""


@dataclass(frozen=True)
class Accuracy:
    outputs: list[OutputAccuracy]
    """Empty where ONNX Runtime could not run."""
    sqnr: float | None
    """Of all outputs but classes and indices, pooled."""
    top1: float | None
    """The share of samples that the C puts in their labelled class."""
    onnxruntime_top1: float | None
    lost: int
    """How many labelled samples ONNX Runtime puts in their class and the C does not."""
    gained: int
    confusion: Confusion | None
    parts: list[Finding]
    """Each part of each output, about its own mean, and each label's agreement."""


def _mean(hits: Array) -> float | None:
    return float(hits.mean()) if hits.size else None


@dataclass
class _Tally:
    """One output's running sums."""

    port: Port
    signal: float = 0.0
    noise: float = 0.0
    error_sum: float = 0.0
    peak: float = 0.0
    same_class: int = 0
    worst_errors: list[float] = field(default_factory=list)

    def add(self, want: Array, have: Array) -> None:
        if names_a_class(self.port):
            self.same_class += class_of(want) == class_of(have)
        if self.port.quant is not None and self.port.dtype.kind in "iu":
            want, have = self.port.quant.dequantize(want), self.port.quant.dequantize(have)
        # ONNX does not say how far a NaN spreads, so only ONNX Runtime's numbers count.
        finite = np.isfinite(want)
        want, errors = want[finite].astype(np.float64), gaps(want, have)[finite]
        self.signal += float(np.sum(want**2))
        self.noise += float(np.sum(errors**2))
        self.error_sum += float(errors.sum()) / max(1, errors.size)
        self.peak = max(self.peak, peak(want))
        self.worst_errors.append(float(errors.max(initial=0)))

    def result(self) -> OutputAccuracy:
        count, largest = len(self.worst_errors), float(np.finfo(np.float32).max)
        return OutputAccuracy(
            self.port.name,
            max_error=min(max(self.worst_errors), largest),
            mean_error=min(self.error_sum / count, largest),
            sqnr=decibels(self.signal, self.noise),
            top1_agreement=self.same_class / count if names_a_class(self.port) else None,
        )

    def strays(self, tolerance: float) -> list[int]:
        """The samples that are further off than float rounding explains."""
        allowed = tolerance * (self.peak + _LEAST_RANGE) if self.port.dtype.kind == "f" else 0
        return [sample for sample, error in enumerate(self.worst_errors) if error > allowed]


def is_quantized(folder: Folder) -> bool:
    model = folder.model
    scaled = any(port.quant for port in model.inputs + model.outputs)
    return bool(folder.manifest["quantize"]) or scaled or has_quantized_layers(model.graph)


class Scorer:
    """Takes the C's outputs sample by sample, in the ports' own types."""

    def __init__(self, folder: Folder, truth: Truth | None) -> None:
        self.notices: list[str] = []
        self._folder, self._truth = folder, truth
        ports = [folder.model.outputs[index] for index in folder.model.public_outputs]
        self._tallies = [_Tally(port) for port in ports]
        self._rows, self._keeps_order = RowJudge(folder.model), not is_quantized(folder)
        self._fixed = [index for index in range(len(ports)) if index not in self._rows.judged]
        self._collector = Collector([ports[index] for index in self._fixed])
        self._count = 0
        self._answers: list[int] = []
        self._oracle_answers: list[int] = []
        self._misshapen: Difference | None = None
        self._oracle: Oracle | None = None
        try:
            self._oracle = Oracle(folder)
        except OracleUnavailable as error:
            self._do_without_oracle(error)

    def add(self, sample: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._answers += self._answer(outputs)
        try:
            if self._oracle is not None:
                self._compare(self._oracle(sample), outputs)
        except OracleUnavailable as error:
            self._do_without_oracle(error)
        self._count += 1

    def pass_by(self, sample: Sequence[Array]) -> None:
        """A call that brings only part of a window."""
        try:
            if self._oracle is not None:
                self._oracle.pass_by(sample)
        except OracleUnavailable as error:
            self._do_without_oracle(error)

    def accuracy(self) -> Accuracy:
        tallies = self._compared
        pooled = [tally for tally in tallies if not is_label(tally.port)] or tallies
        signal, noise = sum(t.signal for t in pooled), sum(t.noise for t in pooled)
        hits = self._hits(self._answers)
        oracle_hits = self._hits(self._oracle_answers if tallies else [])
        changes = hits[: len(oracle_hits)].astype(int) - oracle_hits
        return Accuracy(
            [tally.result() for tally in tallies],
            sqnr=decibels(signal, noise) if pooled else None,
            top1=_mean(hits),
            onnxruntime_top1=_mean(oracle_hits),
            lost=int(np.sum(changes < 0)),
            gained=int(np.sum(changes > 0)),
            parts=[*self._collector.verdict(USABLE).findings, *self._rows.findings(USABLE)]
            if tallies
            else [],
            confusion=confusion_of(self._truth, self._answers) if self._truth else None,
        )

    def fault(self) -> Difference | None:
        """Quantization is meant to change the outputs; nothing else is."""
        if self._misshapen or is_quantized(self._folder):
            return self._misshapen
        half = any("float16" in notice for notice in self._folder.model.notices)
        for tally in self._compared:
            strays = tally.strays(_FLOAT16_TOLERANCE if half else _FLOAT_TOLERANCE)
            words = (
                f"Output '{printable(tally.port.name)}' differs from ONNX Runtime's on "
                f"{len(strays)} of {self._count} samples, by up to {max(tally.worst_errors):.3g}"
            )
            if len(strays) > _CHANCE_SHARE * self._count:
                return Difference(f"{words}, although the model is not quantized.", strays[0])
            if strays:
                self.notices.append(f"{words}. Rounding at a threshold or a tie can do that.")
        return None

    @property
    def _compared(self) -> list[_Tally]:
        return [tally for tally in self._tallies if self._oracle and tally.worst_errors]

    def _compare(self, wanted: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._oracle_answers += self._answer(wanted)
        wanted, outputs = self._rows.add(wanted, outputs, keep_order=self._keeps_order)
        judged = list(outputs)
        for index, (tally, want, have) in enumerate(
            zip(self._tallies, wanted, outputs, strict=True)
        ):
            if want.dtype.kind not in "biuf":
                continue  # A classifier's labels may be text, which the C gives as numbers.
            if np.squeeze(want).shape == np.squeeze(have).shape:
                judged[index] = want.reshape(have.shape)
                tally.add(judged[index], have)
            elif not self._misshapen:
                self._misshapen = Difference(
                    f"Output '{printable(tally.port.name)}' has shape {list(have.shape)}, "
                    f"but ONNX Runtime gives {list(want.shape)}.",
                    self._count,
                )
        self._collector.add([judged[i] for i in self._fixed], [outputs[i] for i in self._fixed])

    def _answer(self, outputs: Sequence[Array]) -> list[int]:
        if self._truth is None or outputs[self._truth.output].dtype.kind not in "biuf":
            return []
        return [class_of(outputs[self._truth.output])]

    def _hits(self, answers: Sequence[int]) -> Array:
        labels = self._truth.labels[: len(answers)] if self._truth else np.empty(0)
        return np.asarray(np.equal(labels, answers))

    def _do_without_oracle(self, error: OracleUnavailable) -> None:
        self._oracle = None
        self.notices.append(f"ONNX Runtime {error}, so the C is not compared with it.")
