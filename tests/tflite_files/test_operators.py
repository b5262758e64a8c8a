"""ONNX Runtime cannot check the translation, so LiteRT checks each operator."""

import numpy as np
import pytest

from onnx2mcu.frontend.tflite.step import TRANSLATORS
from tflite_files.files import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    File,
    assert_follows_litert,
)

FLOAT, BYTES = ["float32"], ["float32", "int8"]
SIGNED, ALL = [*BYTES, "int16"], [*BYTES, "uint8", "int16"]
CASES, SEEN = [], set()


def case(names, types, *variants, **tolerance):
    """The function gets a File, the operator's name and a variant, and gives the outputs."""

    def register(make):
        for name in names.split():
            SEEN.add(name)
            for numbers in types:
                for place, variant in enumerate(variants or [()]):
                    label = f"{name}-{make.__name__}-{numbers}-{place}"
                    CASES.append(pytest.param(make, name, numbers, variant, tolerance, id=label))
        return make

    return register


@case("CEIL COS EXP FLOOR NEG ROUND SIN SQUARE ELU SIGN RELU_0_TO_1", FLOAT)
@case("ABS RELU RELU6", SIGNED)
@case("HARD_SWISH RELU_N1_TO_1 ZEROS_LIKE", FLOAT)
@case("HARD_SWISH", ["int8", "uint8"])
@case("LOG SQRT", FLOAT, positive=True)
@case("RSQRT", BYTES, positive=True)
def unary(f, name):
    return f.op(name, [f.input(2, 7)], f.tensor(2, 7, low=-2.0, high=5.0))


@case("LOGISTIC", ALL, (0.0,), steps=2)
@case("TANH", ALL, (-1.0,), steps=2)
def squashing(f, name, low):
    return f.op(name, [f.input(2, 9)], f.tensor(2, 9, low=low, high=1.0))


@case("LEAKY_RELU", SIGNED, ("LeakyRelu", {"alpha": 0.3}))
@case("GELU", BYTES, ("Gelu", {"approximate": True}), ("Gelu", {}))
def with_a_parameter(f, name, options, fields):
    return f.op(name, [f.input(2, 7)], f.tensor(2, 7), options, **fields)


@case("ADD SUB MUL", ALL, (RELU,), (RELU_N1_TO_1,))
@case("DIV", FLOAT, (RELU6,))
def fused(f, name, activation):
    inputs = [f.input(2, 3, 4), f.input(3, 1, low=-2.0, high=2.0)]
    fields = {"potScaleInt16": False} if name in ("ADD", "SUB") else {}
    output = f.tensor(2, 3, 4, low=-6.0, high=7.0)
    return f.op(name, inputs, output, name.title(), fusedActivationFunction=activation, **fields)


@case("MAXIMUM MINIMUM", ALL)
@case("SQUARED_DIFFERENCE", BYTES)
@case("FLOOR_DIV FLOOR_MOD", FLOAT)
@case("POW", FLOAT, positive=True)
def binary(f, name):
    return f.op(name, [f.input(2, 5), f.input(5)], f.tensor(2, 5))


@case("FLOOR_DIV FLOOR_MOD", FLOAT)
def of_integers(f, name):
    x = f.op("CAST", [f.input(2, 4)], f.raw([2, 4], "int32"))
    return f.op(name, [x, f.integers([2, -2, 3, -3])], f.raw([2, 4], "int32"))


@case("ADD_N", FLOAT)
def several(f, name):
    return f.op(name, [f.input(2, 5) for _ in range(3)], f.tensor(2, 5))


@case("PRELU", BYTES)
def slopes(f, name):
    return f.op(name, [f.input(1, 3, 3, 4), f.weights(1, 1, 4)], f.tensor(1, 3, 3, 4))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", BYTES)
def comparison(f, name):
    x = f.input(3, 5)
    return f.op(name, [x, f.op("MAXIMUM", [x, f.input(5)], f.tensor(3, 5))], f.raw([3, 5], "bool"))


