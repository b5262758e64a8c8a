"""What sound files and sensor logs share: ticks of a few channels, cut into an input's windows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnx2mcu.data.column import Column, quoted
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array

_ORDERS = ("ticks", "channels")
MOST_RATE = 1_000_000


@dataclass(frozen=True)
class RecordingOptions:
    sample_rate: int | None = None
    """The model's, in Hz. Sound at any other rate is resampled to it."""
    hop: int | None = None
    """Ticks from one window's start to the next. By default, a window's length."""
    columns: tuple[str, ...] = ()
    """The columns of a CSV file that the model takes, in its order: names, or numbers from 1."""
    label_column: str | None = None
    first_axis: str | None = None
    """ticks or channels: which comes first in the input, where its shape cannot tell."""

    def __post_init__(self) -> None:
        require(
            self.sample_rate is None or 0 < self.sample_rate <= MOST_RATE,
            f"--sample-rate must be from 1 to {MOST_RATE:,} Hz.",
        )
        require(self.hop is None or self.hop > 0, "--hop must be at least 1 tick.")
        require(
            self.first_axis in (None, *_ORDERS),
            f"--first-axis {self.first_axis!r} is not one of: {', '.join(_ORDERS)}.",
        )


@dataclass(frozen=True)
class Framing:
    """How an input holds a window."""

    ticks: int
    channels: int
    ticks_first: bool

    def sample(self, window: Array) -> Array:
        """From [ticks, channels] to a block of one sample."""
        return (window if self.ticks_first else window.T)[None]


def framings(port: Port, channels: int, first_axis: str | None) -> list[Framing]:
    """Every way in which the input's shape can hold ticks of so many channels."""
    sizes = [size for size in port.shape if size != 1]
    ticks, rest = divmod(math.prod(sizes), max(channels, 1))
    if channels < 1 or rest or ticks < 2:
        return []
    if channels == 1:
        return [Framing(ticks, 1, True)] if len(sizes) == 1 else []
    shapes = {"ticks": [ticks, channels], "channels": [channels, ticks]}
    return [
        Framing(ticks, channels, order == "ticks")
        for order, shape in shapes.items()
        if first_axis in (None, order) and sizes in (shape, [ticks * channels])
    ]


def only_framing(found: list[Framing], port: Port, file: Path) -> Framing:
    require(
        len(found) == 1,
        f"{file} would give windows of {found[0].ticks} ticks of {found[0].channels} channels, but "
        f"the shape {list(port.shape)} of input {quoted(port.name)} does not tell which come "
        "first. Give --first-axis ticks if each tick's values lie together, or else "
        "--first-axis channels.",
    )
    return found[0]


def windows(blocks: Iterable[Array], ticks: int, hop: int | None) -> Iterator[Array]:
    """Each whole window; or, if there is none, all ticks. Holds one window and one block."""
    held, start, is_short = None, 0, True
    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        while start + ticks <= len(held):
            yield held[start : start + ticks]
            start, is_short = start + (hop or ticks), False
        passed = min(start, len(held))
        held, start = held[passed:], start - passed
    if is_short and held is not None and len(held):
        yield held


class RecordingReader(ABC):
    """Reads the files of one input in turn, and says what it learned of them all."""

    sample_rate: int | None = None
    column_names: tuple[str, ...] = ()

    @property
    def labels(self) -> list[str]:
        """For each sample, if the files hold them."""
        return []

    @property
    @abstractmethod
    def notices(self) -> list[str]: ...

    @abstractmethod
    def append(self, file: Path, column: Column) -> None: ...
