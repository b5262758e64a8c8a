"""A camera's frames as samples, and the model's input that each stands for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from onnx2mcu.data.column import Column, quoted, samples_of
from onnx2mcu.data.dataset import Dataset
from onnx2mcu.data.images import MODES, ImageOptions, as_frame, layout_of, resized
from onnx2mcu.data.pixels import PIXEL_BYTES, unpacked
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Frame, Port
from onnx2mcu.ir.types import UINT8, Array, limits

_LONGEST_SIDE = 4096
_OVERSHOOT = 32
"""Pixel levels beyond black and white that a sharp resize or an augmentation explains."""
_FEWEST_LEVELS = 16


def parse_frame(text: str) -> tuple[str, int, int]:
    """The pixel format, width and height in `rgb565:320x240`."""
    found = re.fullmatch(r"\s*(\w+)\s*:\s*(\d{1,9})\s*x\s*(\d{1,9})\s*", text.lower())
    if not found:
        raise InputError(f"--frame {text!r} must have the form PIXELS:WxH, as rgb565:320x240 has.")
    pixels, width, height = found[1], int(found[2]), int(found[3])
    hint = " Decode a JPEG with fmt2rgb888, which gives bgr888." if "jp" in pixels else ""
    require(
        pixels in PIXEL_BYTES,
        f"--frame: the pixels {pixels!r} are not one of: {', '.join(PIXEL_BYTES)}.{hint}",
    )
    require(
        min(width, height) >= 2 and max(width, height) <= _LONGEST_SIDE,
        f"--frame: {width} x {height} must have sides of 2 to {_LONGEST_SIDE} pixels.",
    )
    require(
        pixels != "yuv422" or width % 2 == 0,
        f"--frame: yuv422 pairs its pixels, so the width cannot be {width}.",
    )
    return pixels, width, height


def frame_port(port: Port, text: str, options: ImageOptions) -> Port:
    """The argument that takes the place of an image input."""
    (pixels, width, height), layout = parse_frame(text), layout_of(port)
    subject = f"input {quoted(port.name)}"
    require(
        layout.channels in (1, 3) and layout.height > 1,
        f"--frame needs a grey or colour image, but {subject} has shape {list(port.shape)}.",
    )
    require(
        options.resize != "none" or (width, height) == layout.size,
        f"The frame is {width} x {height}, but {subject} takes {layout.width} x {layout.height}. "
        "Give --resize stretch, crop or pad.",
    )
    options.check_channels(port, layout.channels)
    levels = options.values(np.arange(256.0).repeat(layout.channels).reshape(256, -1))
    if port.dtype.kind in "iu":
        levels, (least, most) = np.rint(levels), limits(port.dtype)
        require(
            least <= levels.min() and levels.max() <= most,
            f"Pixels give values from {levels.min():g} to {levels.max():g}, but {subject} is "
            f"{port.dtype.name}. Set --mean and --std to fit: --mean 128 suits most int8 inputs.",
        )
    frame = Frame(pixels, width, height, options.resize, options.channel_order, levels, port)
    return Port(port.name, (1, height, width, PIXEL_BYTES[pixels]), UINT8, frame=frame)


def input_of(frame: Frame, content: Array) -> Array:
    """What the model takes for a frame's bytes, as Pillow works it out."""
    port, layout = frame.source, layout_of(frame.source)
    picture = unpacked(content[0], frame.pixels, MODES[layout.channels])
    pixels = np.atleast_3d(np.asarray(resized(picture, layout.size, frame.resize)))
    pixels = pixels[..., ::-1] if frame.channel_order == "bgr" else pixels
    values = frame.levels[pixels, np.arange(layout.channels)].astype(port.dtype)
    return np.asarray(np.moveaxis(values, 2, 0) if layout.channels_first else values).reshape(
        port.shape
    )


def _frame_of(frame: Frame, values: Array) -> Array:
    """A frame that shows what a sample of the model's input shows."""
    layout, (black, white) = layout_of(frame.source), frame.levels[[0, -1]]
    if layout.channels_first:
        values = np.moveaxis(values.reshape(layout.channels, -1), 0, 1)
    shares = (values.reshape(layout.height, layout.width, -1) - black) / (white - black)
    pixels = np.clip(np.rint(shares * 255), 0, 255).astype(UINT8)
    pixels = pixels[..., ::-1] if frame.channel_order == "bgr" else pixels
    rgb = np.broadcast_to(pixels, (layout.height, layout.width, 3))
    return as_frame(Image.fromarray(rgb), frame)


def _require_pixels(frame: Frame, least: float, most: float) -> None:
    """Samples on another scale than the frame's would leave the chip with other inputs."""
    black, white = frame.levels.min(), frame.levels.max()
    level = (white - black) / 255
    require(
        black - _OVERSHOOT * level <= least
        and most <= white + _OVERSHOOT * level
        and most - least >= _FEWEST_LEVELS * level,
        f"The samples of input {quoted(frame.source.name)} run from {least:.4g} to {most:.4g}, but "
        f"--frame turns pixels into values from {black:.4g} to {white:.4g}. Set --mean and --std "
        "as the model was trained: --std 255 gives 0 to 1.",
    )


def _converted(dataset: Dataset, at: int, port: Port, change: Callable[[Array], Array]) -> Dataset:
    """With `port`, and changed samples of it, at one position."""
    ports = (*dataset.ports[:at], port, *dataset.ports[at + 1 :])
    columns = [Column(each, may_miss=True) for each in ports]
    for sample in dataset.samples:
        for position, (column, value) in enumerate(zip(columns, sample, strict=True)):
            column.append((change(value) if position == at else value)[None], "a sample")
    samples = samples_of(columns, len(dataset.samples))
    ranges = tuple((column.least, column.most) for column in columns)
    return replace(dataset, ports=ports, samples=samples, ranges=ranges)


def load_frames(load: Callable[[Sequence[Port]], Dataset], ports: Sequence[Port]) -> Dataset:
    """Samples of the ports. A frame's may be pictures, frames, or arrays of the model's input."""
    port = next((port for port in ports if port.frame), None)
    try:
        return load(ports)
    except InputError as as_frames:
        if port is None or (frame := port.frame) is None:
            raise
        try:
            dataset = load([frame.source if other is port else other for other in ports])
        except InputError as as_inputs:
            if str(as_inputs) == str(as_frames):
                raise
            raise InputError(f"As frames: {as_frames}\nAs inputs: {as_inputs}") from as_inputs
    at = dataset.ports.index(frame.source)
    _require_pixels(frame, *dataset.ranges[at])
    return _converted(dataset, at, port, partial(_frame_of, frame))


def as_inputs(dataset: Dataset) -> Dataset:
    """With the model's own input in place of each frame."""
    for at, port in enumerate(dataset.ports):
        if port.frame:
            return _converted(dataset, at, port.frame.source, partial(input_of, port.frame))
    return dataset
