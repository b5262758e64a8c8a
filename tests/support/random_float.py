"""Random float graphs. Steps and jumps read only inputs, so a rounding error stays small."""

import math

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.types import FLOAT, INT8, INT64, UINT8, Quant, along
from support.random_layers import RandomLayers

LARGEST = 3000


def calling(name, *numbers):
    return lambda *args: ex.call(name, *args, *numbers)


class FloatGraph(RandomLayers):
    def build(self):
        self.tensors, self.exact_outputs = [], []
        for _ in range(self.pick([1, 1, 2])):
            rank = self.pick([2, 3, 3, 4, 4, 4])
            shape = (self.pick([1, 1, 1, 2]), *(self.between(1, 8) for _ in range(rank - 1)))
            self.tensors.append(self.entry(self.b.input(shape, FLOAT)))
        steps = [
            *[self.convolution] * 6, *[self.per_channel, self.activation, self.binary] * 3,
            *[self.transpose, self.reshape, self.pool, self.dense] * 2, self.concat, self.slice,
            self.pad, self.gather, self.expand, self.resample, self.reduce, self.along_axis,
            self.product, self.recurrence, self.shuffle, self.squeeze_excite,
        ]  # fmt: skip
        for _ in range(self.between(3, 16)):
            step = self.pick(steps)
            self.name_next(step.__name__)
            result = step(self.tensors[-1] if self.chance(0.8) else self.pick(self.tensors))
            if result is not None and result.size <= LARGEST and 1 <= result.rank <= 5:
                self.tensors.append(result)
        extra = [self.pick(self.tensors) for _ in range(self.pick([0, 0, 1, 2]))]
        return self.b.graph(self.tensors[-1], *extra, *self.exact_outputs)

    def entry(self, x):
        self.name_next("entry")
        x = self.transpose(x) if self.chance(0.2) else x
        axis = self.axis(x)
        if self.chance(0.1):
            op = ops.ArgReduce(axis, self.chance(0.5), self.chance(0.5))
            self.exact_outputs.append(self.b.add(op, x))
        if self.chance(0.1):
            op = ops.TopK(axis, self.between(1, x.shape[axis]), self.chance(0.5))
            self.exact_outputs.extend(self.b.add_all(op, x))
        if self.chance(0.1):
            positions = self.b.add(ops.ArgReduce(axis), x)
            self.exact_outputs.append(self.b.add(ops.Gather(0), self.weights(8, 2), positions))
        if self.chance(0.2):
            count = x.shape[axis] if self.chance(0.5) else 1
            quant = Quant.of(self.rng.uniform(0.005, 0.02, count), self.between(0, 100), axis)
            stored = self.b.add(ops.Quantize(quant, self.pick([INT8, UINT8])), x)
            return self.b.add(ops.Dequantize(quant), stored)
        return x

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def weights(self, *shape):
        return constant(self.rng.normal(0, 0.7, shape), FLOAT)

    def conv_op(self, channels, outputs, window, groups=1):
        shape = (outputs, *window.size, channels // groups)
        weights = self.rng.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(FLOAT)
        weights[self.rng.random(outputs) < 0.15] = 0
        weights[..., self.rng.random(shape[3]) < 0.1] = 0
        bias = self.weights(outputs).data
        if self.chance(0.8):
            return ops.Conv(weights, bias, window, groups)
        scale = np.full(outputs, 0.01, FLOAT)
        stored = np.clip(np.rint(weights * 100), -128, 127).astype(INT8)
        return ops.Conv(stored, bias, window, groups, weight_scale=scale)

    def windowed(self, x, make_op):
        """Wraps a channels-last operator as the frontend does."""
        if x.rank not in (3, 4):
            return None
        image = self.b.transpose(self.b.reshape(x, (*x.shape, 1)[:4]), (0, 2, 3, 1))
        result = self.b.transpose(self.b.add(make_op(image.shape), image), (0, 3, 1, 2))
        return self.b.reshape(result, result.shape[: x.rank])

    def convolution(self, x):
        def make_op(shape):
            groups, outputs = self.groups_and_outputs(shape[3])
            return self.conv_op(shape[3], outputs, self.window(shape), groups)

        return self.windowed(x, make_op)

    def pool(self, x):
        def make_op(shape):
            window = self.window(shape, pool=True) if self.chance(0.8) else ops.Window(shape[1:3])
            if self.chance(0.5):
                return ops.MaxPool(window)
            return ops.MeanPool(window, self.divisors(window, shape))

        return self.windowed(x, make_op)

    def dense(self, x):
        x = self.b.reshape(x, (x.shape[0], x.size // x.shape[0])) if self.chance(0.5) else x
        depth, outputs = x.shape[-1], self.between(1, 9)
        rows = self.b.reshape(x, (1, x.size // depth, 1, depth))
        result = self.b.add(self.conv_op(depth, outputs, ops.Window()), rows)
        return self.b.reshape(result, (*x.shape[:-1], outputs))

    def per_channel(self, x):
        axis = min(1, x.rank - 1) if self.chance(0.7) else self.axis(x)
        a, c = (constant(along(self.weights(x.shape[axis]).data, axis, x.rank)) for _ in "ac")
        if self.chance(0.5):
            return self.b.map(lambda x, a, c: ex.call("add", ex.call("mul", x, a), c), x, a, c)
        return self.b.map(calling(self.pick(["add", "sub", "mul"])), *self.pick([(x, a), (a, x)]))

    def activation(self, x):
        if self.chance(0.15):
            gate = self.b.map(lambda x: ex.clamp(x, 0, 6), self.b.map(calling("add", 3), x))
            return self.b.map(calling("div", 6), self.b.map(calling("mul"), x, gate))
        functions = [
            calling("max", 0), calling("max", 0), calling("tanh"), calling("sigmoid"),
            calling("mul", 1), calling("mul", -0.5), calling("neg"), calling("add", 0.25),
            lambda x: ex.clamp(x, -0.25, 0.5),
            lambda x: ex.where(ex.call("less", x, 0), ex.call("mul", x, 0.1), x),
        ]  # fmt: skip
        return self.b.map(self.pick(functions), x)

    def binary(self, x):
        def fits(y):
            sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return y is not x and all(m == n or 1 in (m, n) for m, n in sizes)

        others = [y for y in self.tensors if fits(y)]
        if others and self.chance(0.6):
            y = self.pick(others)
        else:
            y = self.windowed(x, lambda s: self.conv_op(s[3], s[3], self.same_size_window(s))) or x
        return self.b.map(calling(self.pick(["add", "add", "sub", "mul", "max"])), x, y)

    def squeeze_excite(self, x):
        if x.rank < 3:
            return None
        mean = self.b.add(ops.Reduce("mean", tuple(range(2, x.rank))), x)
        gate = self.windowed(mean, lambda s: self.conv_op(s[3], s[3], ops.Window())) or mean
        return self.b.map(calling("mul"), x, self.b.map(calling("sigmoid"), gate))

    def transpose(self, x):
        return self.b.transpose(x, self.rng.permutation(x.rank).tolist())

    def reshape(self, x):
        if self.chance(0.3):
            return self.b.reshape(x, self.rng.permutation(x.shape).tolist())
        shape, axis = list(x.shape), self.axis(x)
        size = math.prod(shape[axis : axis + 2])
        outer = self.pick([n for n in range(1, size + 1) if size % n == 0])
        shape[axis : axis + 2] = self.pick(
            [[size], [outer, size // outer], [outer, 1, size // outer]]
        )
        return self.b.reshape(x, shape)

    def shuffle(self, x):
        if x.rank < 2 or x.shape[1] % 2:
            return None
        halves = self.b.reshape(x, (x.shape[0], 2, x.shape[1] // 2, *x.shape[2:]))
        return self.b.reshape(self.b.transpose(halves, (0, 2, 1, *range(3, x.rank + 1))), x.shape)

    def concat(self, x):
        axis = self.axis(x)

        def rest(y):
            return y.rank, y.shape[:axis], y.shape[axis + 1 :]

        others = [y for y in self.tensors if rest(y) == rest(x)] + [self.weights(*x.shape)]
        parts = [x, *(self.pick(others) for _ in range(self.between(0, 2)))]
        return self.b.add(ops.Concat(axis), *parts)

    def slice(self, x):
        ranges = [range(size) for size in x.shape]
        for axis in {self.axis(x), self.axis(x)}:
            kept = ranges[axis][self.between(0, x.shape[axis] // 2) :][: self.between(1, 8)]
            ranges[axis] = kept[:: self.pick([1, 1, 1, 2, -1])]
        starts, steps, shape = zip(*((r.start, r.step, len(r)) for r in ranges), strict=True)
        return self.b.add(ops.Slice(starts, steps, shape), x)

    def pad(self, x):
        first = self.pick([0, 2, 2])
        before, after = (
            tuple(self.between(0, 2) * (axis >= first) for axis in range(x.rank)) for _ in "ba"
        )
        return self.b.add(ops.Pad(before, after, self.pick([0, 0, -0.5])), x)

    def gather(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        indices = self.rng.integers(-size, size, self.pick([(), (1,), (2,), (5,), (2, 2)]))
        return self.b.add(ops.Gather(axis), x, constant(indices, INT64))

    def expand(self, x):
        return self.b.add(ops.Expand(tuple(n if n > 1 else self.between(1, 3) for n in x.shape)), x)

    def resample(self, x):
        axis, count = self.axis(x), self.between(1, 9)
        indices = self.rng.integers(0, x.shape[axis], (count, 2))
        return self.b.add(ops.Resample(axis, indices, self.weights(count, 2).data), x)

    def reduce(self, x):
        axes = tuple(sorted({self.axis(x), self.axis(x)}))
        kind = self.pick(["sum", "mean", "mean", "max", "min", "prod"])
        return self.b.add(
            ops.Reduce(kind, axes), self.b.map(calling("tanh"), x) if kind == "prod" else x
        )

    def along_axis(self, x):
        axis = self.axis(x)
        normalize = ops.Normalize(tuple(sorted({axis, self.axis(x)})), 0.1, self.chance(0.5))
        return self.b.add(
            self.pick([ops.Softmax(axis, self.chance(0.3)), ops.CumSum(axis), normalize]), x
        )

    def product(self, x):
        if x.rank < 2:
            return None
        y = self.b.map(calling("tanh"), x)
        return self.b.add(
            ops.MatMul(), y, self.b.transpose(y, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
        )

    def recurrence(self, x):
        depth = x.shape[-1]
        rows = x.size // depth // x.shape[0] if x.rank > 1 else 1
        sequence = self.b.reshape(x, (x.size // depth // rows, rows, depth))
        body = Builder()
        body.origin = self.b.origin
        state, item = (body.input((rows, depth), FLOAT) for _ in "si")
        mixed = body.add(
            self.conv_op(depth, depth, ops.Window()), body.reshape(state, (1, rows, 1, depth))
        )
        total = body.map(calling("add"), body.reshape(mixed, (rows, depth)), item)
        after = body.map(calling("tanh"), total)
        scan = ops.Scan(body.graph(after, after), 1, self.chance(0.3))
        return self.pick(self.b.add_all(scan, self.weights(rows, depth), sequence))
