"""Seeded convolutions with extreme values, for the tiles and riscv families."""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import FLOAT, INT16, INT32, INT64, limits

KINDS = ("pointwise", "general", "shallow", "grouped", "depthwise", "depthwise", "signal", "dense")


class Cases:
    """Builds one graph whose layers all take `x_type` and have weights of `weight_type`."""

    def __init__(self, seed, x_type, weight_type, fewest_outputs=1, is_usual=False):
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

    def samples(self):
        inputs = self.builder.inputs
        rows = [[self.values(x.shape, x.dtype, s) for x in inputs] for s in ("even", "extreme")]
        if self.x_type != FLOAT:
            rows += [[np.full(x.shape, v, x.dtype) for x in inputs] for v in limits(self.x_type)]
        return rows

    def window(self, shape, most=5):
        axes = []
        for length in shape[1:3]:
            size = 1 if length == 1 else self.pick(3, 3, self.between(1, most))
            dilation = self.pick(1, 1, 1, 2)
            span = (size - 1) * dilation + 1
            reach = 0 if length == 1 else span
            before, after = (self.pick(0, span // 2, self.between(0, reach)) for _ in range(2))
            after = max(after, span - length - before)
            axes.append((size, self.pick(1, 1, 2, 3), dilation, before, after))
        return ops.Window(*zip(*axes, strict=True))

    def weights(self, shape):
        weights = self.values(shape, self.weight_type, self.pick("even", "even", "extreme"))
        if self.weight_type != FLOAT:
            is_symmetric = self.pick(False, True, True, True, True) or self.is_usual
            weights = np.maximum(weights, limits(self.weight_type)[0] + is_symmetric)
            weights[0] = weights.max()  # The largest sums that there can be.
            weights[1:][self.rng.random(shape[0] - 1) < 0.1] = 0
        return weights

    def conv(self, x, window, outputs, groups=1, dtype=None):
        weights = self.weights((outputs, *window.size, x.shape[3] // groups))
        norms = np.linalg.norm(weights.reshape(outputs, -1).astype(float), axis=1) + 1
        bias = self.rng.normal(0, 0.3, outputs)
        conv = ops.Conv(weights, bias.astype(FLOAT), window, groups)
        if self.x_type != FLOAT:
            spread = norms * limits(self.x_type)[1]
            conv = self.in_integers(conv, bias * spread, spread, dtype or self.x_type)
            return self.builder.add(conv, x)
        low, high = self.pick((-np.inf, np.inf), (0, np.inf), (-1, 2))
        scale = None if self.weight_type == FLOAT else (1 / norms).astype(FLOAT)
        return self.builder.add(replace(conv, low=low, high=high, weight_scale=scale), x)

    def in_integers(self, conv, bias, spread, dtype):
        least, most = limits(INT16 if dtype == INT32 else dtype)
        ratio = most / spread * self.rng.uniform(0.2, 0.8, len(bias))
        ratio = np.minimum(ratio, 0.49) if self.is_usual else ratio
        if self.pick(True, False):
            ratio = 2.0 ** np.floor(np.log2(ratio))
        zero = self.pick(0, least // 2, self.between(least // 4, most // 4))
        low, high = self.pick((-np.inf, np.inf), (zero, np.inf), (least // 2, most - 9))
        return replace(
            conv,
            bias=bias.astype(INT64),
            rescale=Rescale.by(ratio, zero, bits=20 if self.x_type == INT16 else 31),
            pad_value=self.pick(0, *limits(self.x_type), self.between(-100, 100)),
            low=low,
            high=high,
            dtype=dtype,
        )

    def layer(self, kind):
        rows, columns = self.between(1, 9), self.pick(self.between(2, 9), self.between(10, 30), 8)
        rows, columns = {"signal": (self.between(2, 40), 1), "dense": (self.pick(1, 1, 3), 1)}.get(
            kind, (rows, columns)
        )
        depth = self.between(1, {"shallow": 3, "dense": 70, "grouped": 9}.get(kind, 26))
        groups, outputs = 1, self.between(self.fewest_outputs, 19)
        if kind == "grouped":
            groups = self.between(2, 3)
        if kind == "depthwise" or (kind == "signal" and self.pick(True, False, False)):
            groups, depth, outputs = self.between(2, 11), 1, self.pick(1, 1, 1, 1, 2)
        shape = (self.pick(1, 1, 1, 1, 2), rows, columns, groups * depth)
        is_pointwise = kind in ("pointwise", "dense")
        window = ops.Window() if is_pointwise else self.window(shape, self.pick(5, 5, 7))
        dtype = self.pick(None, None, None, INT16, INT32)
        x = self.builder.input(shape, self.x_type)
        return self.conv(x, window, groups * outputs, groups, dtype)

    def pool(self, kind):
        shape = (1, self.between(2, 9), self.pick(1, self.between(2, 9)), self.between(1, 19))
        x, is_float = self.builder.input(shape, self.x_type), self.x_type == FLOAT
        window = self.window(shape)
        if kind == "max":
            return self.builder.add(ops.MaxPool(window), x)
        if kind == "global max":
            return self.builder.add(ops.Reduce("max", (1, 2), self.x_type), x)
        if kind == "global mean":
            reduce = ops.Reduce("mean", (1, 2)) if is_float else ops.Reduce("sum", (1, 2), INT32)
            return self.builder.add(reduce, x)
        inside = window.taps(np.ones((*shape[:3], 1)), self.pick(0, 1)).sum(axis=(0, 3, 4, 5))
        divisors, zero = np.maximum(inside, 1).astype(INT64), self.between(-128, 127)
        mean = ops.MeanPool(window, divisors)
        if not is_float:
            rescale = Rescale.by(1 / divisors, zero)
            mean = replace(mean, rescale=rescale, zero_point=zero, dtype=self.x_type)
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
        x = self.builder.input((1, 64 if columns > 1 else 200, columns, 3), self.x_type)
        wide = self.between(17, 22)
        pads = (1, int(columns > 1))
        same = ops.Window((3, min(3, columns)), before=pads, after=pads)
        x = self.conv(x, same, wide)
        x = self.conv(x, same, wide, groups=wide)
        x = self.conv(x, ops.Window(), 16)
        x = self.conv(x, same, 14)
        return self.builder.graph(self.conv(x, replace(same, strides=(2, 2)), 2))
