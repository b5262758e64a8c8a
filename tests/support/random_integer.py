"""Random integer networks. Each layer's scale is set from probe inputs, so that outputs vary."""

from dataclasses import replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, limits
from support.random_layers import RandomLayers

PROBES = 6


class IntegerNetwork(RandomLayers):
    def __init__(self, seed, dtype, dead_channels):
        super().__init__(seed)
        self.dtype, self.dead_channels = dtype, dead_channels
        self.least, self.most = limits(dtype)
        self.probes = {}

    def build(self):
        columns = 1 if self.chance(0.25) else self.between(3, 14)
        rows = self.between(4, 40 if columns == 1 else 16)
        shape = (self.pick([1] * 9 + [2]), rows, columns, self.pick([1, 2, 3, 3, 4, 5, 8]))
        x = self.b.input(shape, self.dtype)
        self.probes[x] = self.rng.integers(self.least, self.most, (PROBES, *shape), self.dtype)
        steps = [*[self.conv] * 6, self.residual, self.residual, self.pool, self.concat, self.table]
        if self.dead_channels:
            steps += [self.conv, self.per_channel, self.pad]
        seen = [self.conv(x)]
        for _ in range(self.between(1, 6)):
            seen.append(self.pick(steps)(seen[-1]))
        extra = [self.pick(seen)] if self.chance(0.2) else []
        return self.b.graph(self.head(seen[-1]) if self.chance(0.6) else seen[-1], *extra)

    def add(self, op, *inputs):
        self.name_next(op.label)
        output = self.b.add(op, *inputs)
        columns = [self.probes[x] if x.data is None else [x.data] * PROBES for x in inputs]
        self.probes[output] = np.stack([op.run(*row)[0] for row in zip(*columns, strict=True)])
        return output

    def stored(self):
        return self.pick([0, self.least, self.between(self.least, self.most)])

    def weights(self, shape):
        dtype = self.pick([INT8, INT16]) if self.dtype == INT16 else INT8
        least, most = limits(dtype)
        if self.chance(0.2):
            weights = self.rng.choice(np.array([least, least + 1, most], dtype), shape)
        else:
            weights = self.rng.integers(least + self.between(0, 1), most, shape, dtype, True)
        if self.dead_channels:
            weights[1:][self.rng.random(shape[0] - 1) < 0.3] = 0
            weights[..., 1:][..., self.rng.random(shape[3] - 1) < 0.2] = 0
        return weights

    def conv(self, x, window=None, layout=None, dtype=None):
        groups, outputs = layout or self.groups_and_outputs(x.shape[3])
        window, dtype = window or self.window(x.shape), dtype or self.dtype
        weights = self.weights((outputs, *window.size, x.shape[3] // groups))
        conv = ops.Conv(weights, np.zeros(outputs, INT64), window, groups, pad_value=self.stored())
        images = self.probes[x].reshape(-1, *x.shape[1:])
        sums = conv.products(images, weights.astype(np.float64)).reshape(-1, outputs)
        least, most = limits(dtype if dtype != INT32 else INT16)
        norms = np.linalg.norm(weights.reshape(outputs, -1).astype(float), axis=1)
        spread = np.maximum(np.maximum(sums.std(0), norms * self.most / 50), most)
        ratio = most / spread * self.rng.uniform(0.3, 0.6, outputs)
        if self.chance(0.5):
            ratio = 2.0 ** np.floor(np.log2(ratio))
        bias = spread * self.rng.normal(0, 0.3, outputs) - sums.mean(0)
        if self.dead_channels:
            bias[1:] += (self.rng.random(outputs - 1) < 0.1) * self.pick([-2.0, 2.0]) ** 29
        zero = self.pick([0, self.between(least // 4, most // 4)])
        low, high = self.pick([(-np.inf, np.inf), (zero, np.inf), (least // 2, most - 9)])
        rescale = Rescale.by(ratio, zero, bits=31 if self.dtype == INT8 else 20)
        return self.add(
            replace(
                conv, bias=bias.astype(INT64), rescale=rescale, low=low, high=high, dtype=dtype
            ),
            x,
        )

    def same_size_conv(self, x, outputs):
        groups = outputs if outputs == x.shape[3] and self.chance(0.3) else 1
        return self.conv(x, self.same_size_window(x.shape), (groups, outputs))

    def narrowed(self, wide, shift):
        rounded = ex.call("shr", ex.call("add", wide, 1 << shift >> 1), shift)
        return ex.cast(ex.clamp(rounded, self.least, self.most), self.dtype)

    def wide(self, position):
        return ex.cast(ex.arg(position, self.dtype), INT32)

    def residual(self, x):
        y = self.same_size_conv(x, self.between(1, 12)) if self.chance(0.5) else x
        y = self.same_size_conv(y, x.shape[3])
        x = self.same_size_conv(x, x.shape[3]) if self.chance(0.25) else x
        terms = [ex.call("mul", self.wide(i), self.between(100, 200)) for i in (0, 1)]
        return self.add(ops.Elementwise(self.narrowed(ex.call("add", *terms), 8)), x, y)

    def per_channel(self, x):
        factors = constant(self.rng.integers(8, 24, (1, 1, 1, x.shape[3])), self.dtype)
        product = ex.call("mul", self.wide(0), self.wide(1))
        return self.add(ops.Elementwise(self.narrowed(product, 4)), x, factors)

    def table(self, x):
        table = (np.sin(np.linspace(-2, 2, 256)) * self.most).astype(self.dtype)
        index = ex.call(
            "shr", ex.call("sub", self.wide(0), self.least), 8 * self.dtype.itemsize - 8
        )
        return self.add(ops.Elementwise(ex.lookup(table, index)), x)

    def pad(self, x):
        return self.add(ops.Pad((0, 1, 0, 0), (0, self.between(0, 2), 0, 0), self.stored()), x)

    def concat(self, x):
        parts = [self.same_size_conv(x, self.between(1, 9)) for _ in range(self.between(1, 2))]
        return self.add(ops.Concat(3), *parts, *([x] if len(parts) == 1 else []))

    def pool(self, x):
        window = self.window(x.shape, pool=True)
        if self.chance(0.5):
            return self.add(ops.MaxPool(window), x)
        divisors, zero = self.divisors(window, x.shape), self.between(-20, 20)
        rescale = Rescale.by(1 / divisors, zero)
        return self.add(ops.MeanPool(window, divisors, rescale, zero, self.dtype), x)

    def head(self, x):
        area = x.shape[1] * x.shape[2]
        kind = self.pick(["sum", "sum", "max", "flatten"])
        if kind == "sum":
            total = self.add(ops.Reduce("sum", (1, 2), INT32), x)
            mean = ex.call("mul", ex.arg(0, INT32), max(4096 // area, 1))
            x = self.add(ops.Elementwise(self.narrowed(mean, 12)), total)
        elif kind == "max" and area < 20:
            x = self.add(ops.Reduce("max", (1, 2), self.dtype), x)
        rows = (1, x.shape[0], 1, x.size // x.shape[0])
        x = x if x.shape == rows else self.add(ops.Reshape(rows), x)
        dtype = self.pick([self.dtype, INT16, INT32])
        scores = self.conv(x, ops.Window(), (1, self.between(2, 11)), dtype)
        return self.add(ops.Reshape(scores.shape[1::2]), scores)
