"""What a model may ask of the compiler. Each limit lies far above any model that fits a chip."""

import math
from collections.abc import Sequence

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.builder import check_size

OLDEST_OPSET = 7
NEWEST_OPSET = 29
MOST_FILE_BYTES = 1 << 30
MOST_NODES = 100_000
MOST_LOWERED_NODES = 400_000
MOST_NESTING = 24
MOST_TURNS = 20_000
MOST_AXES = 32
MOST_FOLDED_ELEMENTS = 1 << 28
MOST_FOLDED_OPERATIONS = 1 << 32


class LimitReached(InputError):
    """A budget for the whole model is spent, so there is no use in reading on."""


def check_turns(count: int) -> None:
    if count > MOST_TURNS:
        raise LimitReached(f"a loop takes more turns than the limit of {MOST_TURNS:,}")


def check_shape(shape: Sequence[int]) -> None:
    """To be called before anything of this shape is allocated."""
    require(
        len(shape) <= MOST_AXES, f"a tensor has {len(shape)} axes, over the limit of {MOST_AXES}"
    )
    require(min(shape, default=0) >= 0, f"shape {list(shape)} must not have a negative size")
    # numpy refuses huge sizes even beside a zero.
    check_size(shape if math.prod(shape) else [size for size in shape if size])
