"""Seeded single-operator ONNX graphs with random shapes, attributes and opsets.

Each maker fills an OnnxGraph and returns its outputs. All are valid for ONNX Runtime.
"""

import numpy as np

from support.onnx_graphs import OnnxGraph

MAKERS = {}


def maker(function):
    MAKERS[function.__name__] = function
    return function


def random_graph(name, seed):
    g = OnnxGraph(seed=seed)
    outputs = MAKERS[name](g)
    return g, [outputs] if isinstance(outputs, str) else outputs


def pick(g, *choices):
    return choices[g.rng.integers(len(choices))]


def ints(g, low, high, count=None):
    return g.rng.integers(low, high, count, endpoint=True).tolist()


def opset(g, *choices):
    g.opsets[""] = pick(g, *choices)
    return g.opsets[""]


def stored_or_input(g, *shape):
    return g.weights(*shape) if g.rng.random() < 0.75 else g.input(*shape)


def _window(g, rank, dilated):
    kernel, strides = ints(g, 1, 3, rank), ints(g, 1, 4, rank)
    attributes = {"strides": strides, "kernel_shape": kernel}
    padding = pick(g, "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if "SAME" in padding:
        # ONNX Runtime moves a window that is narrower than its stride: see test_operators.py.
        attributes["strides"] = np.minimum(strides, kernel).tolist()
    elif dilated:
        attributes["dilations"] = ints(g, 1, 2, rank)
    if padding == "NOTSET":
        return attributes | {"pads": [ints(g, 0, size - 1) for size in kernel * 2]}
    return attributes | {"auto_pad": padding}


@maker
def conv(g):
    opset(g, 7, 11, 22)
    rank, groups, depth, width = ints(g, 1, 3, 4)
    window = _window(g, rank, dilated=True)
    x = g.input(ints(g, 1, 2), groups * depth, *ints(g, 5, 7, rank))
    weights = stored_or_input(g, groups * width, depth, *window["kernel_shape"])
    bias = pick(g, [], [stored_or_input(g, groups * width)])
    return g.Conv(x, weights, *bias, group=groups, **window)


@maker
def conv_transpose(g):
    opset(g, 7, 11, 22)
    rank, groups, depth, width = ints(g, 1, 3, 4)
    window, lengths = _window(g, rank, dilated=True), ints(g, 4, 5, rank)
    strides, kernel = np.array(window["strides"]), np.array(window["kernel_shape"])
    if g.rng.random() < 0.5:
        window["output_padding"] = [ints(g, 0, stride - 1) for stride in strides]
    elif g.rng.random() < 0.5:
        full = (np.array(lengths) - 1) * strides + (kernel - 1) * window.get("dilations", 1) + 1
        window["output_shape"] = (full - ints(g, 0, 3, rank)).tolist()
        window.pop("pads", None)
    x = g.input(ints(g, 1, 2), groups * depth, *lengths)
    weights = stored_or_input(g, groups * depth, width, *window["kernel_shape"])
    return g.ConvTranspose(x, weights, stored_or_input(g, groups * width), group=groups, **window)


@maker
def conv_integer(g):
    rank, groups, depth, width = ints(g, 1, 3, 4)
    window = _window(g, rank, dilated=True)
    x = g.input(1, groups * depth, *ints(g, 5, 7, rank), dtype=np.uint8, low=0, high=255)
    weights = g.rng.integers(0, 256, (groups * width, depth, *window["kernel_shape"]), np.uint8)
    zero = g.input(dtype=np.uint8, low=0, high=255)
    return g.ConvInteger(x, weights, zero, np.uint8(ints(g, 0, 255)), group=groups, **window)


@maker
def max_pool(g):
    version, rank = opset(g, 8, 10, 12, 22), ints(g, 1, 3)
    window = _window(g, rank, dilated=version >= 10)
    if version >= 10:
        window["ceil_mode"] = ints(g, 0, 1)
    x = g.input(ints(g, 1, 2), ints(g, 1, 3), *ints(g, 5, 8, rank))
    return g.MaxPool(x, outputs=ints(g, 1, 2), storage_order=ints(g, 0, 1), **window)


@maker
def average_pool(g):
    version, rank = opset(g, 7, 11, 19, 22), ints(g, 1, 3)
    window = _window(g, rank, dilated=version >= 19)
    if version >= 10:
        window["ceil_mode"] = ints(g, 0, 1)
    x = g.input(ints(g, 1, 2), ints(g, 1, 3), *ints(g, 5, 8, rank))
    return g.AveragePool(x, count_include_pad=ints(g, 0, 1), **window)


@maker
def lp_pool(g):
    opset(g, 11, 18)
    x, p = g.input(1, 2, 6, 7), ints(g, 1, 3)
    return [g.LpPool(x, p=p, **_window(g, 2, dilated=False)), g.GlobalLpPool(x, p=p)]


@maker
def resize(g):
    opset(g, 13, 18, 19)
    mode = pick(g, "nearest", "nearest", "linear", "cubic")
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["half_pixel_symmetric"] * (g.opsets[""] >= 19)
    attributes = {"mode": mode, "coordinate_transformation_mode": pick(g, *transforms)}
    attributes["nearest_mode"] = pick(g, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": pick(g, -0.5, -0.75), "exclude_outside": ints(g, 0, 1)}
    x = g.input(1, 2, *ints(g, 4, 12, 2))
    if g.rng.random() < 0.5:
        return g.Resize(x, None, None, [1, 2, *ints(g, 1, 20, 2)], **attributes)
    scales = [pick(g, 0.3, 0.5, 0.6, 0.7, 1, 1.3, 1.5, 2, 3) for _ in range(2)]
    return g.Resize(x, None, [1.0, 1.0, *scales], **attributes)


@maker
def resize_crop(g):
    roi = [0, 0, *g.rng.uniform(-0.2, 0.4, 2), 1, 1, *g.rng.uniform(0.6, 1.2, 2)]
    return g.Resize(
        g.input(1, 2, 5, 6), roi, None, [1, 2, *ints(g, 7, 9, 2)], extrapolation_value=7.0,
        mode=pick(g, "nearest", "linear"), coordinate_transformation_mode="tf_crop_and_resize",
    )  # fmt: skip


@maker
def resize_bytes(g):
    dtype = pick(g, np.int8, np.uint8)
    x = g.input(1, 2, 5, 6, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)
    return g.Resize(x, None, [1, 1, pick(g, 0.5, 2.0, 4.0), 2], mode=pick(g, "nearest", "linear"))


@maker
def upsample(g):
    version, mode = opset(g, 7, 9, 10), pick(g, "nearest", "linear")
    x, scales = g.input(1, 2, 5, 7), [1.0, 1.0, pick(g, 1.5, 2.0, 3.0), pick(g, 1.0, 1.7, 2.0)]
    if version == 7:
        return g.Upsample(x, mode=mode, scales=scales)
    if version == 9:
        return g.Upsample(x, scales, mode=mode)
    return g.Resize(x, [*scales[:3], pick(g, 0.5, 0.6, 2.0)], mode=mode)


@maker
def recurrent(g):
    opset(g, 7, 14, 22)
    op, gates, functions = pick(g, ("LSTM", 4, 3), ("GRU", 3, 2), ("RNN", 1, 1))
    direction = pick(g, "forward", "reverse", "bidirectional")
    ways, (steps, batch, features, hidden) = 1 + (direction[0] == "b"), ints(g, 1, 4, 4)
    attributes = {"direction": direction, "hidden_size": hidden}
    if g.rng.random() < 0.3:
        attributes["clip"] = 0.4
    if g.rng.random() < 0.4:
        names = ["Tanh", "Sigmoid", "Relu", "Softsign", "HardSigmoid", "LeakyRelu", "ScaledTanh"]
        attributes["activations"] = [pick(g, *names) for _ in range(functions * ways)]
        attributes |= {f"activation_{k}": g.rng.uniform(0.2, 0.9, 6) for k in ("alpha", "beta")}
    lengths = g.input(batch, dtype=np.int32, low=0, high=steps)
    operands = [
        g.input(steps, batch, features),
        stored_or_input(g, ways, gates * hidden, features),
        stored_or_input(g, ways, gates * hidden, hidden),
        pick(g, None, stored_or_input(g, ways, 2 * gates * hidden)),
        pick(g, None, lengths, np.int32(ints(g, 1, steps, batch))),
        pick(g, None, g.input(ways, batch, hidden)),
    ]
    if op == "LSTM":
        attributes["input_forget"] = ints(g, 0, 1)
        operands += [g.input(ways, batch, hidden), pick(g, None, g.weights(ways, 3 * hidden))]
    if op == "GRU":
        attributes["linear_before_reset"] = ints(g, 0, 1)
    return g.node(op, *operands, outputs=2 + (op == "LSTM"), **attributes)[ints(g, 0, 1) :]


@maker
def pad(g):
    version, shape = opset(g, 7, 11, 19), ints(g, 4, 6, ints(g, 1, 4))
    mode = pick(g, "constant", "reflect", "edge", *["wrap"] * (version >= 19))
    x, pads = g.input(*shape), ints(g, -1, 1 if mode == "reflect" else 3, 2 * len(shape))
    if version == 7:
        return g.Pad(x, pads=pads, mode=mode, value=1.5)
    return g.Pad(x, pads, pick(g, None, 2.5, g.input()), mode=mode)


@maker
def slice_(g):
    x, axes = g.input(5, 6, 7), pick(g, [0], [2, 0], [1, 2, 0])
    bounds = [ints(g, -9, 3, len(axes)), [pick(g, -1, 4, 9, 2**63 - 1) for _ in axes]]
    bounds[0] = [start if start >= 0 else start - 5 for start in bounds[0]]
    if opset(g, 9, 10, 13) == 9:
        return g.Slice(x, starts=bounds[0], ends=bounds[1], axes=axes)
    forward = g.Slice(x, *bounds, axes, ints(g, 1, 3, len(axes)))
    start, end = pick(g, -1, 3, 99, -99), pick(g, -99, -(2**63), 2**63 - 1)
    return [forward, g.Slice(x, [start], [end], [1], [ints(g, -3, -1)])]


@maker
def reduction(g):
    version = opset(g, 7, 11, 13, 18)
    op = "Reduce" + pick(g, *["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"])
    dtype = pick(g, np.float32, np.float32, np.int32, np.int64)
    x, keep = g.input(*ints(g, 1, 3, 3), dtype=dtype, low=-2, high=2), ints(g, 0, 1)
    axes = pick(g, None, [0], [2], [0, 2], [2, 1], *[[-1]] * (version >= 11))
    if version >= (13 if op == "ReduceSum" else 18):
        return g.node(op, x, axes, keepdims=keep)
    return g.node(op, x, axes=axes, keepdims=keep)


@maker
def softmax(g):
    opset(g, 7, 11, 13)
    op = pick(g, "Softmax", "LogSoftmax", "Hardmax")
    return g.node(op, g.input(*ints(g, 1, 4, 3), low=-9, high=9), axis=pick(g, None, 0, 1, 2))


@maker
def matmul(g):
    a = pick(g, (3,), (2, 3), (4, 2, 3), (1, 2, 3), (2, 1, 2, 3))
    b = pick(g, (3,), (3, 5), (4, 3, 5), (1, 1, 3, 5))
    if g.rng.random() < 0.3:
        return g.MatMul(g.weights(*a), g.input(*b))
    return g.MatMul(g.input(*a), stored_or_input(g, *b))


@maker
def gemm(g):
    opset(g, 7, 9, 11, 13)
    first, second = ints(g, 0, 1, 2)
    a, b = g.input(*(2, 3)[:: 1 - 2 * first]), stored_or_input(g, *(3, 4)[:: 1 - 2 * second])
    c = stored_or_input(g, *pick(g, (), (1,), (4,), (1, 4), (2, 1), (2, 4)))
    factors = {name: pick(g, 1.0, 1.0, 0.0, -0.5) for name in ("alpha", "beta")}
    return g.Gemm(a, b, c, transA=first, transB=second, **factors)


@maker
def einsum(g):
    equation = pick(
        g, "ij,jk", "bij,bjk->bki", "...ij,...kj->...ik", "ii->i", "iji->j", "i,j->ji", "ij,ij->",
        "ij,jk,kl->li", "bhid,bhjd->bhij", "ij,k->i", "i...->...", "Ba,aA->AB", "ij,ij,ij->j",
    )  # fmt: skip
    sizes = {label: ints(g, 1, 3) for label in sorted(set(equation))}
    terms = equation.split("->")[0].replace("...", "..").split(",")
    shapes = [[sizes[label] for label in term] for term in terms]
    rest = [stored_or_input(g, *shape) for shape in shapes[1:]]
    return g.Einsum(g.input(*shapes[0]), *rest, equation=equation)


@maker
def gathers(g):
    data, axis, dtype = g.input(3, 4, 5), ints(g, -3, 2), pick(g, np.int32, np.int64)

    def indices(*shape, dtype=dtype):
        known = g.rng.integers(-3, 3, shape).astype(dtype)
        return pick(g, known, g.input(*shape, dtype=dtype, low=-3, high=2))

    batch = ints(g, 0, 1)
    return [
        g.Gather(data, indices(*pick(g, (), (2,), (2, 3))), axis=axis),
        g.GatherElements(data, indices(*ints(g, 1, 3, 3)), axis=axis),
        g.GatherND(data, indices(3, 2, ints(g, 1, 2), dtype=np.int64), batch_dims=batch),
    ]


@maker
def scatters(g):
    data, rows = g.input(4, 3), g.rng.permutation(4)[:2]
    return [
        g.ScatterND(data, rows[:, None] - pick(g, 0, 4), g.input(2, 3)),
        g.ScatterElements(data, np.stack([rows, rows[::-1]], 1), g.input(2, 2)),
    ]


@maker
def normalizations(g):
    opset(g, 21, 23)
    x, axis = g.input(2, 4, 3, 2), ints(g, -3, 3)
    inner = (2, 4, 3, 2)[axis:]

    def channels():
        return stored_or_input(g, 4)

    return [
        g.BatchNormalization(x, channels(), channels(), channels(), g.rng.uniform(0.1, 2, 4)),
        g.InstanceNormalization(x, channels(), channels(), epsilon=0.01),
        g.GroupNormalization(x, channels(), channels(), num_groups=pick(g, 1, 2, 4)),
        *g.LayerNormalization(x, g.weights(*inner), g.weights(*inner), axis=axis, outputs=3),
        g.LpNormalization(x, axis=axis, p=ints(g, 1, 2)),
        g.LRN(x, size=pick(g, 1, 3, 5), alpha=0.5, beta=0.6, bias=1.5),
    ]


@maker
def integer_arithmetic(g):
    dtype = pick(g, np.int32, np.int64)
    a, b = g.input(2, 5, dtype=dtype, low=-50, high=50), g.input(5, dtype=dtype, low=1, high=4)
    signed = g.Mul(b, dtype([1, -1, 1, -1, 1]))
    exclusive, reverse = ints(g, 0, 1, 2)
    return [
        g.Div(a, signed), g.Mod(a, signed), g.Mod(a, signed, fmod=1), g.Pow(a, b), g.Sign(a),
        g.Clip(a, dtype(-7), dtype(9)), g.CumSum(a, 1, exclusive=exclusive, reverse=reverse),
        g.Cast(a, to=pick(g, 1, 2, 3, 9)), g.MatMul(a, signed), *g.TopK(a, [3], outputs=2),
    ]  # fmt: skip


@maker
def linear_models(g):
    x, count = g.input(2, 3), ints(g, 1, 3)
    learned = {
        "coefficients": g.rng.uniform(-0.1, 0.1, 3 * count),
        "intercepts": g.rng.uniform(0.4, 0.6, count),
        "post_transform": pick(g, "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"),
        "domain": "ai.onnx.ml",
    }
    labels = [7, 3, 5][: max(count, 2)]
    scaled = g.Scaler(x, offset=[0.1, 0.2, 0.3], scale=[2.0, -1.0, 0.5], domain="ai.onnx.ml")
    return [
        *g.LinearClassifier(x, classlabels_ints=labels, outputs=2, **learned),
        g.LinearRegressor(x, targets=count, **learned),
        g.Normalizer(scaled, norm=pick(g, "MAX", "L1", "L2"), domain="ai.onnx.ml"),
        g.ArrayFeatureExtractor(x, [2, 0], domain="ai.onnx.ml"),
        g.Binarizer(x, threshold=0.2, domain="ai.onnx.ml"),
    ]
