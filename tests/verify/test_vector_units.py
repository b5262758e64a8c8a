"""The trap handlers compute, count, and stop at a hazard."""

import numpy as np
import pytest

from onnx2mcu.verify.runner import RunFault
from support.emulators import run_program

MAIN = """
#include "onnx2mcu_meter.h"
static int8_t data[64] __attribute__((aligned(16)));
static __attribute__((noinline)) void unit(int rounds) {
    register int8_t *p __asm__("%(p)s") = data + %(offset)d;
    register int n __asm__("%(n)s") = rounds;
    __asm__ volatile("%(text)s" : "+r"(p), "+r"(n) : : "memory");
}
static __attribute__((noinline)) uint32_t count(int rounds) {
    uint64_t before = onnx2mcu_meter_instructions();
    unit(rounds);
    return onnx2mcu_meter_instructions() - before;
}
int main(void) {
    static volatile int rounds[2] = {1, %(rounds)d};
    onnx2mcu_meter_read(data, 32);
    uint32_t once = count(rounds[0]), counts[2] = {count(rounds[1]) - once};
    counts[1] = onnx2mcu_meter_stalls;
    onnx2mcu_meter_write(data + 32, 16);
    onnx2mcu_meter_write(counts, sizeof counts);
    return 0;
}
"""
REGISTERS = {"esp32s3": {"p": "a8", "n": "a9"}, "esp32p4": {"p": "a4", "n": "a5"}}
PRODUCTS = {
    "esp32s3": "ee.zero.qacc; ee.vld.128.ip q0, a8, 16; 1: ee.vld.128.ip q1, a8, 0;"
    "ee.vmulas.s8.qacc q0, q1; addi a9, a9, -1; bnez a9, 1b; ee.srcmb.s8.qacc q2, a9, 0;"
    "addi a8, a8, 16; ee.vst.128.ip q2, a8, 0",
    "esp32p4": "esp.zero.qacc; esp.vld.128.ip q0, a4, 16; 1: esp.vld.128.ip q1, a4, 0;"
    "esp.vmulas.s8.qacc q0, q1; addi a5, a5, -1; bnez a5, 1b; esp.srcmb.s8.qacc q2, a5, 1;"
    "addi a4, a4, 16; esp.vst.128.ip q2, a4, 0",
}
FULL_SCALE = bytes([127] * 32)


def run(isa, text, data, path, rounds=5, offset=0, compiler=None):
    values = {"text": text.replace(";", "\\n"), "rounds": rounds, "offset": offset}
    (path / "main.c").write_text(MAIN % (REGISTERS[isa] | values))
    return run_program(isa, [path / "main.c"], data, compiler=compiler)


@pytest.mark.parametrize(
    ("isa", "compiler"), [("esp32s3", "clang"), ("esp32p4", "gcc"), ("esp32p4", "clang")]
)
def test_products_and_their_count(isa, compiler, tmp_path):
    x = np.random.default_rng(0).integers(-7, 8, (2, 16), np.int8)
    reply = run(isa, PRODUCTS[isa], x.tobytes(), tmp_path, compiler=compiler)
    wanted = np.clip(5 * x[0].astype(int) * x[1], -128, 127)
    np.testing.assert_array_equal(np.frombuffer(reply, np.int8, 16), wanted)
    assert list(np.frombuffer(reply[16:], np.uint32)) == [4 * 4, 1 + 5]


@pytest.mark.parametrize(
    ("isa", "text", "options", "named"),
    [
        ("esp32s3", PRODUCTS["esp32s3"], {"rounds": 33}, "cannot hold"),
        ("esp32p4", PRODUCTS["esp32p4"], {"offset": 1}, "unaligned"),
        ("esp32p4", "esp.vld.128.ip q0, a4, 0; esp.vadd.s8 q0, q0, q0", {}, "overflow"),
        ("esp32p4", "esp.zero.q q3; esp.vst.128.ip q3, a4, 0", {}, "q3"),
    ],
    ids=["twenty bits", "unaligned", "overflow", "q3"],
)
def test_a_hazard_fails_the_run(isa, text, options, named, tmp_path):
    with pytest.raises(RunFault, match=f"hazard on the chip: .*{named}"):
        run(isa, text, FULL_SCALE, tmp_path, **options)
