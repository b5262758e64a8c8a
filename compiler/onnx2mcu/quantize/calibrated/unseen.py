"""What a model will give on samples that its scales and weights were not fitted to."""

import math
from dataclasses import replace

import numpy as np

from onnx2mcu.judge import Verdict
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.trial import Trial, fit_model

_ONE_IN = 16
"""The worst of so many unseen samples is passed over: one far sample says little of the next."""
_DOUBT = 2.0
"""What is lost on unseen samples counts more by this, over the root of the samples' number."""
_MOST_DOUBTED = 6.0
_FLAWLESS = 120.0
"""Above this many dB a difference is float32's own."""


def unseen_verdict(trial: Trial, progress: Progress) -> Verdict:
    """The same precisions are fitted again without some samples, and judged on those.

    Each finding of the trial falls by what these samples lose when they are left out.
    """
    evidence = trial.planner.known.evidence
    exam, by_fold = evidence.kept, []
    for fold, rows in enumerate(evidence.folds):
        planner = trial.planner.knowing(trial.planner.known.without(fold))
        model, _ = fit_model(planner, trial.precision, "Trying unseen samples", progress)
        by_fold.append(exam.answers(model, rows))
    rows = np.concatenate(evidence.folds)
    unseen = [np.concatenate(column) for column in zip(*by_fold, strict=True)]
    seen = [stack[rows] for stack in trial.answers]
    verdicts = []
    for answers in (seen, unseen):
        ranked = np.argsort(exam.yardstick.noise_shares(answers, rows))
        usual = ranked[: len(rows) - len(rows) // _ONE_IN]
        verdicts.append(exam.yardstick.verdict([x[usual] for x in answers], rows[usual]).findings)
    doubt = _DOUBT / math.sqrt(len(evidence.samples))
    findings = []
    for fitted, before, after in zip(trial.verdict.findings, *verdicts, strict=False):
        # Where these samples happen to be easier than the rest, they may lose that much for free.
        loss = min(before.sqnr, fitted.sqnr, _FLAWLESS) - after.sqnr
        if loss <= 0 or (after.agreement or 0) >= 1 - 1 / _ONE_IN:
            findings.append(fitted)
        else:
            sqnr = min(fitted.sqnr, _FLAWLESS) - loss - doubt * min(loss, _MOST_DOUBTED)
            findings.append(replace(after, sqnr=sqnr, setting="on unseen samples"))
    return Verdict((*findings, *trial.verdict.findings[len(findings) :]))
