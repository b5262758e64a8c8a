import numpy as np
import pytest

from integer.lowered import DTYPES, STYLES, format_for, lowered, mapped
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.expr import call, clamp, where
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, INT64, Quant
from onnx2mcu.lowering import Format, requantize

every_format = pytest.mark.parametrize(
    ("dtype", "style"), [(dtype, style) for dtype in DTYPES for style in STYLES], ids=str
)


def spread(low, high, seed=0, shape=(1500, 4)):
    """Channels of unlike ranges."""
    values = np.random.default_rng(seed).uniform(low, high, shape)
    return values * np.linspace(1, 0.4, shape[-1])


def relu(x):
    return call("max", x, 0)


def sigmoid(x):
    return call("sigmoid", x)


def times(a, b):
    return call("mul", a, b)


def plus(a, b):
    return call("add", a, b)


def minus(a, b):
    return call("sub", a, b)


CURVES = {
    "sigmoid": (sigmoid, -12, 12),
    "tanh": (lambda x: call("tanh", x), -30, 30),
    "silu": (lambda x: times(x, sigmoid(x)), -8, 8),
    "hard_swish": (lambda x: times(x, clamp(plus(times(x, 1 / 6), 0.5), 0, 1)), -7, 7),
    "gelu": (lambda x: times(times(x, 0.5), plus(call("erf", times(x, 0.7071)), 1)), -5, 5),
    "elu": (lambda x: where(call("less", x, 0), call("expm1", x), x), -4, 3),
    "exp": (lambda x: call("exp", x), -10, 2),
    "sin": (lambda x: call("sin", x), -7, 7),
    "sqrt": (lambda x: call("sqrt", x), 0, 9),
    "log": (lambda x: call("log", plus(x, 1e-3)), 0, 50),
    "reciprocal": (lambda x: call("div", 1.0, x), 0.05, 4),
}
LINES = {
    "relu": relu,
    "clip": lambda x: clamp(x, -0.7, 1.3),
    "leaky_relu": lambda x: where(call("less", x, 0), times(x, 0.1), x),
    "scale": lambda x: plus(call("div", x, -3), 0.25),
    "abs": lambda x: call("abs", x),
    "hard_sigmoid": lambda x: clamp(plus(times(x, 0.2), 0.5), 0, 1),
    "square": lambda x: call("pow", x, 2),
}
PAIRS = {
    "add_relu": lambda a, b: relu(plus(a, b)),
    "sub": minus,
    "mul": times,
    "min": lambda a, b: call("min", a, b),
    "squared_difference": lambda a, b: call("pow", minus(a, b), 2),
    "div": lambda a, b: call("div", a, plus(call("abs", b), 0.5)),
    "gate": lambda a, b: times(sigmoid(a), call("tanh", b)),
    "function_of_sum": lambda a, b: sigmoid(plus(a, b)),
    "blend": lambda a, b: plus(times(minus(1.0, sigmoid(a)), b), times(sigmoid(a), a)),
    "sum_of_relus": lambda a, b: plus(relu(a), relu(b)),
    "magnitude": lambda a, b: call("sqrt", plus(plus(times(a, a), times(b, b)), 1)),
}


@pytest.mark.parametrize("style", ["exponent", "free"])
@pytest.mark.parametrize("name", CURVES)
def test_a_function_of_int8_is_one_exact_table(name, style):
    function, low, high = CURVES[name]
    result = lowered(mapped(function), [spread(low, high)], INT8, style)
    assert result.error <= 0.501
    assert result.functions == ["sub", "lookup"]
    assert result.table_bytes == 256


@pytest.mark.parametrize("style", ["exponent", "free"])
@pytest.mark.parametrize("name", CURVES)
def test_a_function_of_int16_is_a_small_table_within_a_step(name, style):
    function, low, high = CURVES[name]
    result = lowered(mapped(function), [spread(low, high)], INT16, style)
    assert result.error <= 1.26
    assert result.table_bytes <= 4200
    assert all(step.dtype != INT64 for step in result.steps)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["sigmoid", "silu", "hard_swish", "sin"])
def test_a_function_with_a_scale_for_each_channel(name, dtype):
    function, low, high = CURVES[name]
    result = lowered(mapped(function), [spread(low, high)], dtype, "channels")
    assert result.error <= (0.8 if dtype == INT8 else 5)


@every_format
@pytest.mark.parametrize("name", LINES)
def test_piecewise_linear_functions(name, dtype, style):
    result = lowered(mapped(LINES[name]), [spread(-3, 4)], dtype, style)
    assert result.error <= 0.77
    assert dtype == INT8 or not result.table_bytes


@every_format
@pytest.mark.parametrize("name", PAIRS)
def test_functions_of_two_tensors(name, dtype, style):
    result = lowered(mapped(PAIRS[name]), [spread(-3, 4), spread(-2, 2, seed=1)], dtype, style)
    assert result.error <= (0.8 if dtype == INT8 else 5)


