import re

import numpy as np
import pytest

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.ops import Gather
from onnx2mcu.ir.types import FLOAT, INT32
from support.c import build_and_run, compile_graph
from support.models import compiled, small_cnn

MAIN = """#include <stdio.h>
#include "net.h"
int main(void) {
    static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ARENA_ALIGN)));
    int layer = 99;
    const int passed = net_self_test_in(arena, sizeof arena, &layer);
    printf("%d %d %d %d", net_self_test(), passed, layer, net_self_test_in(arena, 0, NULL));
}
"""


def verdict(folder):
    done = build_and_run(folder, MAIN)
    assert done.returncode == 0, done.stderr
    built_in, passed, layer, with_no_arena = map(int, done.stdout.split())
    assert built_in == passed and not with_no_arena
    return bool(passed), layer


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_it_names_the_first_wrong_layer(tmp_path, quantize):
    folder = compiled(small_cnn(tmp_path), quantize=quantize)
    assert verdict(folder) == (True, -1)
    text = (folder / "net_weights.c").read_text()
    *_, last = re.finditer(r"net_layer_(\d+)_\w+\[.*= \{([^}]*[1-9][^}]*)", text)
    (folder / "net_weights.c").write_text(f"{text[: last.start(2)]}0{text[last.end(2) :]}")
    assert verdict(folder) == (False, int(last[1]))


@pytest.mark.parametrize("offset", [0, 9])
def test_it_passes_where_only_some_inputs_are_valid_or_none(tmp_path, offset):
    builder = Builder()
    shifted = builder.map(
        lambda x: ex.call("add", x, ex.literal(offset, INT32)), builder.input((6,), INT32)
    )
    picked = builder.add(Gather(0), constant(np.arange(3), FLOAT), shifted)
    logarithms = builder.map(lambda x: ex.call("log", x), builder.input((6,), FLOAT))
    folder = compile_graph(builder.graph(picked, logarithms), tmp_path)
    assert verdict(folder.path) == (True, -1)
