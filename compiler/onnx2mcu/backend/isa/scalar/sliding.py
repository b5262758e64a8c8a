"""Depthwise convolution: one channel at a time slides along a row, with its weights in registers.

Each input is loaded once for an output row, and added to every sum that is still open.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.isa.scalar.arithmetic import Numbers
from onnx2mcu.backend.kernel import Kernel, Request, Routine, rough_work
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.plan import Needs

_MOST_TAPS = 25
_MOST_SPAN = 9
_MOST_PADDING_BYTES = 2048
"""A row of padding in scratch is a little faster than masking, up to this size."""
_LOOP_PRODUCTS = 36
"""In the body of the loop. A row of up to twice as many is written out whole."""


@dataclass(frozen=True)
class Column:
    index: int | None
    """In the input, less what the loop has moved on by. None in the padding."""
    uses: tuple[tuple[int, int], ...]
    """Which open sum takes it, with which kernel column. Sum 0 is the next to finish."""


@dataclass(frozen=True)
class Step:
    """Takes in the last columns of one output's window."""

    columns: tuple[Column, ...]
    output: int
    """Less what the loop has moved on by. Negative while the first sums are being opened."""


@dataclass(frozen=True)
class _Row:
    window: Window
    inputs: int
    outputs: int

    @property
    def open_sums(self) -> int:
        return math.ceil(self.window.span[1] / self.window.strides[1])

    def step(self, output: int, moved: int = 0) -> Step:
        """`moved` is the outputs by which the pointers have advanced."""
        stride, span = self.window.strides[1], self.window.span[1]
        columns = []
        for reach in range(max(span - stride, 0), span):
            uses = tuple(
                (ahead, tap)
                for ahead in range(self.open_sums)
                for tap in range(self.window.size[1])
                if ahead * stride + tap * self.window.dilations[1] == reach
                and 0 <= output + ahead < self.outputs
            )
            index = output * stride + reach - self.window.before[1]
            if uses:
                inside = 0 <= index < self.inputs
                columns.append(Column(index - moved * stride if inside else None, uses))
        return Step(tuple(columns), output - moved)

    def steady(self) -> range:
        """The outputs whose steps are all alike."""
        stride, span, before = self.window.strides[1], self.window.span[1], self.window.before[1]
        first = max(0, math.ceil((before - max(span - stride, 0)) / stride))
        last = min((self.inputs + before - span) // stride, self.outputs - self.open_sums)
        return range(first, last + 1)


def slides(conv: Conv, numbers: Numbers, request: Request) -> bool:
    window = conv.window
    return (
        conv.is_depthwise
        and not numbers.arithmetic.is_long
        and request.y.shape[2] > 1
        and math.prod(window.size) <= _MOST_TAPS
        and max(window.before[1], window.after[1]) < window.span[1] <= _MOST_SPAN
    )


def _can_mask(window: Window, numbers: Numbers) -> bool:
    """A row of padding can be any real row under weights of zero, if each window has a real row."""
    is_touching = (
        window.dilations[0] == 1 and max(window.before[0], window.after[0]) < window.size[0]
    )
    return is_touching and not numbers.arithmetic.is_float


def sliding(conv: Conv, numbers: Numbers, request: Request) -> Kernel:
    window, (_, _, width, channels) = conv.window, request.x.shape
    row = _Row(window, width, request.y.shape[2])
    unroll, steady = max(1, _LOOP_PRODUCTS // math.prod(window.size)), row.steady()
    trips = len(steady) // unroll if len(steady) >= 2 * unroll else 0
    start, moved = steady.start if trips else row.outputs, trips * unroll
    has_padding = bool(window.before[0] or window.after[0])
    padding_row = has_padding * width * channels * request.x.dtype.itemsize
    masks = padding_row > _MOST_PADDING_BYTES and _can_mask(window, numbers)
    slide = {
        "masks": masks,
        "a": numbers.arithmetic,
        "window": window,
        "channels": channels,
        "pad": conv.pad_value,
        "zero_point": numbers.zero_point,
        "open_sums": row.open_sums,
        "head": [row.step(output) for output in range(1 - row.open_sums, start)],
        "body": [row.step(start + output) for output in range(unroll)],
        "trips": trips,
        "tail": [row.step(output, moved) for output in range(start + moved, row.outputs)],
    }
    return Kernel(
        "tiles/depthwise",
        {"a": numbers.arithmetic, "window": window, "pad": conv.pad_value, "masks": masks},
        {"weights": numbers.weights.ravel(), **numbers.constants(np.arange(channels))},
        {"slide": Routine("tiles/slide", slide)},
        ("onnx2mcu_tiles.h",),
        work=rough_work(request, 3.5),
        needs=Needs(scratch=0 if masks else padding_row),
    )
