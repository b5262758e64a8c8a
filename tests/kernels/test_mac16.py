"""The MAC16 kernels give the reference's bits: as C on the host, and as assembly on QEMU."""

import numpy as np
import pytest

from onnx2mcu.backend.isa import mac16
from onnx2mcu.backend.kernel import Request
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.types import INT8, INT16, INT32, limits
from onnx2mcu.targets import target_named
from support.c import assert_c_matches, compile_graph
from support.emulators import assert_same_on_emulator

SAME = Window((3, 3), before=(1, 1), after=(1, 1))


def layer(rng, shape, outputs, window, groups=1, types=(INT8, INT8, INT8), **choices):
    """Random weights, with a rescale that spreads ordinary sums over the output's range."""
    x_type, weight_type, y_type = types
    least, most = limits(weight_type)
    size = (outputs, *window.size, shape[3] // groups)
    weights = rng.integers(least, most + 1, size)
    if choices.get("extreme"):
        weights[0], weights[-1] = least, most
    elif outputs > 2:
        weights[1] = 0
    spread = np.sqrt(weights[0].size) * most * limits(x_type)[1] / 3
    reach = min(limits(y_type)[1], 2**15, spread / 8)
    ratio = reach / spread * rng.uniform(0.2, 1, outputs)
    if not choices.get("multiplies"):
        ratio = 2 ** np.floor(np.log2(ratio))
    zero = int(rng.integers(-128, 128))
    return Conv(
        weights.astype(weight_type),
        rng.integers(-int(spread), int(spread), outputs),
        window,
        groups,
        *((zero, zero + 90) if choices.get("clips") else limits(y_type)),
        rescale=Rescale.by(ratio, zero, bits=20 if INT16 in types[:2] else 31),
        pad_value=int(rng.choice([*limits(x_type), 0, 7])),
        dtype=y_type,
    )


def random_window(rng, shape):
    size = tuple(int(rng.choice([1, 2, 3, 3, 3, 5])) for _ in range(2))
    if shape[2] == 1 and rng.random() < 0.8:
        return Window((size[0] + 2, 1), (int(rng.integers(1, 3)), 1), (1, 1), (size[0], 0), (1, 0))
    strides = tuple(int(rng.choice([1, 1, 1, 2, 2, 3])) for _ in range(2))
    dilations = tuple(int(rng.choice([1, 1, 1, 2])) for _ in range(2))
    before = tuple(int(rng.choice([0, 1, 1, 4])) for _ in range(2))
    span = Window(size, strides, dilations).span
    after = tuple(max(int(rng.integers(2)), span[i] - shape[1 + i] - before[i]) for i in (0, 1))
    return Window(size, strides, dilations, before, after)


def random_layer(rng, shape, x_type):
    kind, channels = rng.choice(["pointwise", "window", "grouped", "depthwise"]), shape[3]
    window = Window() if kind == "pointwise" else random_window(rng, shape)
    groups, outputs = 1, int(rng.choice([1, 3, 8, 13, 16, 24, 36, 67]))
    if kind == "depthwise":
        groups, outputs = channels, channels * int(rng.choice([1, 1, 1, 2]))
    elif kind == "grouped" and channels % 2 == 0:
        groups, outputs = 2, 2 * outputs
    weight_type = INT16 if rng.random() < (0.5 if x_type == INT16 else 0.1) else INT8
    y_type = [x_type, x_type, x_type, INT8, INT16, INT32][rng.integers(6)]
    choices = {name: rng.random() < 0.4 for name in ("multiplies", "clips", "extreme")}
    return layer(rng, shape, outputs, window, groups, (x_type, weight_type, y_type), **choices)


def random_chains(seed, chains=5, length=3):
    """Short chains side by side, so that one build tries many layers."""
    rng, builder, outputs = np.random.default_rng(seed), Builder(), []
    for _ in range(chains):
        height, width = rng.choice([1, 2, 7, 12, 19]), rng.choice([1, 1, 2, 5, 9, 14, 31])
        shape = (rng.choice([1, 1, 1, 2]), height, width, rng.choice([1, 2, 3, 8, 19, 20, 72]))
        x = builder.input(tuple(map(int, shape)), INT16 if rng.random() < 0.3 else INT8)
        for _ in range(length):
            if x.dtype != INT32:
                x = builder.add(random_layer(rng, x.shape, x.dtype), x)
        outputs.append(x)
    return builder.graph(*outputs)


def samples_for(graph):
    """Noise, the two ends of the range, and a mix of them."""
    rng = np.random.default_rng(0)
    makers = (
        lambda least, most, shape: rng.integers(least, most + 1, shape),
        lambda least, most, shape: rng.choice([least, most], shape),
        lambda least, _, shape: np.full(shape, least),
        lambda _, most, shape: np.full(shape, most),
    )
    return [
        [make(*limits(x.dtype), x.shape).astype(x.dtype) for x in graph.inputs] for make in makers
    ]


def check_on_emulator(graph, path, flags=(), **options):
    samples = samples_for(graph)
    folder = compile_graph(graph, path, samples, target="esp32", **options)
    assert_same_on_emulator(folder, samples, flags)


@pytest.mark.parametrize("seed", range(4))
def test_random_layers_on_the_host(seed):
    graph = random_chains(seed)
    assert_c_matches(graph, samples_for(graph), target="esp32")


@pytest.mark.parametrize("seed", range(4, 8))
def test_random_layers_on_the_emulator(seed, tmp_path):
    check_on_emulator(random_chains(seed), tmp_path)


@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os", "-O3"])
def test_optimisation_levels(level, tmp_path):
    check_on_emulator(random_chains(8), tmp_path, (level,))


def tall_chain(dtype):
    """Tall enough that overlap and streaming save RAM."""
    rng, builder = np.random.default_rng(9), Builder()
    x, types = builder.input((1, 40, 9, 3), dtype), (dtype, INT8, dtype)
    steps = [(16, SAME, 1), (16, SAME, 16), (24, Window(), 1), (24, SAME, 1), (2, Window(), 1)]
    for outputs, window, groups in steps:
        x = builder.add(layer(rng, x.shape, outputs, window, groups, types), x)
    return builder.graph(x)


@pytest.mark.parametrize("dtype", [INT8, INT16], ids=str)
@pytest.mark.parametrize(("optimize", "sign"), [("speed", "In steps"), ("ram", "take turns")])
def test_overlapped_and_streamed(optimize, sign, dtype, tmp_path):
    graph = tall_chain(dtype)
    assert_c_matches(graph, samples_for(graph), target="esp32", optimize=optimize)
    check_on_emulator(graph, tmp_path, optimize=optimize)
    assert sign in (tmp_path / "net.c").read_text()


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups", "routine"),
    [
        ((1, 1, 1, 640), 128, Window(), 1, "dense"),
        ((1, 25, 5, 64), 64, Window(), 1, "dots"),
        ((1, 16, 16, 16), 16, SAME, 1, "dots"),
        ((1, 25, 5, 64), 64, SAME, 64, "plane"),
        ((1, 28, 28, 1), 8, SAME, 1, "plane"),
    ],
)
def test_ordinary_layers_get_their_routine(shape, outputs, window, groups, routine):
    builder = Builder()
    x, conv = (
        builder.input(shape, INT8),
        layer(np.random.default_rng(0), shape, outputs, window, groups),
    )
    y = builder.add(conv, x)
    kernel = mac16.select(Request(conv, (x,), (y,), target_named("esp32"), y.shape[1]))
    assert list(kernel.routines) == [routine]


def test_a_long_input_for_a_few_outputs_is_not_widened():
    builder, shape = Builder(), (1, 1, 1, 4000)
    x, conv = builder.input(shape, INT8), layer(np.random.default_rng(0), shape, 4, Window())
    request = Request(conv, (x,), (builder.add(conv, x),), target_named("esp32"), 1)
    assert mac16.select(request) is None
