"""Fourier transforms."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axis
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.fft import LONGEST
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Spectrum, Window
from onnx2mcu.ir.types import FLOAT, Array


def _signal(node: OnnxNode) -> Tensor:
    x = node.input(0, least_rank=2)
    require(
        x.dtype == FLOAT and x.shape[-1] in (1, 2) and x.size,
        f"the signal is {x.dtype.name}{list(x.shape)}, but must be floats whose last axis is "
        "1 for real values or 2 for complex ones",
    )
    return x


def _count(node: OnnxNode, position: int, what: str, default: int | None = None) -> int:
    is_given = default is None or node.has_input(position)
    count = int(node.known_scalar(position, what) if is_given else default or 0)
    require(1 <= count <= LONGEST, f"{what} is {count:,}, but must lie from 1 to {LONGEST:,}")
    return count


def _forward(window: Window, taper: Array, length: int, parts: int, onesided: bool) -> Spectrum:
    """Each bin's two parts. The upper bins of a real signal mirror the lower ones."""
    require(parts == 1 or not onesided, "onesided needs a real signal, but this one is complex")
    bins = np.arange(length // 2 + 1 if onesided else length)
    is_mirrored = (bins > length // 2) & (parts == 1)
    picks = np.add.outer(2 * np.where(is_mirrored, length - bins, bins), [0, 1])
    gains = np.where(np.outer(is_mirrored, [False, True]), -1.0, 1.0)
    return Spectrum(window, taper, length, picks.ravel(), gains.ravel(), is_complex=parts == 2)


@lowers("STFT", note="Constant step, window and length")
def _stft(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0)
    if x.rank == 2:  # PyTorch's older exporter leaves the last axis out.
        x = builder.reshape(x, (*x.shape, 1))
    else:
        require(x.rank == 3, f"the signal has shape {list(x.shape)}, but must have 3 axes")
        x = _signal(node)
    batch, samples, parts = x.shape
    taper = None
    if node.has_input(2):
        node.weights(2, "the window")
        taper = node.known(2, "the window")
    length = _count(node, 3, "frame_length", samples if taper is None else taper.size)
    taper = np.ones(length) if taper is None else taper
    require(
        taper.shape == (length,),
        f"the window has shape {list(taper.shape)}, but frame_length is {length}",
    )
    require(length <= samples, f"a frame has {length} samples, but the signal only {samples}")
    window = Window((length, 1), (_count(node, 1, "frame_step"), 1))
    taper = np.repeat(taper.astype(np.float64), parts)
    op = _forward(window, taper, length, parts, node.flag("onesided", True))
    y = builder.add(op, builder.reshape(x, (batch, samples, 1, parts)))
    return builder.reshape(y, (batch, y.shape[1], y.shape[3] // 2, 2))


def _of_lines(builder: OnnxBuilder, op: Spectrum, x: Tensor, parts: int) -> Tensor:
    """Along the last axis but one, with so many parts for each result."""
    lines = builder.reshape(x, (1, math.prod(x.shape[:-2]), 1, len(op.taper)))
    return builder.reshape(builder.add(op, lines), (*x.shape[:-2], len(op.picks) // parts, parts))


def _inverse(forward: Spectrum) -> Spectrum:
    """The inverse transform is the forward one, read backwards."""
    order = -np.arange(forward.length)
    picks, gains = (x.reshape(-1, 2)[order].ravel() for x in (forward.picks, forward.gains))
    length, is_complex = forward.length, forward.is_complex
    return Spectrum(Window(), forward.taper, length, picks, gains / length, is_complex=is_complex)


def _inverse_to_real(bins: int, length: int, parts: int) -> Spectrum:
    """A bin and its missing mirror image add up to twice the real part of the one."""
    has_mirror = (np.arange(bins) > 0) & (2 * np.arange(bins) < length)
    whole = _inverse(_forward(Window(), np.repeat(1.0 + has_mirror, parts), length, parts, False))
    picks, gains = whole.picks[::2], whole.gains[::2]
    return Spectrum(Window(), whole.taper, length, picks, gains, is_complex=parts == 2)


@lowers("DFT", note="Constant length and axis")
def _dft(node: OnnxNode) -> Tensor:
    builder, x = node.builder, _signal(node)
    if node.opset < 20:
        axis = node.axis(x, 1)
    else:
        axis = checked_axis(int(node.known_scalar(2, "axis")) if node.has_input(2) else -2, x.rank)
    require(
        axis < x.rank - 1, "the last axis holds real and imaginary parts, so cannot be the axis"
    )
    onesided, inverse = node.flag("onesided"), node.flag("inverse")
    size, parts, is_to_real = x.shape[axis], x.shape[-1], onesided and inverse
    length = _count(node, 1, "dft_length", 2 * (size - 1) if is_to_real else size)
    used = min(size, length // 2 + 1 if is_to_real else length)
    x = builder.move_axis(builder.slice(x, {axis: range(used)}), axis, -2)
    if is_to_real:
        op = _inverse_to_real(used, length, parts)
    else:
        op = _forward(Window(), np.ones(used * parts), length, parts, onesided)
        op = _inverse(op) if inverse else op
    return builder.move_axis(_of_lines(builder, op, x, 1 if is_to_real else 2), -2, axis)
