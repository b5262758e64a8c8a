"""Depthwise convolution: a block of outputs along a row, for one channel after another."""

from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np

from onnx2mcu.backend.isa.smlad.finish import Finish, plan_finish
from onnx2mcu.backend.isa.smlad.tile import REGISTERS
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT64, UINT32, Array, DType

_LONGEST_OFFSET = 4095
"""Of a load or a store."""
_MOST_TAPS = 81
_MOST_ROWS = 16
_MOST_BLOCK_KINDS = 4
_LONGEST_PIECE = 6
"""Of a 1-D kernel: three registers of weights."""
_SMALL_LINE = 4096
_HEADERS = ("onnx2mcu_smlad.h",)


@dataclass(frozen=True)
class Column:
    """One input column under a block."""

    index: int | None
    """From the block's first column inside the input, or None in the padding."""
    uses: tuple[tuple[int, int], ...]
    """Pairs of an output and a kernel column."""


@dataclass(frozen=True)
class Block:
    outputs: int
    lead: int
    """Columns of padding before its first inside the input."""
    inside: int

    def columns(self, window: Window) -> list[Column]:
        """From right to left, so that the last load can step on to the next channel."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output in reversed(range(self.outputs)):
            for tap in range(window.size[1]):
                index = output * window.strides[1] + tap * window.dilations[1] - self.lead
                uses.setdefault(index, []).append((output, tap))
        return [
            Column(index if 0 <= index < self.inside else None, tuple(uses[index]))
            for index in sorted(uses, reverse=True)
        ]


@dataclass(frozen=True)
class Layout:
    """The order of a channel's weights, and the registers."""

    size: tuple[int, int]
    sum_words: int

    @property
    def is_paired(self) -> bool:
        """Rows 0 and 1 are multiplied together, which takes a register for each kernel column."""
        return self.size[0] > 1 and self.size[1] <= 3

    @property
    def single_rows(self) -> range:
        """In the order of their passes. Row 0 comes last, alone or paired."""
        return range(self.size[0] - 1, 1 if self.is_paired else -1, -1)

    @property
    def row_words(self) -> int:
        return -(-self.size[1] // 2)

    @property
    def words(self) -> int:
        return len(self.single_rows) * self.row_words + self.is_paired * self.size[1]

    @property
    def halves(self) -> Array:
        """[kernel rows, kernel columns]: where each weight lies, in 16-bit units."""
        halves, columns = np.zeros(self.size, INT64), np.arange(self.size[1])
        for index, row in enumerate(self.single_rows):
            halves[row] = 2 * index * self.row_words + columns
        if self.is_paired:
            halves[:2] = 2 * (self.words - self.size[1] + columns) + np.arange(2)[:, None]
        return halves

    @property
    def weights(self) -> tuple[str, ...]:
        return REGISTERS[-max(3, self.row_words) :]

    @property
    def most_outputs(self) -> int:
        """r2 is a second row pointer, and r3 and r4 hold inputs."""
        return (len(REGISTERS) - len(self.weights) - 3) // self.sum_words

    @property
    def sums(self) -> list[tuple[str, ...]]:
        starts = range(3, 3 + self.most_outputs * self.sum_words, self.sum_words)
        return [REGISTERS[start : start + self.sum_words] for start in starts]


def _pack(finish: Finish, layout: Layout) -> Array:
    """For each channel, its bias, its weights as int16 and its scale."""
    halves = np.zeros((len(finish.bias), 2 * layout.words), "<i2")
    halves[:, layout.halves] = finish.sums.weights[..., 0] << finish.gain[:, None, None]
    parts = finish.bias_words, halves.view("<u4"), finish.scales
    return np.concatenate([part.astype(UINT32) for part in parts], axis=1)


def _block_sizes(width: int, most: int) -> list[int]:
    """Whole blocks in the middle. The two ends, which the padding sets apart, share the rest."""
    if width <= most:
        return [width]
    middle = -(-width // most) - 2
    rest = width - middle * most
    return [rest - rest // 2, *[most] * middle, rest // 2]


def _blocks(window: Window, request: Request, most: int) -> list[tuple[Block, int, int]]:
    """Each block of a row, with its first output column and its first input column."""
    sizes, width, blocks = _block_sizes(request.y.shape[2], most), request.x.shape[2], []
    for outputs, first in zip(sizes, accumulate(sizes, initial=0), strict=False):
        left = first * window.strides[1] - window.before[1]
        right = left + (outputs - 1) * window.strides[1] + window.span[1]
        start = min(max(left, 0), width)
        blocks.append(
            (Block(outputs, start - left, max(min(right, width) - start, 0)), first, start)
        )
    return blocks


@dataclass(frozen=True)
class _Layer:
    conv: Conv
    dtype: DType
    finish: Finish
    layout: Layout

    @staticmethod
    def of(conv: Conv, dtype: DType) -> "_Layer | None":
        """None where the assembly does not reach."""
        if conv.weights[0].size > _MOST_TAPS or conv.window.size[0] > _MOST_ROWS:
            return None
        finish = plan_finish(conv, dtype, (0, 8 if conv.weights.dtype == INT8 else 0))
        layer = _Layer(conv, dtype, finish, Layout(conv.window.size, finish.sum_words))
        return layer if finish.form != "raw" and layer.most_outputs > 0 else None

    @property
    def most_outputs(self) -> int:
        channels, window = len(self.conv.weights), self.conv.window
        loadable = _LONGEST_OFFSET // (channels * self.dtype.itemsize) + 1
        storable = _LONGEST_OFFSET // (channels * self.conv.dtype.itemsize) + 1
        reachable = (loadable - window.span[1]) // window.strides[1] + 1
        return min(self.layout.most_outputs, reachable, storable)

    def routine(self, block: Block) -> Routine:
        return Routine("smlad/block", {**vars(self), "block": block})

    def constants(self) -> dict[str, Array]:
        return {"weights": _pack(self.finish, self.layout)}


def _image_kernel(conv: Conv, request: Request) -> Kernel | None:
    window, layer = conv.window, _Layer.of(conv, request.x.dtype)
    if layer is None:
        return None
    blocks = _blocks(window, request, layer.most_outputs)
    names = {block: f"block{i}" for i, block in enumerate(dict.fromkeys(b for b, _, _ in blocks))}
    if len(names) > _MOST_BLOCK_KINDS:
        return None
    routines = {key: layer.routine(block) for block, key in names.items()}
    runs = [(names[block], list(run)) for block, run in groupby(blocks, lambda entry: entry[0])]
    row_bytes = request.x.shape[2] * request.x.shape[3] * request.x.dtype.itemsize
    words = -(-row_bytes // 4) if window.before[0] or window.after[0] else 0
    params = {"conv": conv, "runs": runs, "padding_words": words}
    return Kernel(
        "smlad/depthwise",
        params,
        layer.constants(),
        routines,
        _HEADERS,
        work=rough_work(request, 1.5),
        needs=Needs(4 * words),
    )


def _laid_across(conv: Conv) -> tuple[Conv, list[int]]:
    """A 1-D kernel as rows of a 2-D one, and the tap at which each of those pieces starts.

    The last piece ends with the kernel, and has zeros where it overlaps the one before it.
    """
    window, taps = conv.window, conv.window.size[0]
    count = -(-taps // _LONGEST_PIECE)
    length = -(-taps // count)
    starts = [min(index * length, taps - length) for index in range(count)]
    weights = np.stack([conv.weights[:, start : start + length, 0] for start in starts], axis=1)
    weights[:, -1, : count * length - taps] = 0
    across = Window((count, length), (1, window.strides[0]), (1, window.dilations[0]))
    return replace(conv, weights=weights, window=across), starts


def _signal_kernel(conv: Conv, request: Request) -> Kernel | None:
    """With one pixel a row, successive rows are a line for the blocks to run along."""
    (across, starts), x = _laid_across(conv), request.x
    layer = _Layer.of(across, x.dtype)
    if layer is None:
        return None
    most, window = min(layer.most_outputs, request.rows), across.window
    # Left-over rows go one at a time, which a smaller block may avoid.
    most = min(range(most, most // 2, -1), key=lambda n: sum(divmod(request.rows, n)))
    line = ((most - 1) * window.strides[1] + conv.window.span[0]) * x.shape[3] * x.dtype.itemsize
    if most < 3 or line > max(_SMALL_LINE, x.nbytes // 2):
        return None
    routines = {
        key: layer.routine(Block(count, 0, (count - 1) * window.strides[1] + window.span[1]))
        for key, count in (("most", most), ("one", 1))
    }
    params = {"conv": conv, "most": most, "starts": starts}
    return Kernel(
        "smlad/signal",
        params,
        layer.constants(),
        routines,
        _HEADERS,
        work=rough_work(request, 1.5),
        needs=Needs(line, most),
    )


def depthwise_kernel(conv: Conv, request: Request) -> Kernel | None:
    is_signal = request.x.shape[2] == request.y.shape[2] == conv.window.size[1] == 1
    if is_signal and not conv.window.before[1] and (kernel := _signal_kernel(conv, request)):
        return kernel
    return _image_kernel(conv, request)
