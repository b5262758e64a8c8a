"""Seeded convolutions with extreme values, for every family of kernels."""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, INT64, limits

KINDS = ("pointwise", "general", "shallow", "grouped", "depthwise", "signal", "dense")
KINDS += ("depthwise", "depthwise signal")
SAME = ops.Window((3, 3), before=(1, 1), after=(1, 1))


class Cases:
    """Builds one graph. Without `x_type` or `weight_type`, each layer draws an integer type."""

    def __init__(self, seed, x_type=None, weight_type=None, fewest_outputs=1, is_usual=False):
        self.rng, self.builder = np.random.default_rng(seed), Builder()
        self.x_type, self.weight_type, self.fewest_outputs = x_type, weight_type, fewest_outputs
        self.is_usual = is_usual
        """Symmetric weights and ratios below 1/2, as most quantized layers have."""

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def values(self, shape, dtype, style):
        if dtype == FLOAT:
            return self.rng.normal(0, 1, shape).astype(FLOAT)
        least, most = limits(dtype)
        if style == "extreme":
            return self.rng.choice(np.array([least, most], dtype), shape)
        return self.rng.integers(least, most, shape, dtype, endpoint=True)

    def input(self, shape, dtype=None):
        return self.builder.input(shape, dtype or self.x_type or self.pick(INT8, INT8, INT16))

    def samples(self):
        """Noise, a mix of the two ends of the range, and each end alone."""
        inputs = self.builder.inputs
        rows = [[self.values(x.shape, x.dtype, s) for x in inputs] for s in ("even", "extreme")]
        if self.x_type != FLOAT:
            rows += [
                [np.full(x.shape, limits(x.dtype)[i], x.dtype) for x in inputs] for i in (0, 1)
            ]
        return rows

    def window(self, shape, most=5):
        axes = []
        for length in shape[1:3]:
            size = 1 if length == 1 else self.pick(3, *[self.between(1, most)] * (1 + most // 9))
            dilation = self.pick(1, 1, 1, 2)
            span = (size - 1) * dilation + 1
            reach = 0 if length == 1 else span
            before, after = (self.pick(0, span // 2, self.between(0, reach)) for _ in range(2))
            after = max(after, span - length - before)
            axes.append((size, self.pick(1, 1, 2, 3), dilation, before, after))
        return ops.Window(*zip(*axes, strict=True))

    def weights(self, shape, dtype):
        weights = self.values(shape, dtype, self.pick("even", "even", "extreme"))
        if dtype != FLOAT:
            least, most = limits(dtype)
            is_symmetric = self.pick(False, True, True, True, True) or self.is_usual
            weights = np.maximum(weights, least + is_symmetric) // self.pick(1, 1, 1, 4, most // 8)
            weights[0] = weights.max()  # The largest sums that there can be.
            weights[1:][self.rng.random(shape[0] - 1) < 0.1] = self.pick(0, 0, weights.min())
        return weights

    def conv(self, x, window, outputs, groups=1, dtype=None, weight_type=None, shifts=None):
        """Adds a layer whose outputs use their range. `shifts` asks for ratios of 2^-n, or not."""
        drawn = self.pick(INT8, INT16) if x.dtype == INT16 else self.pick(*[INT8] * 7, INT16)
        weight_type = weight_type or self.weight_type or drawn
        weights = self.weights((outputs, *window.size, x.shape[3] // groups), weight_type)
        norms = np.linalg.norm(weights.reshape(outputs, -1).astype(float), axis=1) + 1
        bias = self.rng.normal(0, 0.3, outputs)
        conv = ops.Conv(weights, bias.astype(FLOAT), window, groups)
        if x.dtype != FLOAT:
            spread = norms * limits(x.dtype)[1]
            conv = replace(conv, bias=(bias * spread).astype(INT64), dtype=dtype or x.dtype)
            return self.builder.add(self.rescaled(conv, x.dtype, spread, shifts), x)
        low, high = self.pick((-np.inf, np.inf), (0, np.inf), (-1, 2))
        scale = None if weight_type == FLOAT else (1 / norms).astype(FLOAT)
        return self.builder.add(replace(conv, low=low, high=high, weight_scale=scale), x)

    def rescaled(self, conv, x_type, spread, shifts):
        least, most = limits(self.pick(INT16, INT16, INT32) if conv.dtype == INT32 else conv.dtype)
        ratio = most / spread * self.rng.uniform(0.2, 0.8, len(spread))
        ratio = np.minimum(ratio, 0.49 if self.is_usual else 100)
        if self.pick(True, False) if shifts is None else shifts:
            ratio = 2.0 ** np.minimum(np.floor(np.log2(ratio)), 0)
        reach = min(most, 2**15)
        zero = self.pick(0, max(least, -reach - 1), self.between(-reach // 4, reach // 4))
        low, high = self.pick((least, most), (least, most), (zero, most), (least // 2, most - 9))
        bits = 31 if x_type == conv.weights.dtype == INT8 else 18
        pad = self.pick(0, *limits(x_type), self.between(-100, 100))
        rescale = Rescale.by(ratio, zero, bits)
        return replace(conv, rescale=rescale, pad_value=pad, low=low, high=high)

    def shape(self, kind):
        """The input's rows and columns, its groups, and the inputs and outputs of each."""
        outputs = self.pick(*[self.between(self.fewest_outputs, 19)] * 5, 36, 67)
        size = self.between(1, 9), self.pick(self.between(2, 9), self.between(10, 30), 8)
        depth = self.pick(self.between(1, 26), 4 * self.between(1, 5))
        channels = self.pick(*[self.between(2, 19)] * 5, 72)
        return {
            "dense": (self.pick(1, 1, 2, 3, 7), 1, 1, self.pick(depth, 107, 128, 600), outputs),
            "signal": (self.between(2, 40), 1, self.pick(1, 1, 1, 2), depth, outputs),
            "shallow": (*size, 1, self.between(1, 3), outputs),
            "grouped": (*size, self.between(2, 3), self.between(1, 9), outputs),
            "depthwise": (*size, channels, 1, self.pick(1, 1, 1, 1, 2)),
            "depthwise signal": (self.between(8, 40), 1, channels, 1, 1),
        }.get(kind, (*size, 1, depth, outputs))

    def layer(self, kind):
        rows, columns, groups, depth, outputs = self.shape(kind)
        x = self.input((self.pick(1, 1, 1, 1, 2), rows, columns, groups * depth))
        window = self.window(x.shape, 19 if kind == "depthwise signal" else self.pick(5, 5, 7))
        if kind in ("pointwise", "dense"):
            window = ops.Window()
        elif columns > 1:
            window = self.pick(window, window, window, SAME, replace(SAME, strides=(2, 2)))
        dtype = self.pick(None, None, None, INT8, INT16, INT32)
        return self.conv(x, window, groups * outputs, groups, dtype)

    def pool(self, kind):
        channels = self.pick(self.between(1, 19), 4 * self.between(1, 10))
        shape = (1, self.between(2, 24), self.pick(1, self.between(2, 24)), channels)
        x, is_float = self.input(shape), self.x_type == FLOAT
        window = self.window(shape)
        if kind == "max":
            return self.builder.add(ops.MaxPool(window), x)
        if kind == "global max":
            return self.builder.add(ops.Reduce("max", (1, 2), x.dtype), x)
        if kind == "global mean":
            reduce = ops.Reduce("mean", (1, 2)) if is_float else ops.Reduce("sum", (1, 2), INT32)
            return self.builder.add(reduce, x)
        inside = window.taps(np.ones((*shape[:3], 1)), self.pick(0, 1)).sum(axis=(0, 3, 4, 5))
        divisors, zero = np.maximum(inside, 1).astype(INT64), self.between(-128, 127)
        mean = ops.MeanPool(window, divisors)
        if not is_float:
            rescale = Rescale.by(1 / divisors, zero)
            mean = replace(mean, rescale=rescale, zero_point=zero, dtype=x.dtype)
        return self.builder.add(mean, x)

    def pools(self):
        kinds = ("max", "mean") * 3 + ("global max", "global mean")
        return self.builder.graph(*map(self.pool, kinds))

    def side_by_side(self, kinds=KINDS):
        """Layers with an input and an output each, so that one build checks many."""
        return self.builder.graph(*map(self.layer, kinds))

    def chain(self):
        """Wide in the middle, so that the planner overlaps or streams its layers."""
        columns = self.pick(1, 5, 6, 8)
        x = self.input((1, 64 if columns > 1 else 200, columns, 3))
        wide = self.between(17, 22)
        pads = (1, int(columns > 1))
        same = ops.Window((3, min(3, columns)), before=pads, after=pads)
        x = self.conv(x, same, wide)
        x = self.conv(x, same, wide, groups=wide)
        x = self.conv(x, ops.Window(), 16)
        x = self.conv(x, same, 14)
        return self.builder.graph(self.conv(x, replace(same, strides=(2, 2)), 2))
