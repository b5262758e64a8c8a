"""Element types, shapes and the meaning of stored integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx2mcu.ir.tags import stored_as

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
FLOAT: DType = np.dtype(np.float32)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
DTYPES = (BOOL, FLOAT, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)


class Type(NamedTuple):
    shape: Shape
    dtype: DType


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def along(values: ArrayLike, axis: int | None, rank: int) -> Array:
    """`values` shaped to broadcast along one axis of a tensor, or over all of it."""
    return np.reshape(values, [-1 if index == axis else 1 for index in range(rank)])


@stored_as("Quant", "scale zero_point axis")
@dataclass(frozen=True, eq=False)
class Quant:
    """real = (stored - zero_point) * scale, for a whole tensor or for each index along `axis`."""

    scale: Array
    zero_point: Array
    axis: int | None = None

    @staticmethod
    def of(scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None) -> "Quant":
        """Scalars where all indices agree, otherwise two vectors of one length."""
        scales, zeros = np.broadcast_arrays(
            np.ravel(np.asarray(scale, np.float64)), np.ravel(np.asarray(zero_point, np.int64))
        )
        if np.all(scales == scales[0]) and np.all(zeros == zeros[0]):
            return Quant(np.array(scales[0]), np.array(zeros[0]))
        assert axis is not None
        return Quant(scales.copy(), zeros.copy(), axis)

    @property
    def exponent(self) -> int | None:
        """Set where there is one scale and it is a power of two."""
        if self.axis is not None:
            return None
        fraction, exponent = math.frexp(float(self.scale))
        return exponent - 1 if fraction == 0.5 else None

    def for_channels(self, rank: int, channels: Array) -> "Quant":
        """For some of the indices along the last axis."""
        if self.axis != rank - 1:
            return self
        return Quant.of(self.scale[channels], self.zero_point[channels], self.axis)

    def same_as(self, other: "Quant") -> bool:
        return (
            self.axis == other.axis
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def quantize(self, real: Array, dtype: DType) -> Array:
        """ONNX's QuantizeLinear: a float32 division, half to even, then saturation."""
        scale = along(self.scale, self.axis, real.ndim).astype(FLOAT)
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(real.astype(FLOAT) / scale)).astype(np.float64)
        stored = steps + along(self.zero_point, self.axis, real.ndim)
        return np.asarray(np.clip(stored, *limits(dtype))).astype(dtype)

    def dequantize(self, stored: Array) -> Array:
        steps = stored.astype(INT64) - along(self.zero_point, self.axis, stored.ndim)
        scale = along(self.scale, self.axis, stored.ndim).astype(FLOAT)
        return np.asarray(steps.astype(FLOAT) * scale)


def summed_to(values: Array, shape: Sequence[int]) -> Array:
    """Undoes a broadcast, as a gradient must."""
    axes = tuple(axis for axis, size in enumerate(shape) if size != values.shape[axis])
    return values.sum(axes, keepdims=True) if axes else values
