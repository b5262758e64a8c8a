"""The vector units' layers that are not convolutions: as C on the host, and emulated."""

import pytest

from kernels.conv_cases import SAME, Cases
from kernels.forcing import forced
from onnx2mcu.backend.lanes.formula import formula_of
from onnx2mcu.ir import ops
from onnx2mcu.ir.expr import arg, call, cast, clamp
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.types import INT8, INT16, INT32, INT64, limits
from support.c import assert_same, compile_graph, reference, run_folder
from support.emulators import assert_same_on_emulator

on_both_chips = pytest.mark.parametrize("target", ["esp32s3", "esp32p4"])


def check(target, cases, outputs, path, fewest):
    with forced(target):
        graph = cases.builder.graph(*outputs)
        folder = compile_graph(graph, path, cases.samples()[:3], target=target)
    assert sum(layer["kernel"].startswith(target) for layer in folder.manifest["layers"]) >= fewest
    assert_same_on_emulator(folder)
    if target == "esp32p4":  # The twins are the same for both.
        assert_same(run_folder(folder, folder.samples), reference(folder.model, folder.samples))


def random_map(cases, is_product):
    """Two inputs about their zero points, with outputs that use their range."""
    types = [cases.pick(INT8, INT8, INT16) for _ in range(3)]
    a, b = (
        call("sub", cast(arg(i, types[i]), INT64), cases.pick(0, -128, cases.between(-128, 127)))
        for i in range(2)
    )
    bits, widths = cases.pick(0, 7, 15, 16, 22, 30), [8 * dtype.itemsize for dtype in types]
    bits *= not (is_product and INT16 in types[:2])
    m, n = (cases.between(2**bits // 2 + 1, 2**bits) for _ in range(2))
    total = call("add", call("mul", a, m), call("mul", b, -n))
    shift = bits + max(widths[:2]) - widths[2]
    if is_product:
        total, shift = call("mul", call("mul", a, b), m), bits + sum(widths[:2]) - widths[2] - 2
    shift, (least, most) = max(shift - cases.pick(0, 0, 2, 14), 0), limits(types[2])
    total = call("shr", call("add", total, (2 * cases.between(-99, 99) + 1 << shift) // 2), shift)
    expr = cast(clamp(total, cases.pick(least, -9), cases.pick(most, 99)), types[2])
    inputs = [cases.input((1, 4, 5, 16), dtype) for dtype in types[:2]]
    return cases.builder.add(Elementwise(expr), *inputs)


@on_both_chips
def test_random_sums_and_products(target, tmp_path):
    cases = Cases(0)
    outputs = [random_map(cases, is_product=i % 2) for i in range(40)]
    check(target, cases, outputs, tmp_path, 34)


def test_what_may_wrap_is_no_formula():
    a, b = (cast(arg(i, INT16), INT32) for i in range(2))
    assert formula_of(cast(call("shr", call("add", a, b), 1), INT16))
    assert not formula_of(cast(call("add", a, b), INT16))
    assert not formula_of(cast(clamp(call("mul", call("mul", a, b), 4), -99, 99), INT16))


@on_both_chips
def test_pools_copies_products_and_broadcasts(target, tmp_path):
    cases = Cases(3)
    add, new = cases.builder.add, cases.input
    outputs = [cases.pool(kind) for kind in ("max", "mean", "global mean") * 2]
    a, b = (cast(arg(i, INT8), INT32) for i in range(2))
    for dtype in INT8, INT16:
        x = new((1, 5, 7, 32), dtype)
        outputs += [add(ops.MaxPool(SAME), x), add(ops.Reduce("sum", (1, 2), INT32), x)]
        outputs += [add(ops.Concat(3), x, new((1, 5, 7, n), dtype)) for n in (16, 421)]
        outputs.append(add(ops.Slice((0, 0, 0, 16), (1, 1, 1, 1), (1, 5, 7, 16)), x))
    for depth, dtype, op in (
        (13, INT8, ops.MatMul(INT32, (-128, 5))),
        (150, INT16, ops.MatMul(INT64)),
    ):
        outputs.append(add(op, new((2, 3, depth), dtype), new((1, depth, 5), dtype)))
    for shape, other in ((1, 3, 4, 32), (1, 1, 1, 32)), ((1, 9, 1, 5),) * 2, ((6, 21), (1, 21)):
        gated = cast(clamp(call("shr", call("mul", call("add", a, 7), b), 6), -128, 127), INT8)
        outputs.append(add(Elementwise(gated), new(shape, INT8), new(other, INT8)))
    outputs.append(add(Elementwise(cast(call("mul", a, a), INT16)), new((1, 50), INT8)))
    check(target, cases, outputs, tmp_path, 20 if target == "esp32p4" else 11)
