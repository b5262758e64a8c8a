import numpy as np
import pytest

from integer.lowered import DTYPES, STYLES, applied, format_for, lowered
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, Quant
from onnx2mcu.lowering import Format, keeps_format

every_format = pytest.mark.parametrize(
    ("dtype", "style"), [(dtype, style) for dtype in DTYPES for style in STYLES], ids=str
)
Q15 = Format(INT16, Quant.of(2.0**-15))
PADDED = Window((3, 2), (2, 1), before=(1, 0), after=(1, 1))
BLEND = np.array([[0, 1], [1, 2], [4, 5], [3, 3]])


def normal(*shape, seed=0):
    values = np.random.default_rng(seed).normal(0.3, 1, shape)
    return values * np.linspace(1, 0.5, shape[-1])


OPERATORS = {
    "flatten": ops.Reshape((2, 120)),
    "split_channels": ops.Reshape((60, 2, 2)),
    "transpose": ops.Transpose((0, 3, 1, 2)),
    "slice": ops.Slice((0, 1, 0, 3), (1, 2, 1, -2), (2, 2, 5, 2)),
    "pad": ops.Pad((0, 1, 0, 0), (0, 0, 2, 0)),
    "pad_channels": ops.Pad((0, 1, 0, 1), (0, 0, 0, 2), 0.5),
    "max_pool": ops.MaxPool(PADDED),
    "mean_pool": ops.MeanPool(PADDED, np.arange(2, 17).reshape(3, 5)),
    "global_mean": ops.Reduce("mean", (1, 2)),
    "sum_of_channels": ops.Reduce("sum", (3,)),
    "max": ops.Reduce("max", (1, 2)),
    "min_of_channels": ops.Reduce("min", (0, 3)),
    "cumulative_sum": ops.CumSum(1),
    "linear": ops.Resample(
        1, BLEND, np.array([[0.7, 0.3], [0.25, 0.75], [1, 0], [0.5, 0.5]], FLOAT)
    ),
    "overshoot": ops.Resample(1, BLEND, np.array([[1.2, -0.2], [0, 0], [1, 1], [0.1, 0]], FLOAT)),
}


@every_format
@pytest.mark.parametrize("name", OPERATORS)
def test_one_input(name, dtype, style):
    result = lowered(applied(OPERATORS[name]), [normal(2, 6, 5, 4)], dtype, style)
    # These first round an int16 input to one symmetric scale, at a cost of up to a step of that.
    rounds_twice = dtype == INT16 and (style == "channels" or name == "overshoot")
    (x,), (y,) = result.graph.inputs, result.graph.outputs
    coarse = Format.covering(Format.of(x).magnitude).quant.scale / y.quant.scale.min()
    assert result.error <= (2.6 if name == "linear" else 0.76) + rounds_twice * 2 * coarse


def test_selections_keep_their_format_and_sums_do_not():
    builder = Builder()
    x = builder.input((2, 6, 5, 4), FLOAT)
    kept = {name for name, op in OPERATORS.items() if keeps_format(builder.add(op, x).producer)}
    assert kept == {
        "flatten", "split_channels", "transpose", "slice", "pad", "max_pool", "max",
        "min_of_channels", "linear",
    }  # fmt: skip


@every_format
@pytest.mark.parametrize("axis", [0, 1])
def test_concat_with_a_constant(axis, dtype, style):
    def make(builder, a, b):
        return builder.add(ops.Concat(axis), a, constant(normal(3, 3, seed=2), FLOAT), b)

    assert lowered(make, [normal(3, 3), 5 * normal(3, 3, seed=1)], dtype, style).error <= 0.76


@every_format
def test_an_embedding_is_stored_in_integers(dtype, style):
    def make(builder, indices):
        return builder.add(ops.Gather(0), constant(normal(9, 4), FLOAT), indices)

    assert lowered(make, [np.arange(-9, 9, dtype=INT32)], dtype, style).error <= 0.76


@every_format
def test_arg_max(dtype, style):
    result = lowered(applied(ops.ArgReduce(1)), [normal(40, 5)], dtype, style)
    assert result.error == 0


@pytest.mark.parametrize("style", ["exponent", "free"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("side", ["neither", "left", "right"])
def test_matmul(side, dtype, style):
    operands = [normal(2, 5, 300), normal(1, 300, 6, seed=1)]
    fixed = {"left": 0, "right": 1}.get(side)

    def make(builder, *inputs):
        inputs = list(inputs)
        if fixed is not None:
            inputs[fixed] = constant(operands[fixed], FLOAT)
        return builder.add(ops.MatMul(), *inputs)

    limit = 0.76 if fixed is None or dtype == INT8 else 2
    assert lowered(make, operands, dtype, style).error <= limit


def test_matmul_recovers_dequantized_weights():
    stored = np.random.default_rng(0).integers(-100, 100, (40, 6))
    weights = constant(stored * np.linspace(0.01, 0.03, 6), FLOAT)
    result = lowered(lambda b, x: b.add(ops.MatMul(), x, weights), [normal(5, 40)], INT8, "free")
    assert np.array_equal(result.graph.nodes[0].inputs[1].data, stored)


@pytest.mark.parametrize("style", ["exponent", "free"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("count", "size"), [(1, 1), (2, 3), (12, 0.01), (12, 5), (12, 300), (3000, 4)]
)
def test_softmax_is_within_a_step_of_int16(count, size, dtype, style):
    result = lowered(applied(ops.Softmax(1)), [size * normal(30, count)], dtype, style, Q15)
    assert result.error <= 1.2
    assert result.table_bytes <= 1100


@every_format
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("axis", [0, 2])
def test_softmax_along_any_axis(axis, log, dtype, style):
    result = lowered(applied(ops.Softmax(axis, log)), [3 * normal(7, 9, 5)], dtype, style)
    assert result.error <= (12 if (dtype, style) == (INT16, "channels") else 1.2)


@pytest.mark.parametrize("style", ["exponent", "free"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes", "size"),
    [
        ((9, 32), (1,), 1),
        ((9, 2), (1,), 1),
        ((1, 7, 7, 3), (1, 2), 50),
        ((4, 16), (1,), 1e-3),
        ((1, 40000), (1,), 1),
    ],
)
def test_normalize(shape, axes, size, center, dtype, style):
    op = ops.Normalize(axes, 1e-5, center)
    assert lowered(applied(op), [size * normal(*shape)], dtype, style).error <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("epsilon", [1e-12, 1e-5])
def test_normalize_of_flat_and_extreme_rows(epsilon, dtype):
    x = np.array([[3.0] * 8, [0] * 8, [-4, 4] * 4, [-4] * 7 + [4], [4] * 7 + [3.9]])
    output = format_for(x, INT8, "exponent")
    assert lowered(applied(ops.Normalize((1,), epsilon)), [x], dtype, "free", output).error <= 0.8


def test_a_product_has_no_integer_form():
    assert lowered(applied(ops.Reduce("prod", (1,))), [normal(3, 4)], INT8, "free") is None
