"""The formats in which a camera gives its pixels, as bytes of shape [rows, columns, pixel]."""

import numpy as np
from PIL import Image

from onnx2mcu.ir.types import UINT8, Array

PIXEL_BYTES = {"gray": 1, "rgb565": 2, "rgb888": 3, "bgr888": 3, "yuv422": 2}

RGB565_MASKS = np.array([0xF800, 0x07E0, 0x001F])
"""Red, green and blue, in a word whose high byte comes first."""
YUV_BITS = 16
YUV_ZEROS = np.array([16, 128, 128])
YUV_TO_RGB = np.rint(
    np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
    * [255 / 219, 255 / 224, 255 / 224]
    * 2**YUV_BITS
).astype(np.int64)
"""BT.601, with Y from 16 to 235. Two pixels are the bytes Y0, U, Y1, V."""
_RGB565_STEPS = RGB565_MASKS & -RGB565_MASKS


def packed(image: Image.Image, pixels: str) -> Array:
    """What a camera would give for an RGB picture."""
    rgb = np.asarray(image)
    match pixels:
        case "gray":
            return np.asarray(image.convert("L"))[..., None]
        case "rgb565":
            words = np.rint(rgb / 255 * (RGB565_MASKS // _RGB565_STEPS)) @ _RGB565_STEPS
            return np.asarray(words[..., None].astype(">u2").view(UINT8))
        case "yuv422":
            yuv = rgb @ np.linalg.inv(YUV_TO_RGB / 2**YUV_BITS).T + YUV_ZEROS
            shared = (yuv[:, 0::2, 1:] + yuv[:, 1::2, 1:]).reshape(rgb.shape[:2]) / 2
            return np.asarray(np.rint(np.stack([yuv[..., 0], shared], -1)), UINT8)
    return rgb[..., ::-1] if pixels == "bgr888" else rgb


def unpacked(frame: Array, pixels: str, mode: str) -> Image.Image:
    """The picture that a frame stands for, in Pillow's mode L or RGB."""
    match pixels:
        case "gray":
            levels = frame[..., 0]
        case "rgb565":
            words = frame @ np.array([[256], [1]])
            levels = np.rint((words & RGB565_MASKS) / RGB565_MASKS * 255)
        case "yuv422":
            shared = frame[..., 1].reshape(len(frame), -1, 2).repeat(2, axis=1)
            yuv = np.concatenate([frame[..., :1], shared], -1) - YUV_ZEROS
            sums = yuv[..., 0] * YUV_TO_RGB[0, 0] if mode == "L" else yuv @ YUV_TO_RGB.T
            levels = np.clip((sums + (1 << YUV_BITS - 1)) >> YUV_BITS, 0, 255)
        case _:
            levels = frame[..., ::-1] if pixels == "bgr888" else frame
    return Image.fromarray(levels.astype(UINT8)).convert(mode)
