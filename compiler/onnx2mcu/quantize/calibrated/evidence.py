"""The samples as the quantizer uses them: to fit to, to hold back, and to judge on."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from onnx2mcu.ir.model import LazySamples, Model, Samples
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.decisions import Decisions, find_decisions
from onnx2mcu.quantize.calibrated.exams import Exam, judged_outputs
from onnx2mcu.quantize.calibrated.outliers import Outliers
from onnx2mcu.quantize.calibrated.probabilities import probability_masks
from onnx2mcu.quantize.calibrated.probes import Prober
from onnx2mcu.quantize.calibrated.sequences import SequenceExam
from onnx2mcu.quantize.calibrated.workload import batches, stacked, subset_size

_FOLDS = 4
_ENOUGH_FOR_ONE_FOLD = 32
_FEW_SAMPLES, _FEW_VALUES = 12, 2048
_AMPLE = 64
"""Among more different samples than this, copies do no harm."""


@dataclass(frozen=True)
class Evidence:
    model: Model
    samples: Samples
    numbers: Sequence[int]
    """The bounded subset of samples that the costly steps use."""
    kept: Exam
    """On that subset."""
    folds: Sequence[Array]
    """Rows of the subset that are left out in turn, to see what unseen samples will give."""
    probes: Sequence[Exam]
    sequence: Exam | None
    decisions: Decisions
    glitch: str | None
    varies: bool
    """Some sample differs from another."""

    @property
    def is_thin(self) -> bool:
        """So few and so small that samples which are left out may fit the ranges by luck."""
        size = sum(self.model.graph.inputs[index].size for index in self.model.public_inputs)
        return len(self.samples) < _FEW_SAMPLES and len(self.samples) * size < _FEW_VALUES


def _folds(rows: int, count: int) -> list[Array]:
    order = np.random.default_rng(0).permutation(rows)
    folds = [np.sort(order[start::_FOLDS]) for start in range(min(_FOLDS, rows))]
    return folds[: 1 if count >= _ENOUGH_FOR_ONE_FOLD else None] if rows > 1 else []


def _without_copies(samples: Samples) -> Sequence[int]:
    """A copy shows nothing new, and would make a sample that is left out look foreseen."""
    firsts: dict[bytes, int] = {}
    for number, sample in enumerate(samples):
        firsts.setdefault(sha256(b"".join(x.tobytes() for x in sample)).digest(), number)
        if len(firsts) > _AMPLE:
            return range(len(samples))
    return list(firsts.values())


def gather_evidence(model: Model, given_samples: Samples, progress: Progress) -> Evidence:
    places = range(len(given_samples)) if model.states else _without_copies(given_samples)
    graph, count = model.graph, len(places)
    samples = LazySamples(lambda number: given_samples[places[number]], range(count))
    size = subset_size(graph, count)
    # Spread evenly, since samples are often sorted by class.
    numbers = [index * count // size for index in range(size)]
    outliers = Outliers(model, stacked(model, samples, numbers), places)
    for batch in batches(graph, range(count)):
        progress("Looking at the samples", batch[0], count)
        outliers.observe(stacked(model, samples, batch))
    progress("Looking at the samples", count, count)
    numbers = sorted({*numbers, *outliers.rare})

    stacks, masks = stacked(model, samples, numbers), probability_masks(graph)
    kept, prober = Exam(model, stacks, masks), Prober(model, stacks)
    given = {graph.inputs[i]: stacks[i] for i in model.public_inputs if stacks[i].dtype == FLOAT}
    decisions = find_decisions(graph, given)
    probes = [
        *prober.missing_values(decisions.specials),
        *prober.raised_flags(outliers.lows, outliers.highs),
        *prober.alarms(dict(zip(judged_outputs(model), kept.wanted, strict=True)), masks),
    ]
    has_sequence = bool(model.states and model.public_outputs)
    return Evidence(
        model,
        samples,
        numbers,
        kept,
        # Most of a long sequence is unseen already.
        [] if has_sequence and count >= _FOLDS * size else _folds(len(numbers), count),
        [Exam(model, probe.inputs, masks, probe.subject) for probe in probes],
        SequenceExam(model, samples, masks) if has_sequence else None,
        decisions,
        outliers.glitch,
        varies=any(np.any(stack != stack[0]) for stack in stacks),
    )
