"""How far a layer of the integer graph is from the float one."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.types import Array
from onnx2mcu.judge import decibels


@dataclass(frozen=True)
class LayerNoise:
    sqnr: float
    """In dB against the float model, so with the noise of all earlier layers."""
    clipped: float
    """The share of the float values that lie outside the layer's format."""


def layer_sqnr(real: Array, got: Array) -> float:
    """About each channel's mean. Places where the float model is not finite are left out."""
    channels = real.shape[-1] if real.ndim > 1 else 1
    with np.errstate(all="ignore"):
        error = got - real
        if not (finite := np.isfinite(error)).all():
            real, error = np.where(finite, real, 0), np.where(finite, error, 0)
        rows = real.reshape(-1, max(channels, 1))
        varying = rows - rows.mean(0, np.float64).astype(rows.dtype)
        signal = varying if varying.any() else rows
        return decibels(*(float(np.square(x, dtype=np.float64).sum()) for x in (signal, error)))
