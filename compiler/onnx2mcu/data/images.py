"""Image files as samples."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from onnx2mcu.data.column import Column, quoted
from onnx2mcu.data.pixels import packed
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Frame, Port
from onnx2mcu.ir.types import Array, limits
from onnx2mcu.text import printable

SUFFIXES = frozenset({
    ".apng", ".avif", ".bmp", ".dib", ".gif", ".j2k", ".jfi", ".jfif", ".jif", ".jp2", ".jpe",
    ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm", ".pjp", ".pjpeg", ".png", ".pnm", ".ppm", ".qoi",
    ".tga", ".tif", ".tiff", ".webp",
    # Pillow reads these only with a plug-in. They are refused by name rather than left out.
    ".heic", ".heif", ".jxl",
})  # fmt: skip
RESIZES = ("stretch", "crop", "pad", "none")
CHANNEL_ORDERS = ("rgb", "bgr")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LEAST_SHRUNK_SIDE = 1024
_OVERSAMPLING = 4
"""A photo is first shrunk to no less than this many times the input, which keeps the result."""
_BAND_PIXELS = 1 << 20

Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class ImageOptions:
    """value = (pixel * scale - mean) / std, where a pixel runs from 0 to 255."""

    resize: str = "stretch"
    """stretch, crop (to the centre), pad (with black) or none (refuse other sizes)."""
    channel_order: str = "rgb"
    """rgb or bgr. `mean` and `std` are in this order too."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    """Like `mean`: one number, or one for each channel."""
    scale: float | None = None
    """By default 1, or 1/255 where `mean` and `std` are fractions, as torchvision has them."""

    def __post_init__(self) -> None:
        for what, value, choices in (
            ("resize", self.resize, RESIZES),
            ("channel order", self.channel_order, CHANNEL_ORDERS),
        ):
            require(
                value in choices,
                f"The image {what} {quoted(value)} is not one of: {', '.join(choices)}.",
            )
        factors = (*self.std, self.pixel_scale)
        require(
            all(map(math.isfinite, (*self.mean, *factors))) and min(factors) > 0,
            "The image mean must be finite, and the image std and scale above zero.",
        )

    @property
    def pixel_scale(self) -> float:
        if self.scale is not None:
            return self.scale
        fractions = all(abs(value) < 1 for value in (*self.mean, *self.std))
        return 1 / 255 if fractions else 1.0

    def values(self, pixels: Array) -> Array:
        return np.asarray((pixels * self.pixel_scale - self.mean) / self.std)

    def check_channels(self, port: Port, channels: int) -> None:
        for what, values in (("mean", self.mean), ("std", self.std)):
            require(
                len(values) in (1, channels),
                f"The image {what} has {len(values)} numbers, but input {quoted(port.name)} has "
                f"{channels} channel(s). Give one number, or one for each channel.",
            )

    def notice(self, port: Port) -> str:
        """No model says what range it expects, so the user must see what it was given."""
        layout, (black, white) = layout_of(port), self.values(np.array([[0.0], [255.0]]))
        colours = "grey" if layout.channels == 1 else self.channel_order.upper()
        return (
            f"Images are read as {layout.width} x {layout.height} {colours}, with pixels 0 to 255 "
            f"as values {black.min():.4g} to {white.max():.4g}. If the model was trained on "
            "another range, set the image mean and std."
        )


@dataclass(frozen=True)
class ImageLayout:
    height: int
    width: int
    channels: int
    channels_first: bool = False

    @property
    def size(self) -> Size:
        return self.width, self.height


def layout_of(port: Port) -> ImageLayout:
    shape = port.shape[1:] if len(port.shape) == 4 and port.shape[0] == 1 else port.shape
    if len(shape) == 3:
        first, middle, last = shape
        # Where both ends could be channels, the smaller is: ONNX's order wins a tie.
        if last in MODES and (port.channels_last or first not in MODES or last < first):
            return ImageLayout(first, middle, last)
        if first in MODES:
            return ImageLayout(middle, last, first, channels_first=True)
    elif len(shape) == 2 and shape[0] > 1:
        return ImageLayout(shape[0], shape[1], 1)
    elif len(shape) in (1, 2) and math.isqrt(shape[-1]) ** 2 == shape[-1]:
        return ImageLayout(math.isqrt(shape[-1]), math.isqrt(shape[-1]), 1)
    raise InputError(
        f"Input {quoted(port.name)} has shape {list(port.shape)}, which is not one image of 1, 3 "
        "or 4 channels. Prepare its samples yourself, and give them as an .npz file."
    )


def _contained(size: Size, room: Size) -> Size:
    """The largest of the same shape that fits."""
    if size[0] / size[1] > room[0] / room[1]:
        return room[0], max(round(size[1] / size[0] * room[0]), 1)
    return max(round(size[0] / size[1] * room[1]), 1), room[1]


def fitting(have: Size, size: Size, how: str) -> tuple[tuple[float, float], Size]:
    """How much of the middle of a picture is used, and the size that this is brought to."""
    if how == "crop" and have != size:
        shape = size[0] / size[1]
        return (min(shape * have[1], have[0]), min(have[0] / shape, have[1])), size
    return have, _contained(have, size) if how == "pad" else size


def resized(image: Image.Image, size: Size, how: str) -> Image.Image:
    """Columns first. Left to itself, Pillow picks an order, which differs between its releases."""
    (across, down), (width, height) = fitting(image.size, size, how)
    left, top = (image.width - across) / 2, (image.height - down) / 2
    method = Image.Resampling.BILINEAR
    image = image.resize((width, image.height), method, (left, 0, left + across, image.height))
    image = image.resize((width, height), method, (0, top, width, top + down))
    return _centred(image, size)


def _centred(image: Image.Image, size: Size) -> Image.Image:
    black = Image.new(image.mode, size)
    black.paste(image, (round((size[0] - image.width) / 2), round((size[1] - image.height) / 2)))
    return black


def as_frame(image: Image.Image, frame: Frame) -> Array:
    """The bytes of a camera that sees an RGB picture in the part that the model looks at."""
    size = frame.width, frame.height
    if image.size != size and frame.resize == "crop":
        seen = _contained(layout_of(frame.source).size, size)
        image = _centred(resized(image, seen, "crop"), size)
    return packed(
        resized(image, size, "crop" if frame.resize == "pad" else "stretch"), frame.pixels
    )


class ImageReader:
    def __init__(self, port: Port, options: ImageOptions) -> None:
        self._port, self._options = port, options
        self.notices: list[str] = []
        if port.frame:
            self._layout = ImageLayout(port.frame.height, port.frame.width, 3)
        else:
            self._layout = layout_of(port)
            options.check_channels(port, self._layout.channels)
            self.notices.append(options.notice(port))

    def append(self, file: Path, column: Column) -> None:
        column.append(self._sample(file)[np.newaxis], printable(str(file)))

    def _sample(self, path: Path) -> Array:
        """One sample, with its values in the port's order."""
        if self._port.frame:
            return as_frame(self._decoded(path), self._port.frame)
        layout = self._layout
        image = resized(self._decoded(path), layout.size, self._options.resize)
        pixels = np.asarray(image, np.float64).reshape(layout.height, layout.width, -1)
        if self._options.channel_order == "bgr" and layout.channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        values = self._options.values(pixels)
        if self._port.dtype.kind in "iu":
            values = self._whole(values, path)
        return values.transpose(2, 0, 1) if layout.channels_first else values

    def _whole(self, values: Array, path: Path) -> Array:
        whole, (least, most) = np.rint(values), limits(self._port.dtype)
        require(
            least <= whole.min() and whole.max() <= most,
            f"{printable(str(path))} gives values from {whole.min():g} to {whole.max():g}, but "
            f"input {quoted(self._port.name)} is {self._port.dtype.name}. Set the image mean and "
            "std to fit: a mean of 128 suits most int8 inputs.",
        )
        return np.asarray(whole)

    def _decoded(self, path: Path) -> Image.Image:
        """Upright, in the input's colours, and no larger than resizing has use for."""
        width, height = self._layout.width, self._layout.height
        side = max(_LEAST_SHRUNK_SIDE, _OVERSAMPLING * max(width, height))
        try:
            with (
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
                path.open("rb") as stream,  # Given a path, Pillow garbles a turned TIFF.
                Image.open(stream) as file,
            ):
                stored = file.size
                file.draft(None, (side, side))  # A JPEG is then decoded at a fraction of its size.
                file.load()
                image = _shrunk(file, MODES[self._layout.channels], max(1, min(file.size) // side))
                orientation = ExifTags.Base.Orientation
                image.getexif()[orientation] = file.getexif().get(orientation, 1)
                ImageOps.exif_transpose(image, in_place=True)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{printable(str(path))} cannot be read as an image ({printable(str(error))}). "
                "Remove it, or save it as PNG or JPEG."
            ) from error
        require(
            self._options.resize != "none" or image.size == (width, height),
            f"{printable(str(path))} is {stored[0]} x {stored[1]}, but input "
            f"{quoted(self._port.name)} takes {width} x {height}. "
            "Resize images with stretch, crop or pad.",
        )
        return image


def _shrunk(image: Image.Image, mode: str, factor: int) -> Image.Image:
    """A band at a time, so that a large image is never in memory twice."""
    small = Image.new(mode, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    rows = factor * max(1, _BAND_PIXELS // (factor * image.width))
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        small.paste(_converted(band, mode).reduce(factor), (0, top // factor))
    return small


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit pixels, not scale them.
        levels = np.clip(np.rint(np.asarray(image) / 257), 0, 255)
        image = Image.fromarray(levels.astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floats")
    return image.convert(mode)
