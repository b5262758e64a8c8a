"""Unrolled blocks, copies by words, tables of a byte, and tiles of MatMul keep the bits."""

import math

import numpy as np
import pytest

from onnx2mcu.backend.plain.byte_tables import with_byte_tables
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, UINT8, limits
from support.c import assert_c_matches, assert_same, reference, run_in_c


def random_inputs(graph):
    random = np.random.default_rng(0)
    draw = lambda x: random.integers(*limits(x.dtype), x.shape, x.dtype, endpoint=True)  # noqa: E731
    return [[draw(x) for x in graph.inputs]]


def long_function(byte):
    value = ex.call("mul", ex.call("add", ex.cast(byte, INT32), 77), 12345)
    return ex.cast(ex.clamp(ex.call("shr", value, 13), -128, 127), INT8)


@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_a_function_of_a_byte_becomes_a_table_where_that_pays(dtype):
    root, every = long_function(ex.arg(0, dtype)), np.arange(256).astype(dtype)
    often, seldom = with_byte_tables(root, 10_000), with_byte_tables(root, 10)
    assert often.function == "lookup" and seldom.function != "lookup"
    np.testing.assert_array_equal(ex.evaluate(often, [every]), ex.evaluate(root, [every]))


def test_a_table_that_not_every_byte_reaches_is_left_alone():
    short = np.arange(100, dtype=INT8)
    root = ex.lookup(short, ex.call("add", ex.cast(ex.arg(0, UINT8), INT32), 1))
    assert with_byte_tables(root, 10_000).value is short


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_copies_on_and_off_word_boundaries(optimize):
    builder = Builder()
    x, odd = builder.input((1, 6, 5, 8), INT8), builder.input((1, 6, 5, 3), INT8)
    planes = builder.input((1, 3, 12, 16), INT8)
    results = [
        builder.add(ops.Slice((0, 1, 0, start), (1, 1, 1, 1), (1, 4, 5, 4)), x) for start in (2, 4)
    ]
    results += [builder.add(ops.Concat(3), *parts) for parts in ((x, x), (odd, x), (x, odd))]
    results += [builder.add(ops.Transpose((0, 2, 3, 1)), planes)]
    results += [builder.add(ops.Transpose((0, 2, 1, 3)), x)]
    graph = builder.graph(*results)
    assert_c_matches(graph, random_inputs(graph), optimize=optimize)


@pytest.mark.parametrize("target", ["esp32c3", "esp32"])
def test_matmul_with_tiles_that_overlap_and_zero_points(target):
    builder, results = Builder(), []
    for dtype, total, zeros in (
        (INT8, INT32, (-128, 3)),
        (INT8, INT32, (0, 0)),
        (INT16, INT64, (5, 0)),
    ):
        a, b = builder.input((2, 13, 6), dtype), builder.input((2, 6, 11), dtype)
        results.append(builder.add(ops.MatMul(total, zeros), a, b))
    graph = builder.graph(*results)
    assert_c_matches(graph, random_inputs(graph), target=target)


def test_roots_beside_every_kind_of_square():
    roots = [*range(1, 40), *(int(1.37**n) for n in range(12, 70)), math.isqrt(2**63 - 1) - 1]
    values = np.array([0, -5, *(r * r + d for r in roots for d in (-1, 0, r, 2 * r))], INT64)
    builder = Builder()
    x = builder.input(values.shape, INT64)
    graph = builder.graph(builder.add(ops.Elementwise(ex.call("isqrt", ex.arg(0, INT64))), x))
    assert_same(run_in_c(graph, [[values]]), reference(graph, [[values]]))
