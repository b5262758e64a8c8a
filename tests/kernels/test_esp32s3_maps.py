"""The ESP32-S3 takes the long factors of an Add or a Mul digit by digit, and stays exact."""

from kernels.conv_cases import Cases
from kernels.forcing import forced
from onnx2mcu.ir.expr import arg, call, cast, clamp
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.types import INT8, INT16, INT64, limits
from support.c import compile_graph
from support.emulators import assert_same_on_emulator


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


def test_random_sums_and_products(tmp_path):
    cases = Cases(0)
    graph = cases.builder.graph(*(random_map(cases, is_product=i % 2) for i in range(40)))
    with forced("esp32s3"):
        folder = compile_graph(graph, tmp_path, cases.samples()[:2], target="esp32s3")
    assert [layer["kernel"] for layer in folder.manifest["layers"]].count("esp32s3/map") >= 34
    assert_same_on_emulator(folder)
