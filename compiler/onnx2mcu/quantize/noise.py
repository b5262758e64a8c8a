"""How far the integer graph is from the float one."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.types import Array

_BEST = 200.0
"""The figure in dB that stands for no noise at all."""


@dataclass(frozen=True)
class LayerNoise:
    sqnr: float
    """In dB against the float model, so with the noise of all earlier layers."""
    clipped: float
    """The share of the float values that lie outside the layer's format."""


def energies(real: Array, got: Array) -> Array:
    """Of the signal and of the error. Places where the float model is not finite are left out."""
    with np.errstate(all="ignore"):
        signal, error = real.ravel(), (got - real).ravel()
        sums = np.array([signal @ signal, error @ error], np.float64)
        if np.isfinite(sums).all():
            return sums
        finite = np.isfinite(error)
        return np.asarray(np.square([signal[finite], error[finite]], dtype=np.float64).sum(1))


def decibels(signal: float, error: float) -> float:
    if error == 0:
        return _BEST
    return min(10 * math.log10(signal / error), _BEST) if signal else -_BEST
