"""Image files as samples."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from onnx2mcu.data.column import quoted
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array, limits
from onnx2mcu.text import printable

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
RESIZES = ("stretch", "crop", "pad", "none")
CHANNEL_ORDERS = ("rgb", "bgr")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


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


@dataclass(frozen=True)
class _Layout:
    height: int
    width: int
    channels: int
    channels_first: bool = False


def _layout(port: Port) -> _Layout:
    shape = port.shape[1:] if len(port.shape) == 4 and port.shape[0] == 1 else port.shape
    if len(shape) == 3:
        first, middle, last = shape
        # Where both ends could be channels, the smaller is: ONNX's order wins a tie.
        if last in _MODES and (port.channels_last or first not in _MODES or last < first):
            return _Layout(first, middle, last)
        if first in _MODES:
            return _Layout(middle, last, first, channels_first=True)
    elif len(shape) == 2 and shape[0] > 1:
        return _Layout(shape[0], shape[1], 1)
    elif len(shape) in (1, 2) and math.isqrt(shape[-1]) ** 2 == shape[-1]:
        return _Layout(math.isqrt(shape[-1]), math.isqrt(shape[-1]), 1)
    raise InputError(
        f"Input {quoted(port.name)} has shape {list(port.shape)}, which is not one image of 1, 3 "
        "or 4 channels. Prepare its samples yourself, and give them as an .npz file."
    )


class ImageReader:
    def __init__(self, port: Port, options: ImageOptions) -> None:
        self._port, self._options, self._layout = port, options, _layout(port)
        channels = self._layout.channels
        for what, values in (("mean", options.mean), ("std", options.std)):
            require(
                len(values) in (1, channels),
                f"The image {what} has {len(values)} numbers, but input {quoted(port.name)} has "
                f"{channels} channel(s). Give one number, or one for each channel.",
            )

    @property
    def notice(self) -> str:
        """No model says what range it expects, so the user must see what it was given."""
        layout, (black, white) = self._layout, self._values(np.array([[0.0], [255.0]]))
        colours = "grey" if layout.channels == 1 else self._options.channel_order.upper()
        return (
            f"Images are read as {layout.width} x {layout.height} {colours}, with pixels 0 to 255 "
            f"as values {black.min():.4g} to {white.max():.4g}. If the model was trained on "
            "another range, set the image mean and std."
        )

    def read(self, path: Path) -> Array:
        """One sample, with its values in the port's order."""
        layout = self._layout
        image = self._resized(_decoded(path, _MODES[layout.channels]), path)
        pixels = np.asarray(image, np.float64).reshape(layout.height, layout.width, -1)
        if self._options.channel_order == "bgr" and layout.channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        values = self._values(pixels)
        if self._port.dtype.kind in "iu":
            values = self._whole(values, path)
        return values.transpose(2, 0, 1) if layout.channels_first else values

    def _values(self, pixels: Array) -> Array:
        options = self._options
        return np.asarray((pixels * options.pixel_scale - options.mean) / options.std)

    def _whole(self, values: Array, path: Path) -> Array:
        whole, (least, most) = np.rint(values), limits(self._port.dtype)
        require(
            least <= whole.min() and whole.max() <= most,
            f"{printable(str(path))} gives values from {whole.min():g} to {whole.max():g}, but "
            f"input {quoted(self._port.name)} is {self._port.dtype.name}. Set the image mean and "
            "std to fit: a mean of 128 suits most int8 inputs.",
        )
        return np.asarray(whole)

    def _resized(self, image: Image.Image, path: Path) -> Image.Image:
        size, method = (self._layout.width, self._layout.height), Image.Resampling.BILINEAR
        if image.size == size:
            return image
        match self._options.resize:
            case "stretch":
                return image.resize(size, method)
            case "crop":
                return ImageOps.fit(image, size, method)
            case "pad":
                return ImageOps.pad(image, size, method)
        raise InputError(
            f"{printable(str(path))} is {image.width} x {image.height}, but input "
            f"{quoted(self._port.name)} takes {size[0]} x {size[1]}. "
            "Resize images with stretch, crop or pad."
        )


def _decoded(path: Path, mode: str) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit pixels, not scale them.
                levels = np.clip(np.rint(np.asarray(image) / 257), 0, 255)
                image = Image.fromarray(levels.astype(np.uint8))
            if image.mode == "F":
                raise ValueError("its pixels are floats")
            return image.convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{printable(str(path))} cannot be read as an image ({printable(str(error))}). "
            "Remove or replace it."
        ) from error
