"""Measures outputs against what the reference gave for the same samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array
from onnx2mcu.judge.parts import Part, find_parts, guess_probabilities
from onnx2mcu.judge.verdict import BEST, RIGHT, Finding, Standard, Verdict, decibels

_TYPICAL = ((0.9, 1.5), (0.5, 9.0))
"""Shares of the samples, those nearest the median, and the dB by which they may fall short.
A normal distribution loses 2 and 8.5 dB of its signal in this way."""
_FEWEST_TYPICAL = 8
_FLOAT_ROUNDING = 2.0**-19
"""Of a value's size. A spread below it is the reference's own rounding."""
_CHANCE_RATE = 0.02
"""The share of wrong labels that counts as just right."""
_RARE_WEIGHT = 0.1
_FEWEST_RARE = 5
_MANY_VALUES = 32
_COUNT_MARGIN = 18.0
"""Integers with many values may be a rounded quantity, which is right if so much nearer."""


def is_label(port: Port) -> bool:
    """Classes, positions and alarms. Bytes are pixels or quantized values."""
    is_plain = port.quant is None and port.dtype.kind != "f"
    return is_plain and port.dtype.name not in ("int8", "uint8")


def _reals(port: Port, stack: Array) -> Array:
    if port.quant is not None and stack.dtype.kind in "iu":
        stack = np.stack([port.quant.dequantize(row) for row in stack])
    return np.asarray(stack, np.result_type(stack, np.float32))


def _energies(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


@dataclass(frozen=True)
class _Audience:
    """Some of the samples, and the energy that one of them has about their mean."""

    members: Array
    signal: float


def _audiences(rows: Array, part: Part, standard: Standard) -> list[_Audience]:
    """All samples, and the typical ones, whose signal a few large samples would hide."""
    count = len(rows)
    least = _FLOAT_ROUNDING**2 * float(_energies(rows).mean())
    distances = _energies(rows - np.median(rows, 0))
    varies = count >= standard.fewest and distances.max() > least

    def audience(members: Array, slack: float = 0) -> _Audience:
        own = rows[members]
        centre = own.mean(0, np.float64) if varies else 0
        signal = float(_energies(own - centre).sum()) / max(len(own) - 1, 1)
        floor = standard.faint**2 if part.is_probability else least
        return _Audience(members, max(signal * 10 ** (slack / 10), floor))

    found = [audience(np.ones(count, bool))]
    # Equal samples, such as silence, have no signal that could be typical.
    moving = distances[distances > least]
    if len(moving) >= _FEWEST_TYPICAL and not part.is_probability:
        for share, slack in _TYPICAL:
            found.append(
                audience((distances > least) & (distances <= np.quantile(moving, share)), slack)
            )
    return found


class Yardstick:
    """Built from a stack of the reference's values for each port, with the sample as first axis.

    `probabilities` has a mask for each port, where the graph is at hand to tell.
    """

    def __init__(
        self,
        ports: Sequence[Port],
        wanted: Sequence[Array],
        standard: Standard = RIGHT,
        probabilities: Sequence[Array] | None = None,
    ) -> None:
        self.ports, self._standard = ports, standard
        self._wanted = [
            x if is_label(p) else _reals(p, x) for p, x in zip(ports, wanted, strict=True)
        ]
        self.parts: list[dict[Part, list[_Audience]]] = []
        for index, (port, stack) in enumerate(zip(ports, self._wanted, strict=True)):
            if not stack.size:
                self.parts.append({})
                continue
            stack = _filled(np.asarray(stack, np.result_type(stack, np.float32)))
            mask = guess_probabilities(stack) if probabilities is None else probabilities[index]
            parts = [Part(None, np.empty(0), False)] if is_label(port) else find_parts(stack, mask)
            self.parts.append({x: _audiences(x.select(stack), x, standard) for x in parts})

    def weights(self, index: int) -> Array:
        """For each element of an output, a unit of noise as a share of its part's signal."""
        shape = self._wanted[index].shape[1:]
        weights = np.zeros((1,) * len(shape))
        for part, audiences in self.parts[index].items():
            signals = [audience.signal for audience in audiences if audience.signal]
            weights = weights + part.mask(shape) / min(signals, default=1)
        return weights

    def spread(self, index: int, part: Part) -> float:
        """How far a typical value of the part lies from its mean."""
        size = part.select(self._wanted[index][:1]).size
        return math.sqrt(min(audience.signal for audience in self.parts[index][part]) / size)

    def noise_shares(self, got: Sequence[Array], samples: Array) -> Array:
        """For each of those samples, its noise as a share of the usual signal."""
        shares = np.zeros(len(samples))
        for index, stack in enumerate(got):
            weighed = self._errors(index, stack, samples) * np.sqrt(self.weights(index))
            shares += _energies(weighed.reshape(len(samples), -1))
        return shares

    def _errors(self, index: int, got: Array, samples: Array) -> Array:
        want = self._wanted[index][samples]
        with np.errstate(all="ignore"):
            errors = np.subtract(_reals(self.ports[index], got), want, dtype=np.float64)
        # ONNX does not say how far a NaN spreads, so only the reference's numbers count.
        errors[~np.isfinite(want)] = 0
        return np.asarray(errors)

    def verdict(self, got: Sequence[Array], samples: Array | None = None) -> Verdict:
        """`got` has a stack for each port: of all samples, or of those with these numbers."""
        findings: list[Finding] = []
        for index, stack in enumerate(got):
            rows = np.arange(len(stack)) if samples is None else samples
            findings += self._findings(index, stack, rows)
        return Verdict(tuple(findings))

    def _findings(self, index: int, got: Array, rows: Array) -> Iterator[Finding]:
        port, want = self.ports[index], self._wanted[index][rows]
        if not want.size:
            return
        errors = self._errors(index, got, rows)
        for part, audiences in self.parts[index].items():
            noise = _energies(part.select(errors))
            heard = ((x.signal, noise[x.members[rows]]) for x in audiences)
            sqnr = min(decibels(signal, float(own.mean())) for signal, own in heard if own.size)
            if is_label(port):
                yield self._label_finding(port, want, got, sqnr)
            else:
                yield Finding(port.name, str(part), sqnr)

    def _label_finding(self, port: Port, want: Array, got: Array, nearness: float) -> Finding:
        """Wrong labels grow with the noise's amplitude. A rare alarm counts for more."""
        wrong = int(np.count_nonzero(want != got))
        counts = np.unique(want, return_counts=True)[1]
        rare = max(want.size - int(counts.max()), _FEWEST_RARE)
        rate = max(wrong - self._standard.forgiven, 0) * max(1 / want.size, _RARE_WEIGHT / rare)
        sqnr = BEST if rate <= _CHANCE_RATE else RIGHT.sqnr + 20 * math.log10(_CHANCE_RATE / rate)
        if len(counts) > _MANY_VALUES:
            sqnr = max(sqnr, nearness - _COUNT_MARGIN)
        return Finding(port.name, "", sqnr, 1 - wrong / want.size)


def _filled(stack: Array) -> Array:
    """With each element's mean in place of infinity and NaN, so that they add no signal."""
    finite = np.isfinite(stack)
    if finite.all():
        return stack
    means = np.where(finite, stack, 0).sum(0) / np.maximum(finite.sum(0), 1)
    return np.where(finite, stack, means)
