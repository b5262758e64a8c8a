"""What the generators of random graphs share."""

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Origin
from onnx2mcu.ir.ops import Window


class RandomLayers:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.b = Builder()

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def chance(self, probability):
        return self.rng.random() < probability

    def name_next(self, kind):
        name = f"{kind}_{len(self.b.nodes)}"
        self.b.origin = Origin(name, (name,))

    def window(self, shape, pool=False):
        """One that fits [N, H, W, C]. Each window of a pool holds some of the input."""
        square = self.pick([1, 3, 3]) if self.chance(0.5) else None
        axes = []
        for size in shape[1:3]:
            kernel = square or self.pick([1, 2, 3, 3, 4, 5])
            stride = self.pick([1, 1, 1, 2, 2, 3]) if size > 3 else 1
            dilation = 2 if not pool and self.chance(0.15) else 1
            span = (kernel - 1) * dilation + 1
            widest = kernel - 1 if pool else span
            odd = (self.between(0, widest), self.between(0, widest))
            same = ((span - 1) // 2, span // 2)
            before, after = self.pick([(0, 0), same, same, odd])
            if size == 1 or before + size + after < span:
                kernel, before, after = 1, 0, 0
            axes.append((kernel, stride, dilation, before, after))
        return Window(*zip(*axes, strict=True))

    def same_size_window(self, shape):
        size = tuple(self.pick([1, 3, 3]) if length > 1 else 1 for length in shape[1:3])
        pads = tuple(kernel // 2 for kernel in size)
        return Window(size, before=pads, after=pads)

    def groups_and_outputs(self, channels):
        kind = self.pick(["full", "full", "full", "depthwise", "depthwise", "grouped"])
        if kind == "full":
            return 1, self.pick([1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 19])
        if kind == "depthwise":
            return channels, channels
        groups = self.pick([n for n in range(1, channels + 1) if channels % n == 0])
        return groups, groups * self.between(1, 3 if groups < 8 else 2)

    def divisors(self, window, shape):
        """With or without the padding."""
        inside = np.ones((1, *shape[1:3], 1), np.int64)
        return window.taps(inside, self.between(0, 1)).sum(axis=(3, 4))[0, ..., 0]
