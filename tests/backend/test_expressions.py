"""Every scalar function in C against numpy, at the edges of every type."""

import numpy as np
import pytest

from onnx2mcu.backend.c_syntax import c_number
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.types import BOOL, DTYPES, FLOAT, INT32, INT64, limits
from support.c import compile_graph, reference, run_in_c
from support.emulators import assert_same_on_emulator


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype == FLOAT:
        sizes = [0.0, 1e-30, 0.5, 1.0, 1.5, 2.5, 3.0, 127.9, 300.0, 7e4, 5e9, 1e20, np.inf]
        return np.array([*sizes, *(-x for x in sizes), np.nan], FLOAT)
    least, most = limits(dtype)
    values = {0, 1, 2, 3, 7, 100, -1, -2, -7, least, least + 1, most - 1, most}
    return np.array(sorted(v for v in values if least <= v <= most), dtype)


def applied(name, a, b):
    if name in ("shl", "shr"):
        b = ex.call("and", b, 7)
    return ex.call(name, *(a, b)[: ex.FUNCTIONS[name].arity])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_functions_and_casts(dtype):
    values, builder = edge_values(dtype), Builder()
    sample = [values[:, None], values[None, :]]
    a, b = (builder.input(x.shape, dtype) for x in sample)
    names = [name for name, function in ex.FUNCTIONS.items() if dtype.kind in function.kinds]
    outputs = [builder.map(lambda x, y, n=name: applied(n, x, y), a, b) for name in names]
    outputs += [builder.map(lambda x, t=other: ex.cast(x, t), a) for other in DTYPES]
    graph = builder.graph(*outputs)
    (got,), (wanted,) = run_in_c(graph, [sample]), reference(graph, [sample])
    for label, have, want in zip([*names, *DTYPES], got, wanted, strict=True):
        if want.dtype == FLOAT:
            np.testing.assert_allclose(have, want, rtol=1e-5, atol=1e-37, err_msg=str(label))
        else:
            np.testing.assert_array_equal(have, want, err_msg=str(label))


@pytest.mark.parametrize(
    ("value", "dtype", "text"),
    [
        (1, FLOAT, "1.0f"),
        (0.1, FLOAT, "0.1f"),
        (1e-20, FLOAT, "1e-20f"),
        (-np.inf, FLOAT, "-INFINITY"),
        (np.nan, FLOAT, "NAN"),
        (-(2**63), INT64, "INT64_MIN"),
        (2**40, INT64, "INT64_C(1099511627776)"),
    ],
)
def test_numbers_are_spelled_exactly(value, dtype, text):
    assert c_number(value, dtype) == text


@pytest.mark.parametrize("dtype", [INT32, INT64], ids=str)
def test_scaled_sums_with_round_constants_build_for_xtensa(dtype, tmp_path):
    builder, values = Builder(), edge_values(dtype)
    x = builder.input(values.shape, dtype)
    formulas = (
        lambda x: ex.call("add", ex.call("mul", x, 2), 16384),
        lambda x: ex.call("add", -32768, ex.call("shl", x, 3)),
        lambda x: ex.call("mul", ex.call("sub", x, 288), 8),
    )
    graph = builder.graph(*(builder.map(formula, x) for formula in formulas))
    assert_same_on_emulator(compile_graph(graph, tmp_path, [[values]], target="esp32"))