@case("LOGICAL_AND LOGICAL_OR", FLOAT, (2,))
@case("LOGICAL_NOT", FLOAT, (1,))
def logic(f, name, count):
    return f.op(name, [f.input(6, dtype="bool") for _ in range(count)], f.raw([6], "bool"))


@case("SELECT_V2", BYTES, ([1, 3],))
@case("SELECT", FLOAT, ([4],), ([4, 3],))
def choice(f, name, shape):
    a, b = f.input(4, 3), f.input(4, 3)
    return f.op(name, [f.input(*shape, dtype="bool"), a, b], f.tensor(4, 3))


@case("CAST", FLOAT)
def to_integers(f, name):
    return f.op(name, [f.input(9)], f.raw([9], "int32"))


@case("QUANTIZE DEQUANTIZE", ["int8", "uint8", "int16"])
def float_ends(f, _):
    x = f.op("QUANTIZE", [f.input(2, 9, dtype="float32")], f.tensor(2, 9))
    return f.op("DEQUANTIZE", [x], f.raw([2, 9], "float32"))


@case("QUANTIZE", ["int8"], ("uint8", 0.02, 128), ("int16", 0.001, 0))
@case("QUANTIZE", ["int16"], ("int32", 3e-5, 0))
def other_type(f, name, *kind):
    return f.op(name, [f.input(2, 9)], f.raw([2, 9], *kind))


@case("SOFTMAX", ALL, (1.0,), (0.6,), steps=4)
def softmax(f, name, beta):
    return f.op(name, [f.input(3, 6)], f.tensor(3, 6, low=0.0, high=1.0), "Softmax", beta=beta)


@case("LOG_SOFTMAX", BYTES)
def log_softmax(f, name):
    y = f.raw([3, 6], "int8", 1 / 16, 127) if f.is_integer else f.tensor(3, 6)
    return f.op(name, [f.input(3, 6)], y, "LogSoftmax")


@case("L2_NORMALIZATION", BYTES)
def normalization(f, name):
    return f.op(name, [f.input(3, 6)], f.tensor(3, 6, low=-1.0, high=1.0), "L2Norm")


@case(
    "MEAN SUM REDUCE_MAX REDUCE_MIN", SIGNED, ([1, 2], True, [1, 1, 1, 3]), ([-1], False, [1, 2, 4])
)
@case("REDUCE_PROD", FLOAT, ([1], False, [1, 4, 3]))
def reduction(f, name, axes, keeps, shape):
    inputs = [f.input(1, 2, 4, 3), f.integers(axes)]
    return f.op(name, inputs, f.tensor(*shape), "Reducer", keepDims=keeps)


@case("REDUCE_ALL REDUCE_ANY", FLOAT)
def reduction_of_bools(f, name):
    inputs = [f.input(6, 2, dtype="bool"), f.integers([1])]
    return f.op(name, inputs, f.raw([6], "bool"), "Reducer")


@case("ARG_MAX ARG_MIN", BYTES)
def ranking(f, name):
    options = name.title().replace("_", "")
    return f.op(name, [f.input(3, 6), f.integers([1])], f.raw([3], "int32"), options, outputType=2)


@case("CUMSUM", FLOAT, (False, False), (True, True))
def running_sum(f, name, exclusive, reverse):
    inputs = [f.input(3, 6), f.integers(1)]
    return f.op(name, inputs, f.tensor(3, 6), "Cumsum", exclusive=exclusive, reverse=reverse)