def test_an_int8_residual_add_rounds_once_in_32_bits():
    result = lowered(mapped(PAIRS["add_relu"]), [spread(-3, 4), spread(0, 5, 1)], INT8, "free")
    assert result.error <= 0.501
    assert sorted(result.functions) == ["add", "add", "max", "min", "mul", "mul", "shr"]
    assert all(step.dtype != INT64 for step in result.steps)


@every_format
def test_broadcasting_and_constants_for_each_channel(dtype, style):
    gain, slope = (constant([row], FLOAT) for row in ([2, -1, 0, 0.01], [0.1, 0, -0.5, 3]))

    def function(x, y, gain, slope):
        value = plus(times(x, gain), y)
        return where(call("less", x, 0), times(value, slope), value)

    inputs = [spread(-3, 3), spread(-1, 1, shape=(1, 4))]
    assert lowered(mapped(function, gain, slope), inputs, dtype, style).error <= 0.77


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("masked", [-np.inf, -1e9, np.finfo(FLOAT).min])
@pytest.mark.parametrize("form", ["add", "where"])
def test_a_mask_saturates_and_leaves_the_rest_alone(form, masked, dtype):
    x, keep = spread(-3, 3), np.array([[True, False, True, False]])
    make = mapped(plus, constant(np.where(keep, 0, masked), FLOAT))
    if form == "where":
        make = mapped(lambda x, keep: where(keep, x, masked), constant(keep))
    result = lowered(make, [x], dtype, "free", format_for(x * 4, dtype, "exponent"))
    assert result.error <= 0.76
    assert np.all(result.got[:, 1::2] == np.iinfo(dtype).min)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("masked", [-1e4, -1e9, -1e38])
def test_a_mask_that_arrives_at_run_time(masked, dtype):
    x, mask = spread(-3, 3), np.where(spread(-1, 1, seed=1) > 0, masked, 0)
    result = lowered(mapped(plus), [x, mask], dtype, "free", format_for(x * 4, dtype, "free"))
    assert result.error <= 0.76
    assert np.array_equal(result.got == np.iinfo(dtype).min, mask < 0)


def test_a_constant_that_is_not_a_number_has_no_integer_form():
    make = mapped(plus, constant([[1, np.nan, 0, 2]], FLOAT))
    assert lowered(make, [spread(-1, 1)], INT16, "free") is None


@every_format
@pytest.mark.parametrize("name", ["less", "less_equal", "equal"])
@pytest.mark.parametrize("edge", [0.0, 0.7, np.inf])
def test_comparisons_are_exact(edge, name, dtype, style):
    x = np.where(spread(-1, 1, seed=3) > 0.3, 0, spread(-2, 2))
    assert lowered(mapped(lambda x: call(name, x, edge)), [x], dtype, style).error == 0


@every_format
def test_conditions_and_plain_integers_at_run_time(dtype, style):
    def function(x, keep, count):
        return where(keep, plus(x, ex.cast(count, FLOAT)), -1.5)

    count = spread(0, 9, seed=2).astype(np.uint8)
    inputs = [spread(-3, 3), spread(-1, 1, seed=1) > 0, count]
    assert lowered(mapped(function), inputs, dtype, style).error <= 0.76


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "sign", "truncate"])
def test_steps_of_int16_need_no_table(name):
    def function(x):
        return ex.cast(x, INT32) if name == "truncate" else call(name, x)

    x = np.rint(spread(-60, 60) * 4) / 4
    result = lowered(mapped(function), [x], INT16, "exponent")
    assert (result.error, result.table_bytes) == (0, 0)


def test_what_has_no_integer_form_is_left_alone():
    inputs = [spread(1, 2), spread(1, 2, seed=1)]
    assert lowered(mapped(lambda a, b: call("pow", a, b)), inputs, INT8, "free") is None


def test_what_would_be_inaccurate_is_left_alone():
    def ratio(a, b):
        return call("div", call("exp", a), call("exp", b))

    a = spread(-40, 40)
    assert lowered(mapped(ratio), [a, a + spread(-1, 1, seed=1)], INT16, "free") is None


def test_requantizing_exponents_is_a_shift_that_rounds_half_up():
    builder = Builder()
    x = builder.input((5,), INT16, Quant.of(2.0**-4))
    assert requantize(builder, x, Format(INT16, Quant.of(2.0**-4))) is x
    graph = builder.graph(requantize(builder, x, Format(INT8, Quant.of(2.0**-2, 1))))
    assert "mul" not in [step.function for step in ex.walk(graph.nodes[0].op.expr)]
    (got,) = run_graph(graph, [np.array([-32768, -6, -2, 2, 32767], INT16)])
    assert got.tolist() == [-128, 0, 1, 2, 127]
