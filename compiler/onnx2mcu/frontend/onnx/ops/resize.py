"""Resize and Upsample, one axis at a time.

Coordinates are worked out in float32, as ONNX Runtime does, so that ties fall on the same side.
"""

import math
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, checked_axes
from onnx2mcu.frontend.onnx.ops.formulas import div, mul
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import call, cast, clamp, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Resample
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, INT64, Array, DType, along, limits

_TRANSFORM = "coordinate_transformation_mode"
_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_TIE = 1e-6
_VALUE_BITS = 16
_WEIGHT_BITS = 24


@dataclass(frozen=True)
class _Axis:
    index: int
    length: int
    resized: int
    scale: float
    region: tuple[float, float] = (0, 1)

    @property
    def is_unchanged(self) -> bool:
        return self.scale == 1 and self.resized == self.length and self.region == (0, 1)


@lowers("Resize", "Upsample", note="Constant scales, sizes and roi")
def _resize(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0, 1)
    mode = node.choice("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    transform = "asymmetric" if _is_old(node) else node.choice(_TRANSFORM, *_TRANSFORMS)
    require(x.size, f"the input of shape {list(x.shape)} has a size of zero")
    axes = [axis for axis in _axes(node, x, transform) if not axis.is_unchanged]
    if all(axis.resized == axis.length and axis.region == (0, 1) for axis in axes):
        return x  # As in ONNX Runtime and PyTorch, even if a scale is not quite 1.
    # Shrinking first keeps every step within the size of the input or the output.
    axes.sort(key=lambda axis: axis.resized > axis.length)
    coordinates = {axis: _coordinates(axis, transform) for axis in axes}
    if mode == "nearest":
        for axis, sources in coordinates.items():
            x = builder.take(x, axis.index, _nearest(node, axis, sources))
    else:
        x = _interpolate(node, x, coordinates, mode)
    if transform == "tf_crop_and_resize":
        for axis, sources in coordinates.items():
            x = _extrapolate(node, x, axis, sources)
    return x


def _is_old(node: OnnxNode) -> bool:
    return node.op == "Upsample" or node.opset < 11


def _given(node: OnnxNode, position: int, what: str) -> list[float]:
    """An empty tensor stands for an input that is left out."""
    if not node.has_input(position) or not node.input(position).size:
        return []
    values: list[float] = node.known(position, what).ravel()[:256].tolist()
    require(all(map(math.isfinite, values)), f"{what} {values} must be finite")
    return values


def _axes(node: OnnxNode, x: Tensor, transform: str) -> list[_Axis]:
    indices = checked_axes(node.ints("axes", []) or range(x.rank), x.rank)
    lengths, count = [x.shape[index] for index in indices], len(indices)
    scales = node.numbers("scales") or _given(node, 1 if _is_old(node) else 2, "scales")
    sizes = [int(size) for size in _given(node, 3, "sizes")]
    require(bool(scales) != bool(sizes), "exactly one of scales and sizes must be given")
    given = [*scales, *sizes]
    require(
        len(given) == count and min(given) > 0,
        f"{'scales' if scales else 'sizes'} {given} must be {count} positive values",
    )
    if scales:
        products = np.multiply(lengths, scales, dtype=FLOAT)
        sizes = [int(size) for size in np.minimum(products, 2**62)]
        require(min(sizes) >= 1, f"scales {scales} leave a size of zero in {sizes}")
    else:
        scales, sizes = _fitted(node, lengths, sizes)
    check_shape([*sizes, x.size // math.prod(lengths)])
    roi: list[float] = _given(node, 1, "roi") if transform == "tf_crop_and_resize" else []
    roi = roi or [0.0] * count + [1.0] * count
    require(len(roi) == 2 * count, f"roi {roi} must have {2 * count} values")
    return list(map(_Axis, indices, lengths, sizes, scales, zip(roi, roi[count:], strict=False)))


def _fitted(node: OnnxNode, lengths: list[int], sizes: list[int]) -> tuple[list[float], list[int]]:
    scales = np.divide(sizes, lengths, dtype=FLOAT).tolist()
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return scales, sizes
    scale = min(scales) if policy == "not_larger" else max(scales)
    sizes = [int(np.float32(scale * length) + 0.5) for length in lengths]
    require(min(sizes) >= 1, f"keeping the aspect ratio leaves a size of zero in {sizes}")
    return [scale] * len(sizes), sizes


def _coordinates(axis: _Axis, transform: str) -> Array:
    """Where each position of the output lies in the input."""
    y, last = np.arange(axis.resized, dtype=FLOAT), axis.length - 1
    scale, is_single = np.float32(axis.scale), axis.resized == 1
    match transform:
        case "asymmetric":
            return np.asarray(y / scale)
        case "tf_half_pixel_for_nn":
            return np.asarray((y + 0.5) / scale)
        case "pytorch_half_pixel" if is_single:
            return y
        case "half_pixel_symmetric":
            shortfall = 1 - np.float32(axis.resized) / (scale * axis.length)
            return np.asarray(np.float32(axis.length / 2) * shortfall + (y + 0.5) / scale - 0.5)
        case "align_corners":
            return y if is_single else y * last / (axis.resized - 1)
        case "tf_crop_and_resize":
            start, end = map(np.float32, axis.region)
            if is_single:
                return np.asarray(y + 0.5 * (start + end) * last)
            return np.asarray(start * last + y * (end - start) * last / (axis.resized - 1))
    return np.asarray((y + 0.5) / scale - 0.5)


def _nearest(node: OnnxNode, axis: _Axis, sources: Array) -> Array:
    rule = node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if _is_old(node):
        rule = "ceil" if axis.scale < 1 else "floor"
    exact = sources.astype(np.float64)
    rounded = {
        "round_prefer_floor": np.ceil(exact - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(exact + 0.5 + _TIE),
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
    }[rule]
    return np.asarray(np.clip(np.nan_to_num(rounded), 0, axis.length - 1), INT64)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _filter(node: OnnxNode, axis: _Axis, sources: Array, mode: str) -> tuple[Array, Array]:
    """Positions and weights, [outputs, taps]."""
    stretch = max(1 / axis.scale, 1) if node.flag("antialias") else 1
    radius = math.ceil((2 if mode == "cubic" else 1) * stretch)
    check_shape((axis.resized, 2 * radius))
    node.builder.ledger.spend(axis.resized * 2 * radius)
    # What lies further out is replaced by extrapolation_value.
    centres = np.clip(np.nan_to_num(sources), -1, axis.length).astype(np.float64)[:, None]
    positions = np.floor(centres).astype(INT64) + np.arange(1 - radius, radius + 1)
    distance = np.abs(positions - centres) / stretch
    if mode == "cubic":
        weights = _cubic(distance, node.number("cubic_coeff_a", -0.75))
    else:
        weights = np.maximum(1 - distance, 0)
    inside = np.clip(positions, 0, axis.length - 1)
    if node.flag("exclude_outside"):
        weights = weights * (inside == positions)
    totals = weights.sum(axis=1, keepdims=True)
    return inside.astype(INT32), weights / np.where(totals == 0, 1, totals)


def _interpolate(node: OnnxNode, x: Tensor, coordinates: dict[_Axis, Array], mode: str) -> Tensor:
    """Bytes are interpolated in fixed point, so that a quantized model needs no floats."""
    builder, dtype = node.builder, x.dtype
    require(dtype != BOOL, f"mode {mode} cannot interpolate bool values")
    is_fixed = dtype.itemsize == 1
    if is_fixed:
        x = builder.map(lambda value: mul(cast(value, INT32), 1 << _VALUE_BITS), x)
    else:
        x = builder.cast(x, FLOAT)
    for axis, sources in coordinates.items():
        positions, weights = _filter(node, axis, sources, mode)
        if is_fixed:
            whole = np.rint(weights * (1 << _WEIGHT_BITS)).astype(INT32)
            x = builder.add(Resample(axis.index, positions, whole, _WEIGHT_BITS), x)
        else:
            x = builder.add(Resample(axis.index, positions, weights.astype(FLOAT)), x)
    return _whole_bytes(node, x, dtype, mode) if is_fixed else builder.cast(x, dtype)


def _whole_bytes(node: OnnxNode, x: Tensor, dtype: DType, mode: str) -> Tensor:
    """ONNX Runtime truncates a plain linear result, and rounds the others."""
    if mode == "linear" and not node.flag("antialias"):
        return node.builder.map(lambda value: cast(div(value, 1 << _VALUE_BITS), dtype), x)
    half = 1 << (_VALUE_BITS - 1)
    return node.builder.map(
        lambda v: cast(
            clamp(call("shr", call("add", v, half), _VALUE_BITS), *limits(dtype)), dtype
        ),
        x,
    )


def _extrapolate(node: OnnxNode, x: Tensor, axis: _Axis, sources: Array) -> Tensor:
    inside = (sources >= 0) & (sources <= axis.length - 1)
    if inside.all():
        return x
    builder, value = node.builder, node.number("extrapolation_value", 0, finite=False)
    mask = constant(along(inside, axis.index, x.rank))
    return builder.map(where, mask, x, builder.cast(constant(value, FLOAT), x.dtype))
