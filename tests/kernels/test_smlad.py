"""The Cortex-M4 kernels against the numpy reference, as plain C and as assembly."""

from dataclasses import replace

import numpy as np
import pytest

from onnx2mcu.backend.isa import smlad
from onnx2mcu.backend.isa.smlad.finish import Clamp
from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv, MaxPool, Reduce, Window
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, limits
from onnx2mcu.targets import TARGETS
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator
from support.random_layers import RandomLayers

TARGET = "cortex-m4"
KINDS = ("dense", "general", "depthwise", "signal", "depthwise_signal", "pools")
SAME = Window((3, 3), before=(1, 1), after=(1, 1))


class Layers(RandomLayers):
    """Integer layers whose outputs use their range, and inputs that include the extremes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.outputs, self.samples = [], [[], [], []]

    def values(self, shape, dtype):
        return self.rng.integers(*limits(dtype), shape, dtype, endpoint=True)

    def input(self, shape, dtype):
        ends = self.rng.choice(np.array(limits(dtype), dtype), shape)
        level = np.full(shape, self.pick(limits(dtype)), dtype)
        for sample, data in zip(
            self.samples, (self.values(shape, dtype), ends, level), strict=True
        ):
            sample.append(data)
        return self.b.input(shape, dtype)

    def weights(self, shape, dtype):
        weights, most = self.values(shape, dtype), limits(dtype)[1]
        if self.chance(0.8):
            weights = np.maximum(weights, -most) // self.pick([1, 1, 4, most // 8])
        for extreme in (0, most, -most):
            if shape[0] > 3 and self.chance(0.3):
                weights[self.between(0, shape[0] - 1)] = extreme
        return weights

    def conv(self, x, outputs, window, groups=1, kind=INT8, dtype=INT8, shifts=None):
        weights = self.weights((outputs, *window.size, x.shape[3] // groups), kind)
        spread = np.linalg.norm(weights.reshape(outputs, -1), axis=1) * limits(x.dtype)[1] + 1
        least, most = limits(dtype)
        ratios = np.minimum(most / spread * self.rng.uniform(0.2, 1, outputs), 100)
        if self.chance(0.5) if shifts is None else shifts:
            ratios = 2.0 ** np.minimum(np.floor(np.log2(ratios)), 0)
        zero = self.pick([0, self.between(-100, 100), max(least, -(2**15))])
        bounds = [(least, most), (least, most), (zero, most), (zero - 3, zero + most // 3)]
        bias = np.rint(spread * self.rng.uniform(-0.5, 0.5, outputs)).astype(INT64)
        rescale = Rescale.by(ratios, zero, 31 if x.dtype == kind == INT8 else 18)
        pad = self.pick([0, int(self.values((), x.dtype)), limits(x.dtype)[0]])
        return Conv(weights, bias, window, groups, *self.pick(bounds), None, rescale, pad, dtype)

    def types(self):
        """Of the input, the weights and the output."""
        x, kind = self.pick([(INT8, INT8)] * 4 + [(INT16, INT8), (INT16, INT16), (INT8, INT16)])
        return x, kind, self.pick([x, x, x, INT8, INT16, INT32])

    def alone(self, shape, outputs, window, groups=1):
        dtype, kind, stored = self.types()
        x = self.input(shape, dtype)
        self.outputs.append(self.b.add(self.conv(x, outputs, window, groups, kind, stored), x))

    def dense(self):
        shape = (1, self.pick([1, 1, 2, 3, 7]), 1, self.pick([1, 2, 5, 8, 36, 40, 107, 128, 600]))
        self.alone(shape, self.between(1, 30), Window())

    def general(self):
        size = self.between(1, 9), self.between(1, 9), self.pick([1, 2, 3, 4, 6, 8, 12, 19])
        shape = (self.pick([1, 1, 1, 2]), *size)
        groups, outputs = self.groups_and_outputs(shape[3])
        self.alone(shape, outputs, self.window(shape), groups)

    def depthwise(self):
        shape = (1, self.between(1, 7), self.between(2, 27), self.pick([2, 3, 8, 19, 300]))
        wide = Window((7, 7), before=(3, 3), after=(3, 3))
        window = self.pick([SAME, replace(SAME, strides=(2, 2)), wide, *[self.window(shape)] * 4])
        self.alone(shape, shape[3], window, shape[3])

    def signal(self):
        shape = (1, self.between(8, 30), 1, self.pick([1, 3, 4, 6, 16]))
        groups, outputs = self.groups_and_outputs(shape[3])
        self.alone(shape, outputs, self.window(shape), groups)

    def depthwise_signal(self):
        taps, stride, dilation = self.between(1, 19), self.pick([1, 1, 2]), self.pick([1, 1, 3])
        span = (taps - 1) * dilation + 1
        pads = [(self.pick([0, span // 2, span - 1]), 0) for _ in range(2)]
        shape = (1, span + self.between(0, 20), 1, self.pick([2, 7, 16]))
        self.alone(shape, shape[3], Window((taps, 1), (stride, 1), (dilation, 1), *pads), shape[3])

    def pools(self):
        shape = (1, self.between(2, 24), self.between(1, 24), self.pick([4, 5, 12, 16, 27, 40]))
        x = self.input(shape, self.pick([INT8, INT8, INT16]))
        self.outputs.append(self.b.add(MaxPool(self.window(shape, pool=True)), x))
        self.outputs.append(self.b.add(Reduce("sum", (1, 2), INT32), x))

    def chain(self):
        """Tall enough that overlap and streaming save RAM."""
        dtype, kind, _ = self.types()
        x = self.input((1, 40, self.pick([1, 5, 8, 13]), self.pick([1, 3, 4])), dtype)
        for outputs in (self.pick([8, 12, 19]), None, self.pick([8, 13]), None, 2):
            window = self.same_size_window(x.shape) if outputs else SAME
            groups = 1 if outputs else x.shape[3]
            x = self.b.add(self.conv(x, outputs or groups, window, groups, kind, dtype), x)
        self.outputs.append(x)

    def pooled_chain(self):
        x = self.input((1, 60, self.pick([1, 9]), 2), INT8)
        x = self.b.add(self.conv(x, 20, self.same_size_window(x.shape)), x)
        x = self.b.add(self.conv(x, 20, Window((7, 1), before=(6, 0)), groups=20), x)
        x = self.b.add(MaxPool(SAME), x)
        self.outputs.append(self.b.add(Reduce("sum", (1, 2), INT32), x))

    def graph(self):
        return self.b.graph(*self.outputs)


def layers_of(kind, seed, count):
    layers = Layers(seed)
    for _ in range(count):
        getattr(layers, kind)()
    return layers


def compiled(layers, path, **options):
    return compile_graph(layers.graph(), path, layers.samples, target=TARGET, **options)


def check(layers, path, **options):
    folder = compiled(layers, path, **options)
    assert_same(run_folder(folder, layers.samples), reference(layers.graph(), layers.samples))
    assert_same_on_emulator(folder, layers.samples)
    return folder


def kernel_of(conv, x, rows=None):
    y = Builder().add(conv, x)
    return smlad.select(Request(conv, (x,), (y,), TARGETS[TARGET], rows or y.shape[1]))


@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(kind, tmp_path):
    check(layers_of(kind, 1, 14), tmp_path)


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_overlapped_and_streamed(optimize, tmp_path):
    layers = layers_of("chain", 2, 2)
    layers.pooled_chain()
    folder = check(layers, tmp_path, optimize=optimize)
    wanted = "take turns" if optimize == "ram" else "In steps"
    assert wanted in (folder.path / "net.c").read_text()


@pytest.mark.parametrize(
    ("compiler", "level"),
    [
        (None, "-O0"),
        (None, "-Og"),
        (None, "-Os"),
        (None, "-O3"),
        ("clang", "-O0"),
        ("clang", "-O2"),
    ],
)
def test_compilers_and_levels(compiler, level, tmp_path):
    layers = Layers(3)
    for kind in KINDS:
        getattr(layers, kind)()
    assert_same_on_emulator(compiled(layers, tmp_path), layers.samples, (level,), compiler)


def uniform_dense(layers, features, weight, bias=0):
    x = layers.input((1, 3, 1, features), INT8)
    layers.samples[0][-1][:] = np.array([-128, 127, 0]).reshape(1, 3, 1, 1)
    weights = np.full((2, 1, 1, features), weight, INT8)
    conv = Conv(weights, np.full(2, bias, INT64), rescale=Rescale.by([1.0, 1.0]), dtype=INT32)
    layers.outputs.append(layers.b.add(conv, x))
    return kernel_of(conv, x).params["tile"].packing


def test_folding_ends_where_its_bounds_do(tmp_path):
    layers, room = Layers(4), 2**23 - 516 * 127 * 128
    assert uniform_dense(layers, 516, 127, bias=-room) == "folded"
    assert uniform_dense(layers, 516, 127, bias=-room - 1) == "bytes"
    assert uniform_dense(layers, 516, -127, bias=room - 1) == "folded"
    assert uniform_dense(layers, 516, -127, bias=room) == "bytes"
    assert uniform_dense(layers, 8, -128) == "bytes"
    check(layers, tmp_path)


def test_a_dense_row_needs_no_scratch():
    layers = Layers(5)
    x = layers.input((1, 1, 1, 64), INT8)
    conv = layers.conv(x, 16, Window())
    assert kernel_of(replace(conv, weights=conv.weights // 2), x).needs.scratch == 0


@pytest.mark.parametrize(
    ("bounds", "wanted"),
    [
        ((-128, 127), Clamp("ssat", 8, ())),
        ((0, 32767), Clamp("usat", 15, ())),
        ((-5, 127), Clamp("ssat", 8, (("lt", -5),))),
        (limits(INT32), Clamp(None, 32, ())),
    ],
)
def test_clamps_take_the_fewest_instructions(bounds, wanted):
    assert Clamp.to(*bounds) == wanted
