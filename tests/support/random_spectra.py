"""Seeded random Spectrum nodes, of every kind of length, frame and measure."""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.ops import Spectrum, Window
from onnx2mcu.ir.ops.spectrum import PARTS, Lift
from onnx2mcu.ir.types import FLOAT

LENGTHS = (32, 60, 14, 50, 128, 45, 22, 16, 2, 49, 1, 36, 13)


def random_spectrum(seed):
    """The operator, and its input's shape."""
    rng, length, measure = np.random.default_rng(seed), LENGTHS[seed % len(LENGTHS)], seed % 3
    is_complex, is_framed, is_padded = rng.random(3) < 0.3
    samples, parts = int(rng.integers(length // 2 + 1, length + 1)), 1 + int(is_complex)
    window, shape = Window(), (1, 3, 1, samples * parts)
    if not is_framed:
        pads = [(int(rng.integers(samples + 2)) * int(is_padded), 0) for _ in range(2)]
        window = Window((samples, 1), (samples // 3 + 1, 1), (1, 1), *pads)
        shape = (1 + (seed % 5 == 4), 2 * samples + 1, 1, parts)
    taper = rng.uniform(0.2, 1, samples * parts) * (rng.random(samples * parts) < 0.95)
    taper[: samples // 8] = 0
    bins = length if is_complex else length // 2 + 1
    picks, gains = rng.integers(bins * (2 if measure == PARTS else 1), size=9), rng.uniform(1, 2, 9)
    op = Spectrum(window, taper, length, picks, gains, int(rng.integers(length)), bool(is_complex))
    if measure == PARTS:
        return op, shape

    def lift():
        return Lift(*map(float, 10 ** rng.uniform(-8, -2, 2) * (rng.random(2) < 0.5)))

    op = replace(op, measure=measure, bin_lift=lift())
    if rng.random() < 0.6:
        inside = np.add.outer(picks, np.arange(4)) < bins
        op = replace(op, bands=rng.random((9, 4)) * inside * (rng.random((9, 4)) < 0.7))
    if rng.random() < 0.6:
        op = replace(op, log_lift=replace(lift(), floor=1e-7), bias=rng.normal(size=9))
    return op, shape


def spectrum_graph(seed):
    (op, shape), builder = random_spectrum(seed), Builder()
    return builder.graph(builder.add(op, builder.input(shape, FLOAT)))
