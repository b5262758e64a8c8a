"""Seeded values for a port. They come from SHAKE-128, since numpy's streams may change."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.model import Port, Samples
from onnx2mcu.ir.types import Array, Shape, limits

Interval = tuple[float, float]

UNIT_SPREAD: Interval = (-3.0, 3.0)
"""Noise with patches within it has a deviation of about 1."""
_PATCHES = (4, 2, 8, 0, 2, 1, 4, 0)
"""Along each axis, for one sample after another. With none, the noise is white and flat."""


def noise_samples(ports: Sequence[Port], count: int) -> Samples:
    """The same values on every call, from the ports' own types alone."""
    return [
        [
            noise(port, _usual_interval(port), sample, position)
            for position, port in enumerate(ports)
        ]
        for sample in range(count)
    ]


def _usual_interval(port: Port) -> Interval:
    if port.dtype.kind == "f":
        return UNIT_SPREAD
    return limits(port.dtype) if is_signal(port) else (0, 1)


def is_signal(port: Port) -> bool:
    """Narrow integers are pixels, audio or quantized values; wide ones are usually indices."""
    return port.dtype.kind in "iu" and port.dtype.itemsize <= 2


def noise(port: Port, interval: tuple[Array | float, Array | float], *seed: int) -> Array:
    """Values between two ends, which may differ along an axis. The seed starts with the sample."""
    least, most = interval
    patches = _PATCHES[seed[0] % len(_PATCHES)]
    if not patches or (port.dtype.kind != "f" and not is_signal(port)):
        share = _uniform(port.shape, *seed)
    else:
        # Patches give it what pooling would average out of white noise.
        fine = _uniform(port.shape, *seed, 0) + _uniform(port.shape, *seed, 1)
        share = (fine + _patches(port.shape, patches, *seed, 2)) / 3
    if port.dtype.kind == "f":
        return np.asarray(least + share * (most - least), port.dtype)
    return np.asarray(np.floor(least + share * (most - least + 1)), port.dtype)


def _uniform(shape: Shape, *seed: int) -> Array:
    """Between 0 and 1, and never either."""
    stream = hashlib.shake_128(" ".join(map(str, seed)).encode())
    words = np.frombuffer(stream.digest(2 * math.prod(shape)), "<u2").reshape(shape)
    return np.asarray((words + 0.5) / (1 << 16))


def _patches(shape: Shape, count: int, *seed: int) -> Array:
    counts = tuple(min(size, count) for size in shape)
    rows = (np.arange(size) * n // max(size, 1) for size, n in zip(shape, counts, strict=True))
    return np.asarray(_uniform(counts, *seed)[np.ix_(*rows)])
