"""What the judge finds, and the standards that it applies."""

import math
from dataclasses import dataclass

from onnx2mcu.text import printable

BEST = 200.0
"""The figure in dB that stands for no noise at all, since JSON has no infinity."""


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return BEST
    if signal == 0 or not math.isfinite(noise):
        return -BEST
    return max(min(10 * math.log10(signal / noise), BEST), -BEST)


@dataclass(frozen=True)
class Standard:
    sqnr: float
    """What every part must reach, unless the user says otherwise."""
    faint: float
    """Probabilities that move by less than this are judged as if they moved by so much."""
    forgiven: int
    """Wrong labels that chance explains, however few the samples."""
    fewest: int
    """Samples below which their spread says too little, so that values count about zero."""


RIGHT = Standard(22.0, faint=0.003, forgiven=0, fewest=2)
"""What `compile` delivers."""
USABLE = Standard(10.0, faint=0.05, forgiven=1, fewest=8)
"""Under this a model is ruined. It must hold for any data, such as a few samples of one class."""


@dataclass(frozen=True)
class Finding:
    output: str
    part: str
    """Which indices, such as "[:, :, 4:6]". Empty for the whole output."""
    sqnr: float
    """In dB. For labels, the figure at which noise would turn as many."""
    agreement: float | None = None
    """For labels, the share that equal the reference's."""
    setting: str = ""
    """On which samples, if not on the user's own."""

    @property
    def subject(self) -> str:
        return f"output '{printable(self.output)}'{self.part}"

    @property
    def figure(self) -> str:
        if self.agreement is None:
            return f"{self.sqnr:.1f} dB"
        return f"{self.agreement:.1%} of the right answers"

    def __str__(self) -> str:
        return f"{self.subject} has {self.figure} {self.setting}".rstrip()


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]

    @property
    def worst(self) -> Finding | None:
        return min(self.findings, key=lambda finding: finding.sqnr, default=None)

    @property
    def sqnr(self) -> float:
        return BEST if self.worst is None else self.worst.sqnr

    @property
    def overall(self) -> float:
        """In dB, with the noise of all findings added up, so that progress in any of them shows."""
        return decibels(1, sum(10 ** (-finding.sqnr / 10) for finding in self.findings))
