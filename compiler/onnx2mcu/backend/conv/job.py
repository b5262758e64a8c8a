"""The part of a convolution that one kernel computes, and its blocks of output channels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx2mcu.backend.conv.axis import WindowAxis, axes_of
from onnx2mcu.backend.index import Index
from onnx2mcu.backend.kernel import Request
from onnx2mcu.backend.operand import Operand
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import Array


@dataclass(frozen=True)
class Job:
    """All pixels of a call go by one block before the next, so its weights can stay in the cache.

    The blocks are alike: where they don't divide a group, the last steps back over channels that
    are done. A depthwise layer counts as one group, whose inputs move on with its blocks.
    """

    conv: Conv
    request: Request
    groups: range
    span: range
    """The output channels to compute, within each of the groups."""
    channels: int
    """Of a block: what one call of a routine computes for each pixel."""

    @staticmethod
    def of(conv: Conv, request: Request, outputs: range) -> "Job":
        """With a block for each group. `outputs` are whole groups, or lie within one."""
        size = _group_size(conv)
        groups = range(outputs.start // size, math.ceil(outputs.stop / size))
        span = range(outputs.start % size, (outputs.stop - 1) % size + 1)
        assert len(groups) * len(span) == len(outputs) > 0
        return Job(conv, request, groups, span, len(span))

    def in_blocks(self, count: int, multiple: int = 1) -> "Job":
        """Blocks have a `multiple` of channels if all together have, which keeps them aligned."""
        unit = 1 if len(self.span) % multiple else multiple
        return replace(self, channels=unit * math.ceil(len(self.span) / unit / count))

    @property
    def x(self) -> Tensor:
        return self.request.x

    @property
    def y(self) -> Tensor:
        return self.request.y

    @cached_property
    def axes(self) -> tuple[WindowAxis, WindowAxis]:
        return axes_of(self.conv.window, self.x.shape)

    @property
    def down(self) -> WindowAxis:
        return self.axes[0]

    @property
    def across(self) -> WindowAxis:
        return self.axes[1]

    @property
    def taps(self) -> int:
        return math.prod(self.conv.window.size)

    @property
    def depth(self) -> int:
        """The input channels that a block reads."""
        return self.channels if self.conv.is_depthwise else int(self.conv.weights.shape[3])

    @property
    def in_pitch(self) -> int:
        """Values from one input pixel to the next."""
        return self.x.shape[3]

    @property
    def out_pitch(self) -> int:
        return self.y.shape[3]

    @property
    def rows(self) -> int:
        """The most output rows of a call."""
        return min(self.request.rows, self.down.outputs)

    @property
    def pixels(self) -> int:
        """The most output pixels of a call."""
        return self.rows * self.across.outputs

    @property
    def has_whole_rows(self) -> bool:
        """The taps of a kernel row are one run of values in the input."""
        is_dense = self.across.dilation == 1 and self.depth == self.in_pitch
        return self.across.size == 1 or is_dense

    @property
    def blocks(self) -> int:
        """Of each group."""
        return math.ceil(len(self.span) / self.channels)

    @property
    def steps_back(self) -> bool:
        return len(self.span) % self.channels != 0

    @property
    def block_channels(self) -> Array:
        """[blocks of all groups, channels]"""
        starts = np.minimum(self.channels * np.arange(self.blocks), len(self.span) - self.channels)
        firsts = np.array(self.groups)[:, None] * _group_size(self.conv) + self.span.start + starts
        return np.asarray(firsts.reshape(-1, 1) + np.arange(self.channels))

    @property
    def block(self) -> Index:
        """The number of the block in hand. This and what follows are in the driver's variables."""
        return self._group * self.blocks + ("block" if self.blocks > 1 else 0)

    @property
    def out_channel(self) -> Index:
        """The first of the block."""
        start = Index.of("block" if self.blocks > 1 else 0) * self.channels
        if self.steps_back:
            start = Index.of(f"o2m_min_i32({start}, {len(self.span) - self.channels})")
        return (self._group + self.groups.start) * _group_size(self.conv) + start + self.span.start

    @property
    def in_channel(self) -> Index:
        if self.conv.is_depthwise:
            return self.out_channel
        return (self._group + self.groups.start) * self.depth

    @property
    def _group(self) -> Index:
        return Index.of("group" if len(self.groups) > 1 else 0)

    @property
    def top(self) -> Index:
        """Where the next window starts, as conv/window.j2 keeps it."""
        return Index.of("top") if self.down.outputs > 1 else self.down.start(0)

    @property
    def left(self) -> Index:
        return Index.of("left") if self.across.outputs > 1 else self.across.start(0)

    def pixel(self, x: Operand, row: Index | str | int, column: Index | str | int = 0) -> Index:
        """Points at the block's channels of an input pixel."""
        return Index.of(x.row(row)) + Index.of(column) * self.in_pitch + self.in_channel


def _group_size(conv: Conv) -> int:
    return len(conv.weights) // (1 if conv.is_depthwise else conv.groups)
