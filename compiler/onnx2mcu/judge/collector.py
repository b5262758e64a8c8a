"""Judges outputs that arrive sample by sample, in bounded memory."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array
from onnx2mcu.judge.verdict import Standard, Verdict
from onnx2mcu.judge.yardstick import Yardstick

_MOST_ELEMENTS = 1 << 23
_MOST_SAMPLES = 1 << 15
_FEWEST_SAMPLES = 16


class Collector:
    """Keeps all samples up to a limit, and beyond it a seeded, even choice of them."""

    def __init__(self, ports: Sequence[Port]) -> None:
        size = max(sum(math.prod(port.shape) for port in ports), 1)
        self._ports, self._seen = ports, 0
        self._room = min(max(_MOST_ELEMENTS // size, _FEWEST_SAMPLES), _MOST_SAMPLES)
        self._random = np.random.default_rng(0)
        self._pairs: list[tuple[Sequence[Array], Sequence[Array]]] = []

    def add(self, want: Sequence[Array], got: Sequence[Array]) -> None:
        """One sample's outputs, in the ports' own types and shapes."""
        self._seen += 1
        if len(self._pairs) < self._room:
            self._pairs.append((want, got))
        elif (place := int(self._random.integers(self._seen))) < self._room:
            self._pairs[place] = want, got

    def verdict(self, standard: Standard) -> Verdict:
        if not self._pairs:
            return Verdict(())
        wanted, got = (
            [np.stack(column) for column in zip(*side, strict=True)]
            for side in zip(*self._pairs, strict=True)
        )
        return Yardstick(self._ports, wanted, standard).verdict(got)
