"""Convolution, which is also every product with constant weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.window import Window, merged
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import (
    AxisMap,
    Channels,
    Cut,
    Effect,
    Kept,
    Mixed,
    Relocation,
    RowWork,
)
from onnx2mcu.ir.types import (
    FLOAT,
    INT8,
    INT16,
    INT32,
    INT64,
    Array,
    DType,
    Type,
    limits,
)


@stored_as("Conv", "weights bias window groups low high weight_scale rescale pad_value dtype")
@dataclass(frozen=True, eq=False)
class Conv(Op):
    """Channels last. A dense layer is a pointwise Conv over [1, rows, 1, features].

    Float: clamp(bias + weight_scale * sum(weights * x)).
    Integer: clamp(rescale(bias + sum(weights * x))) on the stored values, so the input's zero
    point is folded into the bias, and is the `pad_value`.
    """

    weights: Array
    """[outputs, kernel rows, kernel columns, inputs of a group]: float32, int8 or int16."""
    bias: Array
    """[outputs]: float32, or int64 in an integer layer."""
    window: Window = field(default_factory=Window)
    groups: int = 1
    low: float = -math.inf
    high: float = math.inf
    """In an integer layer these are stored values, and the output type bounds them too."""
    weight_scale: Array | None = None
    """[outputs], positive: set exactly where integer weights meet float activations."""
    rescale: Rescale | None = None
    """[outputs]: set exactly in an integer layer."""
    pad_value: int = 0
    dtype: DType = FLOAT

    @property
    def is_depthwise(self) -> bool:
        """Each output channel reads the input channel of its own number, and no other."""
        return self.groups > 1 and self.groups == len(self.weights) and self.weights.shape[3] == 1

    @property
    def label(self) -> str:
        if self.is_depthwise:
            return "DepthwiseConv"
        return "Dense" if self.window.is_pointwise and self.groups == 1 else "Conv"

    @property
    def real_weights(self) -> Array:
        """The weights of a float layer, as float32."""
        if self.weight_scale is None:
            return self.weights
        return np.asarray(self.weights * self.weight_scale[:, None, None, None], FLOAT)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest output of an integer layer."""
        least, most = limits(self.dtype)
        return int(min(max(self.low, least), most)), int(max(min(self.high, most), least))

    def sum_range(self, dtype: DType) -> tuple[Array, Array]:
        """For each output channel, the extremes of sum(weights * x) over all inputs, without bias.

        Every partial sum lies between them too.
        """
        rows, (least, most) = self.weights.reshape(len(self.weights), -1), limits(dtype)
        up, down = np.maximum(rows, 0).sum(1, INT64), np.minimum(rows, 0).sum(1, INT64)
        return up * least + down * most, up * most + down * least

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        positions = self.window.positions(shape)
        outputs, _, _, depth = self.weights.shape
        assert self.weights.shape[1:3] == self.window.size and self.bias.shape == (outputs,)
        require(self.groups >= 1, f"group {self.groups} must be at least 1")
        require(outputs and depth, "a convolution needs at least one channel on each side")
        require(
            depth * self.groups == shape[3],
            f"the input has {shape[3]} channels, but the weights take "
            f"{depth} channels in each of {self.groups} groups",
        )
        require(
            outputs % self.groups == 0,
            f"group {self.groups} must divide the {outputs} output channels",
        )
        assert self.low <= self.high
        if self.rescale is None:
            assert dtype == self.dtype == self.bias.dtype == FLOAT and self.pad_value == 0
            assert (self.weight_scale is None) == (self.weights.dtype == FLOAT)
        else:
            assert {dtype, self.weights.dtype} <= {INT8, INT16} and self.bias.dtype == INT64
            assert self.dtype in (INT8, INT16, INT32) and self.weight_scale is None
            assert self.rescale.multiplier.shape == self.rescale.shift.shape == (outputs,)
            assert limits(dtype)[0] <= self.pad_value <= limits(dtype)[1]
            least, most = self.sum_range(dtype)
            self.rescale.check(np.maximum(np.abs(least + self.bias), np.abs(most + self.bias)))
        return [Type((shape[0], *positions, outputs), self.dtype)]

    def macs(self, *inputs: Type) -> int:
        shape = inputs[0].shape
        return shape[0] * math.prod(self.window.positions(shape)) * self.weights.size

    def products(self, x: Array, weights: Array) -> Array:
        """sum(weights * x) at each output, in the float type of `weights`."""
        if self.groups == 1 and self.window.is_pointwise:
            rows = x.astype(weights.dtype, copy=False).reshape(-1, x.shape[3])
            return np.asarray(rows @ weights[:, 0, 0].T).reshape(*x.shape[:3], -1)
        taps = self.window.taps(x.astype(weights.dtype, copy=False), self.pad_value)
        if self.is_depthwise:
            by_tap = np.ascontiguousarray(weights[..., 0].transpose(1, 2, 0))
            return np.asarray(np.einsum("nhwyxc,yxc->nhwc", taps, by_tap))
        pixels, depth = math.prod(taps.shape[:3]), weights.shape[3]
        parts = [
            taps[..., group * depth : (group + 1) * depth].reshape(pixels, -1)
            @ rows.reshape(len(rows), -1).T
            for group, rows in enumerate(np.split(weights, self.groups))
        ]
        return np.concatenate(parts, axis=1).reshape(*taps.shape[:3], -1)

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        if self.rescale is None:
            sums = self.products(x, self.real_weights) + self.bias
            return [sums.clip(np.float32(self.low), np.float32(self.high))]
        # float64 holds these sums exactly, and has a fast matrix product.
        sums = self.products(x, self.weights.astype(np.float64)).astype(INT64) + self.bias
        return [np.clip(self.rescale.apply(sums), *self.bounds).astype(self.dtype)]

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [self.window.axis_map(Kept(3, alike=False) if self.is_depthwise else Mixed(3))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_positions(self, cut: Cut) -> "Conv":
        return replace(self, window=self.window.for_positions(cut))

    def for_channels(self, chosen: Channels) -> Op | None:
        depth, group_size = self.weights.shape[3], len(self.weights) // self.groups
        groups = len(chosen.outputs if self.is_depthwise else set(chosen.outputs // group_size))
        weights, rescale, scale = self.weights[chosen.outputs], self.rescale, self.weight_scale
        if not self.is_depthwise:
            # The groups that are left must be of one size.
            columns = (chosen.inputs[0] % depth).reshape(groups, 1, 1, -1)
            weights = np.take_along_axis(weights, columns.repeat(len(weights) // groups, 0), 3)
        if rescale is not None:
            rescale = Rescale(
                rescale.multiplier[chosen.outputs],
                rescale.shift[chosen.outputs],
                rescale.zero_point,
            )
        return replace(
            self,
            weights=weights,
            bias=self.bias[chosen.outputs],
            groups=groups,
            rescale=rescale,
            weight_scale=None if scale is None else scale[chosen.outputs],
        )

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        gains = np.abs(self.real_weights).sum(axis=(1, 2, 3))
        ends = np.clip(self.bias + np.outer([-1, 1], gains * bounds[0]), self.low, self.high)
        return float(np.abs(ends).max())

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        given, weights = merged(self.before_clamp(y, gradient)), self.real_weights
        if self.is_depthwise:
            return self.window.handed_back(xs[0].shape, lambda r, c: given * weights[:, r, c, 0])
        by_group = given.reshape(-1, self.groups, len(weights) // self.groups).swapaxes(0, 1)

        def of_tap(row: int, column: int) -> Array:
            matrices = weights[:, row, column].reshape(self.groups, by_group.shape[2], -1)
            products = by_group @ np.ascontiguousarray(matrices)
            return np.asarray(products.swapaxes(0, 1).reshape(*given.shape[:3], -1))

        return self.window.handed_back(xs[0].shape, of_tap)

    def before_clamp(self, y: Array, gradient: Array) -> Array:
        """The gradient at the sums."""
        return np.asarray(gradient * ((y > self.low) & (y < self.high)))

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def output_range(self) -> tuple[float, float]:
        return self.low, self.high
