"""Assembly written in Python is counted as it runs."""

import pytest

from onnx2mcu.backend.assembly import Assembly, Counts
from onnx2mcu.targets import Work, target_named


class Toy(Assembly):
    guard, registers, instruction_bytes = "TOY", ("r0", "r1", "r2"), 4


def test_loops_multiply_what_runs_but_not_the_code():
    code = Toy()
    code.emit("start", size=2)
    with code.repeated(5):
        code.place(code.label())
        with code.repeated(3):
            code.emit("ldm", "r0!", "{r1, r2}", loads=("r1", "r2"), stalls=2)
        with code.repeated(0.4):
            code.emit("sometimes")
        code.emit("branch", "1b", taken=0.8)
    assert code.counts(load_delay=0) == pytest.approx(Counts(23, 30, 4, 30))
    assert code.code_bytes == 14


@pytest.mark.parametrize(("load_delay", "stalls"), [(0, 0), (1, 0), (2, 9), (3, 18)])
def test_a_load_stalls_its_use_in_the_next_turn(load_delay, stalls):
    code = Toy()
    pointer, value, total = map(code.take, ("pointer", "value", "total"))
    with code.repeated(10):
        code.emit("add", total, total, value)
        code.emit("load", value, f"[{pointer}]", loads=(value,))
        code.emit("add", pointer, pointer, 4)
    assert code.counts(load_delay).stalls == stalls


def test_the_work_of_a_call_grows_with_its_count():
    code = Toy()
    code.emit("start")
    with code.repeated(0.5, per_count=True):
        code.emit("load", "r1", "[r0]", loads=("r1",))
        code.emit("branch", "r1", taken=1)
    assert code.work(target_named("esp32"), 10) == Work(12, loads=5, branches=7, stalls=10)
