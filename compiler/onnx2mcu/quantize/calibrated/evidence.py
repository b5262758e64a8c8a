"""The samples as the quantizer uses them: to fit to, to hold back, and to judge on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.model import Model, Samples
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


def _folds(rows: int, count: int) -> list[Array]:
    order = np.random.default_rng(0).permutation(rows)
    folds = [np.sort(order[start::_FOLDS]) for start in range(min(_FOLDS, rows))]
    return folds[: 1 if count >= _ENOUGH_FOR_ONE_FOLD else None] if rows > 1 else []


def gather_evidence(model: Model, samples: Samples, progress: Progress) -> Evidence:
    graph, count = model.graph, len(samples)
    size = subset_size(graph, count)
    # Spread evenly, since samples are often sorted by class.
    numbers = [index * count // size for index in range(size)]
    outliers = Outliers(model, stacked(model, samples, numbers))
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
