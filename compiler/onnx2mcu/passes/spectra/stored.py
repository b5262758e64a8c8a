"""Recognizes a windowed Fourier transform in a matrix of weights.

Each row must be one taper, times the cosine or sine of one bin, times a gain. The length and the
taper are guessed from neighbouring rows, and a guess counts only if it gives back every weight.
"""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir.ops import Spectrum, Window
from onnx2mcu.ir.types import Array

_TOLERANCE = 6e-4
"""Of a row's largest weight. Angles that were worked out in float32 are off by nearly this."""
_FEWEST_ROWS = _FEWEST_TAPS = 8
_LONGEST, _MOST_PADDING = 4096, 16


def _waves(op: Spectrum, picks: Array) -> Array:
    """[picks, taps]: the weights that give these parts, with no taper."""
    turns = np.outer(picks // 2, op.start + np.arange(len(op.taper))) % op.length / op.length
    return np.asarray(np.cos(2 * np.pi * turns + np.pi / 2 * (picks % 2)[:, None]).round(14))


def weights_of(op: Spectrum) -> Array:
    """The matrix that does what a Spectrum of the parts of a real signal does."""
    return np.asarray(_waves(op, op.picks) * op.taper * op.gains[:, None])


def _nearest(rows: Array, like: Spectrum) -> Spectrum:
    """With the taper of `like`, the part that each row is most like."""
    parts = np.arange(2 * like.fft.bins)
    choices = _waves(like, parts) * like.taper
    energies = np.square(choices).sum(1)
    energies[energies <= 1e-12 * energies.max()] = np.inf
    products = rows @ choices.T
    picks = np.argmax(products**2 / energies, 1)
    gains = products[np.arange(len(rows)), picks] / energies[picks]
    return replace(like, picks=picks, gains=np.where(_is_silent(rows), 0, gains))


def _is_silent(rows: Array) -> Array:
    """Such as the sine of bin 0."""
    return np.asarray(np.abs(rows).max(1) <= _TOLERANCE * np.abs(rows).max())


def _gives(op: Spectrum, rows: Array) -> bool:
    sizes = np.where(_is_silent(rows), np.abs(rows).max(), np.abs(rows).max(1))
    return bool(np.all(np.abs(weights_of(op) - rows).max(1) <= _TOLERANCE * sizes))


def with_taper_of(like: Spectrum, rows: Array) -> Spectrum | None:
    """The same transform, giving these rows."""
    op = _nearest(rows, like)
    return _evened(op) if _gives(op, rows) else None


def _geometry(rows: Array) -> tuple[int, int] | None:
    """The length and the start, from the rows of consecutive bins.

    At each tap, a row's two neighbours add up to it, times twice the cosine of the tap's angle.
    """
    middle, around = rows[1:-1], rows[:-2] + rows[2:]
    energies = np.square(middle).sum(0)
    cosines = (around * middle).sum(0) / np.maximum(2 * energies, 1e-300)
    if np.abs(around - 2 * cosines * middle).max() > 4 * _TOLERANCE * np.abs(rows).max():
        return None
    is_clear = (energies > 1e-3 * energies.max()) & (np.abs(cosines) < 0.95)
    taps = np.flatnonzero(is_clear[:-1] & is_clear[1:])
    if not taps.size:
        return None
    angles = np.arccos(np.clip(cosines, -1, 1))
    rises = np.diff(angles)[taps]
    slope = float(np.abs(rises).mean())
    if slope * min(_LONGEST, _MOST_PADDING * rows.shape[1]) < 6.2:
        return None
    length, best = round(2 * np.pi / slope), int(energies[taps].argmax())
    place = np.copysign(angles[taps[best]], rises[best]) * length / (2 * np.pi)
    return length, round(place - taps[best]) % length


def _refitted(op: Spectrum, rows: Array) -> Spectrum:
    """With the taper that suits these picks and gains best. It is 0 where all of them are."""
    waves = _waves(op, op.picks) * op.gains[:, None]
    energies = np.square(waves).sum(0)
    taper = (waves * rows).sum(0) / np.where(energies > 1e-9 * energies.max(), energies, np.inf)
    return replace(op, taper=taper)


def _guess(rows: Array, window: Window) -> Spectrum | None:
    geometry = _geometry(rows)
    if geometry is None or geometry[0] < rows.shape[1]:
        return None
    length, start = geometry
    envelope, nothing = np.sqrt(np.square(rows).mean(0)), np.zeros(1, int)
    op = _nearest(rows, Spectrum(window, envelope, length, nothing, nothing, start))
    return _refitted(replace(op, gains=np.sign(op.gains)), rows)


def stored_transform(weights: Array, window: Window) -> Spectrum | None:
    """`weights` are [outputs, values of a frame]."""
    rows, count = weights.astype(np.float64), len(weights)
    if count < _FEWEST_ROWS or rows.shape[1] < _FEWEST_TAPS or not np.isfinite(rows).all():
        return None
    # Cosines and sines lie in halves, in turn, or in layers of their own.
    for step in (1, 2):
        run = rows[step : count // 2 - 1 : step]
        guess = _guess(run[:64], window) if len(run) >= 3 and run.any() else None
        if guess is None or count > 4 * guess.fft.bins:
            continue
        op = _refitted(_nearest(rows, guess), rows)
        if found := with_taper_of(op, rows):
            return found
    return None


def _evened(op: Spectrum) -> Spectrum:
    """Gains that differ only by the weights' rounding become 1 or -1."""
    usual = float(np.median(np.abs(op.gains[op.gains != 0])))
    gains = op.gains / usual
    gains = np.where(np.abs(np.abs(gains) - 1) < _TOLERANCE, np.sign(gains), gains)
    return replace(op, taper=op.taper * usual, gains=gains)
