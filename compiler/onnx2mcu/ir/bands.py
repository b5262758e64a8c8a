"""Matrices, such as a mel filter bank, whose rows are zero but for one run of columns each."""

from typing import NamedTuple

import numpy as np

from onnx2mcu.ir.types import Array

_MOST_FILLED = 1 / 4
_FEWEST_COLUMNS = 16


class Bands(NamedTuple):
    """For each row, from its first number that is not zero to its last."""

    firsts: Array
    widths: Array

    @staticmethod
    def of(matrix: Array) -> "Bands":
        is_used = matrix != 0
        firsts, ends = is_used.argmax(1), matrix.shape[1] - is_used[:, ::-1].argmax(1)
        return Bands(firsts, (ends - firsts) * is_used.any(1))

    def packed(self, matrix: Array) -> Array:
        """Band after band."""
        places = np.arange(matrix.shape[1]) - self.firsts[:, None]
        return np.asarray(matrix[(places >= 0) & (places < self.widths[:, None])])


def is_banded(weights: Array) -> bool:
    """Of a Conv's weights: they are a matrix, and most of it lies outside the bands."""
    if weights.shape[1:3] != (1, 1) or weights.shape[3] < _FEWEST_COLUMNS:
        return False
    widths = Bands.of(weights[:, 0, 0]).widths
    return bool(0 < widths.sum() <= _MOST_FILLED * np.count_nonzero(widths) * weights.shape[3])
