"""The geometry of convolution and pooling along any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.types import Array


@dataclass(frozen=True)
class Slide:
    """A window's way along one axis of the input."""

    length: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def count(self) -> int:
        return (self.padded - self.span) // self.stride + 1

    def positions(self) -> Array:
        """[windows, taps]: where each tap lies in the input. Padding lies outside it."""
        check_shape((self.count, self.size))
        starts = np.arange(self.count) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.size) * self.dilation)

    def tidied(self) -> "Slide":
        """The same windows, with no stride or dilation that has no effect."""
        dilation = self.dilation if self.size > 1 else 1
        stride = self.stride if self.count > 1 else min(self.stride, self.padded)
        return replace(self, stride=stride, dilation=dilation)


def window_of(rows: Slide, columns: Slide) -> Window:
    return Window(
        (rows.size, columns.size),
        (rows.stride, columns.stride),
        (rows.dilation, columns.dilation),
        (rows.before, columns.before),
        (rows.after, columns.after),
    )


def per_axis(node: OnnxNode, name: str, count: int, least: int) -> list[int]:
    """An attribute whose default is its least value."""
    values = node.ints(name, []) or [least] * count
    require(len(values) == count, f"{name} {values} must have {count} values for this input")
    require(min(values) >= least, f"{name} {values} must be at least {least}")
    return values


def padding_mode(node: OnnxNode) -> str:
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = node.ints("pads", [])
    require(
        mode == "NOTSET" or not any(pads), f"pads {pads} and auto_pad {mode} exclude each other"
    )
    return mode


def stated_slides(node: OnnxNode, lengths: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    """With the pads as the attribute gives them."""
    rank = len(lengths)
    require(
        len(kernel) == rank and min(kernel) >= 1,
        f"the kernel {list(kernel)} needs a size of at least 1 for each of {rank} spatial axes",
    )
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    pads = per_axis(node, "pads", 2 * rank, 0)
    return list(map(Slide, lengths, kernel, strides, dilations, pads[:rank], pads[rank:]))


def padded_slides(node: OnnxNode, lengths: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    """With auto_pad worked out."""
    slides, mode = stated_slides(node, lengths, kernel), padding_mode(node)
    if "SAME" not in mode:
        return slides
    unread = max(-_same_total(slide) for slide in slides)
    if unread > 1 or any(slide.span > slide.size for slide in slides):
        node.notice(
            f"auto_pad {mode} with a dilation, or with a stride wider than the kernel, follows "
            "the ONNX specification. ONNX Runtime may differ from it here: explicit pads avoid that"
        )
    return [_same(slide, mode == "SAME_UPPER") for slide in slides]


def _same_total(slide: Slide) -> int:
    """The padding that gives one window for each stride. Below zero, input is left over."""
    return (slide.length - 1) // slide.stride * slide.stride + slide.span - slide.length


def _same(slide: Slide, extra_after: bool) -> Slide:
    total = max(_same_total(slide), 0)
    before = total // 2 if extra_after else total - total // 2
    return replace(slide, before=before, after=total - before)


def checked(x: Tensor, slides: Sequence[Slide]) -> list[Slide]:
    """For a channels-last input."""
    spans, padded = [slide.span for slide in slides], [slide.padded for slide in slides]
    require(
        all(slide.span <= slide.padded for slide in slides),
        f"the kernel's window spans {spans}, but must fit in the padded input's {padded}",
    )
    check_shape((x.shape[0], *padded, x.shape[-1]))
    return [slide.tidied() for slide in slides]


def channels_last(builder: OnnxBuilder, x: Tensor) -> Tensor:
    require(x.rank >= 3, f"the input must be [batch, channels, ...], not shape {list(x.shape)}")
    require(x.shape[1], f"the input of shape {list(x.shape)} has zero channels")
    require(x.size, f"the input of shape {list(x.shape)} has a size of zero")
    return builder.move_axis(x, 1, -1)


def channels_first(builder: OnnxBuilder, x: Tensor) -> Tensor:
    return builder.move_axis(x, -1, 1)


def unfold(builder: OnnxBuilder, x: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    """Moves the taps of the first spatial axes into the channels, as [group, taps, channel]."""
    count = len(slides)
    rest = [0] * (x.rank - 1 - count)
    x = builder.pad(
        x, [0, *(s.before for s in slides), *rest], [0, *(s.after for s in slides), *rest]
    )
    for axis, slide in reversed(list(enumerate(slides, 1))):
        x = builder.take(x, axis, slide.positions() + slide.before)
    x = builder.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    taps = list(range(2, 2 * count + 1, 2))
    others = [axis for axis in range(x.rank - 1) if axis not in taps]
    x = builder.transpose(x, [*others, *taps, x.rank - 1])
    outer = len(others) - 1
    return builder.reshape(x, (*x.shape[:outer], math.prod(x.shape[outer:])))
