"""How pixels and channels are dealt out to tiles."""

import math

import numpy as np

from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.types import Array


def tiled_channels(channels: int, groups: int, width: int) -> Array:
    """[tiles, width]: the output channels of each tile, group after group.

    A group's last tile steps back over channels already done, so that every tile is full.
    """
    per_group = channels // groups
    starts = np.minimum(np.arange(0, per_group, width), per_group - width)
    firsts = (np.arange(groups)[:, None] * per_group + starts).reshape(-1, 1)
    return np.asarray(firsts + np.arange(width))


def in_reading_order(weights: Array, tiles: Array) -> Array:
    """[tiles, values of a window, channels of a tile]."""
    return weights.reshape(len(weights), -1)[tiles].transpose(0, 2, 1)


def pixels_of(request: Request) -> int:
    """The most output pixels of one call."""
    return request.rows * request.y.shape[2]


def is_streamed(request: Request) -> bool:
    return request.rows < request.y.shape[1]


def rows_for(request: Request, tile: int) -> int:
    """The fewest rows whose pixels fill their tiles, or are so many that a short tile is cheap."""
    width = request.y.shape[2]
    return min(tile // math.gcd(width, tile), math.ceil(8 * tile / width))
