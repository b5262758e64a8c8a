"""Integer weights, with an exponent for each output channel.

Weights here are [groups, outputs of a group, depth], and the inputs that they meet are rows:
[groups, rows, depth].
"""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.types import Array

_WIDEST_BLOCK = 1024
"""Columns whose errors are traded against each other. Time grows with its cube."""
_BATCH = 32
_DAMPING = 0.01
_INDEPENDENT_ROWS = 50
"""How many of one sample's rows count as evidence of their own."""
_ROWS_TO_REFIT = 8
"""Independent rows for each weight of an output, below which a refit would learn the samples."""
_DEAD = 2.0**-10
"""A weight under this share of a step is taken to be meant as zero."""


@dataclass(frozen=True)
class WeightRoom:
    """What a row of integer weights must fit."""

    largest: int
    total: float = np.inf
    """The most that a row's magnitudes may add up to."""
    finest: float = 0.0
    """The least step, a power of two. Dead rows round to zero under it."""


def least_steps(weights: Array, room: WeightRoom) -> Array:
    """For each row, the least power of two with which it fits, however it is rounded."""
    sizes = np.abs(weights).astype(np.float64)
    spare = max(room.total - weights.shape[-1], room.total / 2)
    needed = np.maximum(sizes.max(-1) / (room.largest + 0.49), sizes.sum(-1) / spare)
    return np.asarray(2.0 ** np.ceil(np.log2(np.maximum(needed, max(room.finest, 2.0**-100)))))


def nearest(weights: Array, steps: Array, largest: int) -> Array:
    return np.asarray(np.clip(np.rint(weights / steps[..., None]), -largest, largest))


def _covariance(rows: Array, independent: float) -> Array:
    """Of centred rows, drawn towards its diagonal as far as there are too few to trust it."""
    matrix = (rows.swapaxes(1, 2) @ rows).astype(np.float64) / rows.shape[1]
    diagonal = np.einsum("gii->gi", matrix)
    floor = _DAMPING * diagonal.mean(1, keepdims=True) + 1e-6
    diagonal += diagonal * rows.shape[2] / (2 * independent) + floor
    return np.asarray(matrix)


def _compensated(exact: Array, matrix: Array, largest: int) -> Array:
    """Rounds column by column, and lets the columns still open make up for each error (GPTQ)."""
    order = np.argsort(np.einsum("gii->i", matrix), kind="stable")
    factor = np.linalg.cholesky(matrix[:, order][:, :, order])
    factor /= np.einsum("gii->gi", factor)[:, None]
    exact = np.ascontiguousarray(exact[..., order].swapaxes(1, 2))
    errors, spread = np.zeros_like(exact), factor.swapaxes(1, 2)
    for stop in range(len(order), 0, -_BATCH):
        start = max(stop - _BATCH, 0)
        aims = exact[:, start:stop] + spread[:, start:stop, stop:] @ errors[:, stop:]
        for at in reversed(range(start, stop)):
            owed = spread[:, at, None, at + 1 : stop] @ errors[:, at + 1 : stop]
            whole = np.clip(np.rint(aims[:, at - start] + owed[:, 0]), -largest, largest)
            errors[:, at] = exact[:, at] - whole
    return np.asarray(np.rint(exact - errors).swapaxes(1, 2)[..., np.argsort(order)])


def _blocks(depth: int) -> list[slice]:
    size = -(-depth // -(-depth // _WIDEST_BLOCK))
    return [slice(start, start + size) for start in range(0, depth, size)]


def _refitted(weights: Array, rows: Array, misses: Array, independent: float) -> Array:
    """Weights that undo what they can of earlier layers' errors, by ridge regression."""
    depth = weights.shape[2]
    if depth > _WIDEST_BLOCK or independent < _ROWS_TO_REFIT * depth:
        return weights
    pull = (rows.swapaxes(1, 2) @ misses) / rows.shape[1]
    change = np.linalg.solve(_covariance(rows, independent), pull)
    return np.asarray(weights + change.swapaxes(1, 2))


def best_rounding(
    weights: Array, rows: Array, misses: Array, samples: int, room: WeightRoom
) -> tuple[Array, Array]:
    """Integers and their steps. Each output takes the candidate with the least error on `rows`.

    The candidates are plain rounding, compensated rounding, and the latter at half the step, which
    clips the largest weights. `misses` [groups, rows, outputs] is what earlier errors took away.
    """
    independent = min(rows.shape[1], samples * _INDEPENDENT_ROWS)
    # An input that no output reads takes no part, so that it can still be pruned.
    is_read = np.abs(weights) > _DEAD * least_steps(weights, room)[..., None]
    rows = rows * is_read.any(1, keepdims=True)
    weights = _refitted(weights, rows, misses, independent)
    step = least_steps(weights, room)
    steps = np.stack([step, step, np.maximum(step / 2, room.finest)])
    exact = weights / steps[..., None]
    whole, errors = nearest(weights, steps, room.largest), np.zeros(steps.shape)
    for block in _blocks(weights.shape[2]):
        matrix = _covariance(rows[..., block], independent)
        both = _compensated(np.concatenate(exact[1:, ..., block], 1), matrix, room.largest)
        whole[1:, ..., block] = np.split(both, 2, 1)
        gaps = (whole - exact)[..., block]
        errors += (gaps @ matrix * gaps).sum(-1) * steps**2
    errors[np.abs(whole).sum(-1) > room.total] = np.inf
    best = errors.argmin(0)[None]
    return np.take_along_axis(whole, best[..., None], 0)[0], np.take_along_axis(steps, best, 0)[0]
