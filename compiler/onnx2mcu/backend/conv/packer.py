"""Lays a layer's numbers out in the order in which its routine reads them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnx2mcu.ir.types import UINT8, Array, DType


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass(frozen=True, eq=False)
class Field:
    """One part of a record. It starts on a multiple of its element's size."""

    name: str
    values: Array
    """[output channels, ...], in the type that is stored."""
    step: int | None = None
    """A channel's values that lie together, before the next channel's. By default, all."""
    woven: int = 1
    """Within a step, so many neighbouring channels take turns value by value."""
    multiple: int = 1
    """Zeros fill each channel's values up to a multiple of this, and of the step."""

    @property
    def length(self) -> int:
        return round_up(self.values[0].size, math.lcm(self.multiple, self.step or 1))

    def shape(self, channels: int) -> tuple[int, int, int, int]:
        """In a record of so many channels."""
        step = self.step or max(self.length, 1)
        return self.length // step, channels // self.woven, step, self.woven

    def declaration(self, channels: int) -> str:
        steps, rows, step, woven = self.shape(channels)
        axes = ((steps, "steps"), (rows, "channels"), (step, "values"), (woven, "channels"))
        if self.woven > 1:
            axes = (axes[0], (rows, "sets"), *axes[2:])
        sizes = "".join(f"[{size} {unit}]" for size, unit in axes if size != 1)
        return f"{self.values.dtype.name} {self.name}{sizes}"

    def laid_out(self, tiles: Array) -> Array:
        """[records, bytes], for the channels of each record. Channel -1 is all zeros."""
        rows = self.values.reshape(len(self.values), self.values[0].size)
        rows = np.pad(rows, [(0, 1), (0, self.length - rows.shape[1])])
        steps, sets, step, woven = self.shape(tiles.shape[1])
        ordered = rows[tiles].reshape(len(tiles), sets, woven, steps, step).transpose(0, 3, 1, 4, 2)
        flat = ordered.reshape(len(tiles), tiles.shape[1] * self.length)
        return np.ascontiguousarray(flat, flat.dtype.newbyteorder("<")).view(UINT8)


@dataclass(frozen=True)
class Packing:
    """An array of records, each of which holds the fields of some output channels."""

    fields: tuple[Field, ...]
    unit: DType
    """The array's element. A record is a whole number of them."""
    channels: int = 1
    """Of a record."""
    last: Literal["overlaps", "padded"] = "overlaps"
    """How a block's last record is filled: with channels of the one before it, or with zeros."""
    channel_multiple: int = 1
    """Whole records of zeros fill a `padded` block up to a multiple of this."""
    overread: int = 0
    """Bytes that the routine loads beyond the last record."""

    @property
    def offsets(self) -> list[int]:
        """The byte at which each field starts, and last the size of a record."""
        offsets, end = [], 0
        for field in self.fields:
            offsets.append(round_up(end, field.values.itemsize))
            end = offsets[-1] + self.channels * field.length * field.values.itemsize
        return [*offsets, round_up(end, self.unit.itemsize)]

    @property
    def record_bytes(self) -> int:
        return self.offsets[-1]

    def offset_of(self, name: str) -> int:
        return self.offsets[[field.name for field in self.fields].index(name)]

    def records(self, channels: int) -> int:
        """In a block of so many channels."""
        return round_up(channels, math.lcm(self.channels, self.channel_multiple)) // self.channels

    def block_units(self, channels: int) -> int:
        return self.records(channels) * self.record_bytes // self.unit.itemsize

    @property
    def description(self) -> str:
        """A record's layout, for a comment in the C."""
        return ", ".join(field.declaration(self.channels) for field in self.fields if field.length)

    def tiles(self, blocks: Array) -> Array:
        """From the channels of each block to those of each record."""
        count = blocks.shape[1]
        starts = self.channels * np.arange(self.records(count))
        if self.last == "overlaps":
            assert count >= self.channels
            starts = np.minimum(starts, count - self.channels)
        places = starts[:, None] + np.arange(self.channels)
        chosen = np.where(places < count, blocks[:, np.minimum(places, count - 1)], -1)
        return chosen.reshape(-1, self.channels)

    def pack(self, blocks: Array) -> Array:
        """`blocks` is [blocks, channels]: the output channels of each."""
        tiles = self.tiles(blocks)
        size = len(tiles) * self.record_bytes
        packed = np.zeros(size + round_up(self.overread, self.unit.itemsize), UINT8)
        records = packed[:size].reshape(len(tiles), -1)
        for field, offset in zip(self.fields, self.offsets, strict=False):
            part = field.laid_out(tiles)
            records[:, offset : offset + part.shape[1]] = part
        return packed.view(self.unit.newbyteorder("<")).astype(self.unit, copy=False)
