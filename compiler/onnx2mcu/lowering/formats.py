"""How an activation is stored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import INT16, INT64, Array, DType, Quant, along, limits


class NoIntegerForm(Exception):
    """The node cannot be computed accurately in integers, so it stays in float."""


@dataclass(frozen=True, eq=False)
class Format:
    dtype: DType
    quant: Quant

    @staticmethod
    def of(x: Tensor) -> "Format":
        assert x.quant is not None
        return Format(x.dtype, x.quant)

    @staticmethod
    def covering(magnitude: float) -> "Format":
        """The finest symmetric int16 exponent that holds +-magnitude."""
        exponent = np.ceil(np.log2(max(magnitude, 1e-30) / limits(INT16)[1]))
        return Format(INT16, Quant.of(2.0**exponent))

    def same_as(self, other: "Format") -> bool:
        return self.dtype == other.dtype and self.quant.same_as(other.quant)

    def scales(self, rank: int) -> Array:
        """Shaped to broadcast against a tensor of that rank."""
        return along(self.quant.scale, self.quant.axis, rank)

    def zeros(self, rank: int) -> Array:
        return along(self.quant.zero_point, self.quant.axis, rank)

    @property
    def common_zero(self) -> int | None:
        """The zero point, where all channels share one that the type can hold."""
        zero, (least, most) = common(self.quant.zero_point), limits(self.dtype)
        return int(zero) if zero is not None and least <= zero <= most else None

    @property
    def magnitude(self) -> float:
        """The largest absolute real value that it can hold."""
        steps = np.maximum(*(np.abs(end - self.quant.zero_point) for end in limits(self.dtype)))
        return float(np.max(steps * self.quant.scale))

    def nearest(self, real: ArrayLike, rank: int) -> Array:
        """The stored values nearest to constants, as int64. Infinities saturate."""
        steps = np.rint(np.asarray(real, np.float64) / self.scales(rank)) + self.zeros(rank)
        return np.asarray(np.clip(np.nan_to_num(steps), *limits(self.dtype))).astype(INT64)

    def by_channel(self, real: float) -> Array:
        """How each channel stores one number."""
        return self.nearest(real, (self.quant.axis or 0) + 1).ravel()

    def constant(self, real: Array) -> Tensor:
        return constant(self.nearest(real, real.ndim), self.dtype, self.quant)


def common(values: ArrayLike) -> float | None:
    """The one value that all elements have, if they do."""
    flat = np.ravel(values)
    return flat[0].item() if np.all(flat == flat[0]) else None
