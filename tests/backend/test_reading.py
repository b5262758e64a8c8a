"""The generated C is fit for people to read."""

import re
from itertools import product

import pytest

from onnx2mcu import passes
from onnx2mcu.backend.index import Index
from onnx2mcu.codegen import generate
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Origin
from onnx2mcu.ir.ops import Softmax
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.options import Options
from support.c import as_model
from support.random_graphs import float_graph, integer_network

TARGETS = ("portable", "esp32c3", "esp32", "cortex-m4")
IDLE = re.compile(r"[\w)\]] (?:\* [01]|[-+] 0)(?![\w.])|[(\[=,] ?(?:[01] \*|0 \+) ")
COUNTED = re.compile(r"for \(int (\w+) = (\d+); \1 < (\d+); \1(?:\+\+| \+= (\d+))")


def source_of(graph, **options):
    return generate(as_model(graph), "net", Options(**options), b"", {}).files["net.c"].decode()


def noise_in(source):
    for line in re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL).splitlines():
        loop = COUNTED.search(line)
        if IDLE.search(line) or (loop and int(loop[3]) - int(loop[2]) <= int(loop[4] or 1)):
            yield line.strip()


def test_noise_is_recognised():
    lines = ["a[i * 1] = b;", "p = q + 0;", "for (int n = 0; n < 4; n += 4) {"]
    assert list(noise_in("\n".join([*lines, "a[i * 16] = b * 1.5f + 0x10;"]))) == lines


@pytest.mark.parametrize("seed", range(32))
def test_no_idle_arithmetic_and_no_loop_of_one_turn(seed):
    graph = passes.finish(integer_network(seed) if seed % 2 else passes.prepare(float_graph(seed)))
    options = {
        "target": TARGETS[seed // 2 % len(TARGETS)],
        "optimize": ("speed", "ram")[seed // 8 % 2],
    }
    assert list(noise_in(source_of(graph, **options))) == []


def test_layers_get_short_and_distinct_names():
    builder = Builder()
    x = builder.input((2, 3), FLOAT)
    builder.origin = Origin(";".join(["model/block_7/attention/Softmax"] * 9))
    for axis in (0, 1, 0):
        x = builder.add(Softmax(axis), x)
    titles = re.findall(r'"(.*attention/Softmax.*)"', source_of(builder.graph(x)))
    assert len(set(titles)) == 3
    assert max(map(len, titles)) < 60


@pytest.mark.parametrize("code", ["i", "i - j", "i // 2", "(i) + (j)", "max(i, j)"])
def test_an_index_prints_its_value(code):
    for a, b, c in product((-2, -1, 0, 1, 3), repeat=3):
        printed = str((Index.of(code) + c) * a - Index.of("j") * b)
        names = {"i": 7, "j": 3}
        assert eval(printed, names) == (eval(code, names) + c) * a - 3 * b
        assert not IDLE.search(printed)
