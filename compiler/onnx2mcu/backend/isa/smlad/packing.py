"""Weights in the order in which a tile reads them."""

import numpy as np

from onnx2mcu.backend.isa.smlad.finish import Finish
from onnx2mcu.backend.isa.smlad.tile import Tile
from onnx2mcu.ir.types import INT8, INT16, INT64, UINT32, Array, DType, limits

FOLDED_GAIN = 8
_FOLDED_OFFSET = 127


def _padded(array: Array, axis: int, multiple: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, widths)


def _rows(weights: Array, dtype: DType) -> Array:
    """[channels, taps], with the taps of whole input words."""
    return _padded(weights.reshape(len(weights), -1).astype(INT64), 1, 4 // dtype.itemsize)


def _folded(rows: Array) -> Array:
    return np.asarray((rows[:, 0::2] << FOLDED_GAIN) + rows[:, 1::2])


def can_fold(weights: Array) -> bool:
    """Only -128 followed by a negative weight leaves 16 bits."""
    return bool(_folded(_rows(weights, INT8)).min() >= limits(INT16)[0])


def _pairs(rows: Array, tile: Tile, dtype: DType) -> Array:
    """[channels, words of weights, 2]"""
    if tile.packing == "folded":
        rows = _folded(rows)
    elif dtype == INT8:
        rows = rows.reshape(len(rows), -1, 2, 2).swapaxes(2, 3)  # SXTB16 takes every other byte.
    return rows.reshape(len(rows), -1, 2)


def _weight_words(pairs: Array, tile: Tile) -> Array:
    """From [tiles, channels of a tile, steps, 2] to [tiles, words]."""
    count = len(pairs)
    if tile.packing == "bytes":
        # A word holds a channel of the tile's first half in its even bytes, and one of the second.
        halves = pairs.reshape(count, 2, tile.channels // 2, -1, 2)
        ordered = halves.transpose(0, 3, 2, 4, 1).astype(INT8)
    else:
        ordered = pairs.swapaxes(1, 2).astype("<i2")
    return np.ascontiguousarray(ordered).reshape(count, -1).view("<u4")


def pack(finish: Finish, tile: Tile, dtype: DType, groups: int, multiple: int) -> Array:
    """[groups, words]: for each tile of channels, their biases, their weights and their scales.

    A group's channels are filled up with zeros to a `multiple`. `dtype` is the input's type.
    """

    def by_tile(array: Array) -> Array:
        grouped = _padded(
            array.reshape(groups, len(array) // groups, *array.shape[1:]), 1, multiple
        )
        count = groups * grouped.shape[1] // tile.channels
        return grouped.reshape(count, tile.channels, *array.shape[1:])

    rows, bias = _rows(finish.sums.weights, dtype), finish.bias_words
    if tile.packing == "folded":
        bias = bias - _FOLDED_OFFSET * rows[:, 1::2].sum(axis=1, keepdims=True)
    weights = _weight_words(by_tile(_pairs(rows, tile, dtype)), tile)
    parts = [by_tile(bias), weights, by_tile(finish.scales)]
    words = [part.reshape(len(part), part.size // len(part)).astype(UINT32) for part in parts]
    return np.concatenate(words, axis=1).reshape(groups, -1)
