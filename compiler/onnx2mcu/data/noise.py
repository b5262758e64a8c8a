"""Samples for when the user gives none."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.model import Port, Samples
from onnx2mcu.ir.types import Array, limits

_STEPS_OF_SPREAD = 40


def noise_samples(ports: Sequence[Port], count: int) -> Samples:
    """The same values on every call."""
    random = np.random.default_rng(0)
    return [[_noise(port, random) for port in ports] for _ in range(count)]


def _noise(port: Port, random: np.random.Generator) -> Array:
    if port.dtype.kind == "f":
        # Noise within one step of a coarse input scale would test nothing.
        step = 0.0 if port.quant is None else float(port.quant.scale.max())
        spread = max(1.0, _STEPS_OF_SPREAD * step)
        return np.asarray(random.normal(0, spread, port.shape), port.dtype)
    # Narrow integers are pixels, audio or quantized values; wide ones are usually indices.
    is_signal = port.dtype.kind in "iu" and port.dtype.itemsize <= 2
    least, most = limits(port.dtype) if is_signal else (0, 1)
    return np.asarray(random.integers(least, most, port.shape, endpoint=True), port.dtype)