def sizes(padding, stride, span):
    return [-(-(size - (span - 1) * padding) // stride) for size in (8, 7)]


@case("CONV_2D", ALL, (SAME, 2, 1, RELU6, 4), (VALID, 1, 2, RELU, 4))
@case("CONV_2D", BYTES, (SAME, 1, 1, 0, 2))
@case("DEPTHWISE_CONV_2D", ALL, (SAME, 2, 1, RELU, 1), (SAME, 1, 2, 0, 1))
def convolution(f, name, padding, stride, dilation, activation, depth):
    x, is_full = f.input(1, 8, 7, 4), name == "CONV_2D"
    weights = f.weights(8, 3, 3, depth, axis=0) if is_full else f.weights(1, 3, 3, 8, axis=3)
    y = f.tensor(1, *sizes(padding, stride, 2 * dilation + 1), 8, low=-8.0, high=9.0)
    return f.op(
        name, [x, weights, f.bias(8, x, weights)], y, "Conv2D" if is_full else "DepthwiseConv2D",
        padding=padding, strideH=stride, strideW=stride, dilationHFactor=dilation,
        dilationWFactor=dilation, fusedActivationFunction=activation,
        **{} if is_full else {"depthMultiplier": 2},
    )  # fmt: skip


@case(
    "TRANSPOSE_CONV",
    SIGNED,
    (SAME, 3, [6, 8]),
    (VALID, 3, [7, 9]),
    (SAME, 1, [6, 8]),
    (SAME, 4, [5, 7]),
)
def transposed(f, name, padding, taps, size):
    x, weights = f.input(1, 3, 4, 2), f.weights(5, taps, taps, 2, axis=0)
    inputs = [f.integers([1, *size, 5]), weights, x, f.bias(5, x, weights)]
    y = f.tensor(1, *size, 5, low=-8.0, high=9.0)
    return f.op(name, inputs, y, "TransposeConv", padding=padding, strideH=2, strideW=2)


@case("AVERAGE_POOL_2D MAX_POOL_2D", ALL, (SAME, 2), (VALID, 1))
@case("L2_POOL_2D", FLOAT, (SAME, 2))
def pool(f, name, padding, stride):
    return f.op(
        name, [f.input(1, 8, 7, 2)], f.tensor(1, *sizes(padding, stride, 3), 2), "Pool2D",
        padding=padding, strideH=stride, strideW=stride, filterHeight=3, filterWidth=3,
        fusedActivationFunction=RELU,
    )  # fmt: skip


@case("FULLY_CONNECTED", ALL, (None, False, True), (0, True, False))
def dense(f, name, axis, keeps, has_bias):
    x, weights = f.input(1, 3, 8), f.weights(5, 8, axis=axis)
    inputs = [x, weights, f.bias(5, x, weights) if has_bias else -1]
    y = f.tensor(*[1, 3, 5][not keeps :], low=-8.0, high=9.0)
    return f.op(name, inputs, y, "FullyConnected", keepNumDims=keeps)


@case("DEQUANTIZE", FLOAT, ("float16",), ("int8",))
def small_weights(f, name, dtype):
    weights = f.op(name, [f.weights(5, 1, 2, 4, axis=0, dtype=dtype)], f.tensor(5, 1, 2, 4))
    inputs = [x := f.input(1, 3, 3, 4), weights, f.bias(5, x, weights)]
    return f.op("CONV_2D", inputs, f.tensor(1, 3, 3, 5), "Conv2D", strideH=1, strideW=1)


@case("BATCH_MATMUL", BYTES, (False, True), (True, False))
def product(f, name, turns_a, turns_b):
    a, b = (
        f.input(2, *[3, 4][:: -1 if turns_a else 1]),
        f.input(1, *[4, 5][:: -1 if turns_b else 1]),
    )
    y = f.tensor(2, 3, 5, low=-30.0, high=30.0)
    return f.op(name, [a, b], y, "BatchMatMul", adjX=turns_a, adjY=turns_b)


@case("RESIZE_BILINEAR", BYTES, (False, False), (True, False), (False, True))
@case("RESIZE_NEAREST_NEIGHBOR", BYTES, (False, False), (True, False), (False, True))
def resize(f, name, aligns, halves):
    inputs, options = [f.input(1, 3, 8, 2), f.integers([7, 5])], name.title().replace("_", "")
    y = f.tensor(1, 7, 5, 2)
    return f.op(name, inputs, y, options, alignCorners=aligns, halfPixelCenters=halves)


@case("RESHAPE", ALL, ([[4, -1]], [4, 6]))
@case("EXPAND_DIMS", BYTES, ([1], [2, 1, 1, 3, 4]))
@case("SQUEEZE", BYTES, ([], [2, 3, 4], "Squeeze"))
@case("TRANSPOSE", BYTES, ([[3, 0, 2, 1]], [4, 2, 3, 1]))
@case("BROADCAST_TO", BYTES, ([[2, 5, 3, 4]], [2, 5, 3, 4]))
@case("TILE", BYTES, ([[1, 2, 1, 2]], [2, 2, 3, 8]))
@case("SLICE", BYTES, ([[1, 0, 1, 0], [1, -1, 2, -1]], [1, 1, 2, 4]))
@case("REVERSE_V2", BYTES, ([[2]], [2, 1, 3, 4]))
@case("PAD", ALL, ([[[0, 0], [1, 2], [0, 1], [0, 0]]], [2, 4, 4, 4]))
@case(
    "MIRROR_PAD",
    BYTES,
    *[
        ([[[0, 0], [0, 0], [2, 1], [0, 3]]], [2, 1, 6, 7], "MirrorPad", {"mode": mode})
        for mode in (0, 1)
    ],
)
@case("GATHER", BYTES, ([[[2, 0]]], [2, 1, 1, 2, 4], "Gather", {"axis": 2}))
@case("GATHER_ND", BYTES, ([[[1, 0, 2], [0, 0, 1]]], [2, 4]))
@case("DEPTH_TO_SPACE", BYTES, ([], [2, 2, 6, 1], "DepthToSpace", {"blockSize": 2}))
@case("BATCH_TO_SPACE_ND", BYTES, ([[1, 2], [[0, 0], [1, 1]]], [1, 1, 4, 4]))
@case("SPACE_TO_BATCH_ND", BYTES, ([[2, 2], [[1, 0], [2, 1]]], [8, 1, 3, 4]))
@case(
    "STRIDED_SLICE", BYTES,
    ([[0, 0, -1, 3], [9, 1, 0, 0], [1, 1, -1, -2]], [2, 1, 3, 2], "StridedSlice", {"endMask": 12}),
    ([[-1, 0, 1], [0, 1, 3], [1, 1, 1]], [2, 4], "StridedSlice", {"shrinkAxisMask": 3}),
    ([[0, 1], [0, 3], [1, 1]], [2, 1, 3, 2], "StridedSlice", {"ellipsisMask": 1}),
)  # fmt: skip
def movement(f, name, constants, shape, options=None, fields=None):
    inputs = [f.input(2, 1, 3, 4), *map(f.integers, constants)]
    return f.op(name, inputs, f.tensor(*shape), options, **fields or {})


@case("SPACE_TO_DEPTH", BYTES)
def to_depth(f, name):
    return f.op(name, [f.input(1, 4, 2, 3)], f.tensor(1, 2, 1, 12), "SpaceToDepth", blockSize=2)


@case("PADV2", BYTES)
def pad_with_a_value(f, name):
    inputs = [f.input(2, 3), f.integers([[1, 0], [0, 2]]), f.tensor(1, data=[3])]
    return f.op(name, inputs, f.tensor(3, 5))


@case("SHAPE FILL BROADCAST_ARGS", FLOAT)
def shapes(f, _):
    shape = f.op("SHAPE", [x := f.input(2, 1)], f.raw([2], "int32"), "Shape", outType=2)
    shape = f.op("BROADCAST_ARGS", [shape, f.integers([3])], f.raw([2], "int32"))
    filled = f.op("FILL", [shape, f.tensor(data=1.5)], f.tensor(2, 3))
    return f.op("MAXIMUM", [x, filled], f.tensor(2, 3))


@case("EMBEDDING_LOOKUP", FLOAT)
def embedding(f, name):
    return f.op(name, [f.input(4, dtype="int32"), f.weights(3, 5)], f.tensor(4, 5))


@case("CONCATENATION", ALL, ("Concatenation", [2, 6], {}))
@case("PACK", BYTES, ("Pack", [2, 3, 2], {"valuesCount": 2}))
def joining(f, name, options, shape, fields):
    return f.op(name, [f.input(2, 3), f.input(2, 3)], f.tensor(*shape), options, axis=-1, **fields)


@case("SPLIT SPLIT_V UNPACK", BYTES)
def parting(f, name):
    x, axis = f.input(2, 6), f.integers(-1)
    if name == "UNPACK":
        return f.op(name, [x], [f.tensor(6), f.tensor(6)], "Unpack", num=2, axis=0)
    if name == "SPLIT":
        return f.op(name, [axis, x], [f.tensor(2, 3), f.tensor(2, 3)], "Split", numSplits=2)
    inputs = [x, f.integers([-1, 2]), axis]
    return f.op(name, inputs, [f.tensor(2, 4), f.tensor(2, 2)], "SplitV", numSplits=2)


@case("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", BYTES)
def history(f, _):
    """The last three frames, which start as other values than zero."""

    def handle():
        return f.op("VAR_HANDLE", [], f.raw([], "resource"), "VarHandle", sharedName="past")

    f.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    past = f.op("READ_VARIABLE", [variable := handle()], f.tensor(2, 3))
    window = f.op("CONCATENATION", [past, f.input(1, 3)], f.tensor(3, 3), "Concatenation")
    kept = f.op("SLICE", [window, f.integers([1, 0]), f.integers([2, 3])], f.tensor(2, 3))
    f.op("ASSIGN_VARIABLE", [variable, kept], [])
    f.new_graph()
    f.op("ASSIGN_VARIABLE", [handle(), f.tensor(2, 3, data=np.arange(6) - 2)], [])
    return window


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", BYTES, (False, 0.0), (True, 0.7), steps=3)
def lstm(f, name, time_major, clip):
    x, batch = f.input(4, 2, 3), 2 if time_major else 4
    fed, kept = ([f.weights(5, depth) for _ in range(4)] for depth in (3, 5))
    hidden = f.tensor(batch, 5, low=-1.0, high=0.9, variable=True)
    kind = ("int16", 2.0**-11) if f.is_integer else ("float32",)
    states = [hidden, f.raw([batch, 5], *kind, variable=True)]
    inputs = [
        x,
        *fed,
        *kept,
        -1,
        -1,
        -1,
        *(f.bias(5, x, w) for w in fed),
        -1,
        -1,
        *states,
        *[-1] * 4,
    ]
    inner = [*(f.raw([0], "float32") for _ in range(4)), f.tensor(0, low=-1.0, high=0.9)]
    return f.op(
        name, inputs, f.tensor(4, 2, 5, low=-1.0, high=0.9), "UnidirectionalSequenceLSTM",
        inner if f.is_integer else None, fusedActivationFunction=TANH, cellClip=clip,
        timeMajor=time_major,
    )  # fmt: skip


@case("SVDF", BYTES, (1,), (2,))
def svdf(f, name, rank):
    kind = ("int16", 2.0**-11) if f.is_integer else ("float32",)
    x, state = f.input(2, 6), f.raw([2, 4 * rank * 3], *kind, variable=True)
    timing = f.weights(4 * rank, 3, dtype=kind[0])
    inputs = [x, f.weights(4 * rank, 6), timing, f.bias(4, state, timing), state]
    y = f.tensor(2, 4, low=-9.0, high=12.0)
    return f.op(name, inputs, y, "SVDF", rank=rank, fusedActivationFunction=RELU)


@pytest.mark.parametrize(("make", "name", "numbers", "variant", "tolerance"), CASES)
def test_an_operator_follows_litert(make, name, numbers, variant, tolerance, tmp_path):
    file = File(numbers)
    assert_follows_litert(file.save(tmp_path, make(file, name, *variant)), **tolerance)


def test_every_operator_has_a_case():
    assert set(TRANSLATORS) == SEEN
