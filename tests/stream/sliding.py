"""Seeded networks over time, and what a stream of them must give."""

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.model import Stream
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import INT64, limits
from onnx2mcu.passes import for_each_call
from onnx2mcu.passes.positions.timelines import timelines_of
from quantize.quantizing import Net
from support.c import as_model


class TimeNet(Net):
    """Time is axis 1 or 2 of an image."""

    def build(self, seed):
        self.choice = np.random.default_rng(seed)
        self.time = int(self.choice.choice([1, 1, 2]))
        x = self.floats(*with_size((1, 2, 2, 3), self.time, self.pick(*range(30, 70))))
        layers = [self.convolve] * 3 + [self.residual, self.pool, self.pad, self.mirror]
        layers += [self.crop, self.repeat, self.frame, self.delay, self.join]
        for _ in range(self.pick(2, 3, 4, 5)):
            x = self.pick(*layers)(x) if x.shape[self.time] > 9 else x
        heads = self.last, self.mean, self.flat, self.centre, self.first, lambda x: x
        return self.graph(*(self.pick(*heads)(x) for _ in range(self.pick(1, 1, 2))))

    def pick(self, *choices):
        return choices[self.choice.integers(len(choices))]

    def window(self, size=1, stride=1, dilation=1, before=0, after=0):
        pairs = (size, 1), (stride, 1), (dilation, 1), (before, 0), (after, 0)
        return ops.Window(*(pair if self.time == 1 else pair[::-1] for pair in pairs))

    def along(self, x, value, other):
        return with_size((other,) * x.rank, self.time, value)

    def cut(self, x, start, count, step=1):
        shape = with_size(x.shape, self.time, count)
        return self.add(ops.Slice(self.along(x, start, 0), self.along(x, step, 1), shape), x)

    def take(self, x, indices):
        return self.add(ops.Gather(self.time), x, constant(indices, INT64))

    def convolve(self, x):
        size, dilation = self.pick(1, 2, 3), self.pick(1, 1, 2, 4)
        pads = self.pick(0, 0, 1, (size - 1) * dilation), self.pick(0, 0, 1, 3)
        return self.layer(x, 4, self.window(size, self.pick(1, 1, 2), dilation, *pads), low=-0.2)

    def residual(self, x):
        dilation = self.pick(1, 2, 4)
        before = self.pick(dilation, 2 * dilation)
        window = self.window(3, 1, dilation, before, 2 * dilation - before)
        return self.call("add", self.layer(x, x.shape[3], window), x)

    def pool(self, x):
        window = self.window(self.pick(2, 3), self.pick(1, 2), 1, self.pick(0, 1), self.pick(0, 1))
        divisors = window.taps(np.ones((*x.shape[:3], 1), INT64), 0).sum((0, 3, 4, 5))
        return self.add(self.pick(ops.MaxPool(window), ops.MeanPool(window, divisors)), x)

    def pad(self, x):
        sides = (self.along(x, self.pick(0, 2, 5), 0) for _ in range(2))
        return self.add(ops.Pad(*sides, 0.5), x)

    def mirror(self, x):
        return self.take(x, np.pad(np.arange(x.shape[self.time]), 2, self.pick("reflect", "edge")))

    def crop(self, x):
        step = self.pick(1, 2)
        return self.cut(x, self.pick(0, 3), (x.shape[self.time] - 5) // step, step)

    def repeat(self, x):
        return self.take(x, np.arange(x.shape[self.time]).repeat(2))

    def frame(self, x):
        count = x.shape[self.time] // 2
        if self.pick(True, False):
            framed = self.cut(x, 0, 2 * count)
        else:
            framed = self.take(x, 2 * np.arange(count := count - 1)[:, None] + np.arange(3))
        shape = with_size(x.shape, self.time, count)
        return self.add(ops.Reshape((*shape[:3], framed.size // int(np.prod(shape[:3])))), framed)

    def delay(self, x):
        count = x.shape[self.time] - 2
        return self.call("sub", self.cut(x, 2, count), self.cut(x, 0, count))

    def join(self, x):
        other = self.pick(self.first(x), constant(self.random(*x.shape)), x)
        axis = self.pick(3, self.time) if other.shape == x.shape else self.time
        return self.add(ops.Concat(axis), *self.pick((other, x), (x, other)))

    def last(self, x):
        return self.layer(self.cut(x, x.shape[self.time] - 1, 1), 2)

    def first(self, x):
        return self.cut(x, 0, 1)

    def mean(self, x):
        return self.add(ops.Reduce("mean", (1, 2)), x)

    def flat(self, x):
        return self.layer(self.add(ops.Reshape((1, 1, 1, x.size)), x), 2)

    def centre(self, x):
        return self.layer(self.call("sub", x, self.mean(x)), 2)


def least_stream(graph, axis, times=1):
    """Of the first input, with a multiple of the smallest step that its strides allow."""
    length = graph.inputs[0].shape[axis]
    lines = timelines_of(graph, [Stream(0, axis, 1, length)]).values()
    step = int(np.lcm.reduce([line.hop.denominator for line in lines]))
    return Stream(0, axis, min(step * times, length), length)


def streamed(graph, stream):
    return for_each_call(as_model(graph), [stream])


def calls_and_answers(graph, stream, count, seed=0):
    """Random chunks, and what the whole graph gives for the window after each."""
    rng, calls, answers = np.random.default_rng(seed), [], []

    def draw(shape, dtype):
        values = rng.integers(*limits(dtype), shape) if dtype.kind in "iu" else rng.random(shape)
        return np.asarray(values, dtype)

    window = np.zeros(*graph.inputs[0].type)
    for _ in range(count):
        chunk = draw(with_size(window.shape, stream.axis, stream.step), window.dtype)
        others = [draw(*x.type) for x in graph.inputs[1:]]
        window = np.concatenate([window, chunk], stream.axis)
        window = window.take(range(stream.step, stream.step + stream.length), stream.axis)
        calls.append([chunk, *others])
        answers.append(run_graph(graph, [window, *others]))
    return calls, answers
