"""Convolution whose outputs each read one input channel: depthwise, and small first layers."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro
from onnx2mcu.backend.conv.packer import Field
from onnx2mcu.backend.conv.planes import Planes
from onnx2mcu.backend.conv.strip_sizes import even_strips
from onnx2mcu.backend.isa.mac16.accumulator import (
    BYTE_GAIN,
    HEADERS,
    Mac16,
    Readout,
    epilogue_of,
    records_of,
)
from onnx2mcu.backend.isa.xtensa import STACK
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import INT8, INT16

_HELD_WEIGHTS = 8
"""The MAC16 unit's four registers hold the first weights."""
_MOST_TAPS = 64
"""Beyond this, the unrolled outputs are out of a branch's reach."""
_FEW_TAPS, _UNROLLED_PRODUCTS, _LOAD_REACH, _MOST_ROWS = 12, 80, 1024, 32

_Word = tuple[str, int]
"""A pointer's register, and the bytes from there."""


class _Loads:
    """Gives words their registers, and keeps those that are needed soonest.

    A load's result is up to two cycles late, so it goes ahead of as many products where it can.
    """

    def __init__(self, code: Mac16, registers: Sequence[str], needs: list[list[_Word]]) -> None:
        self.code, self.needs = code, needs
        self.held: dict[str, _Word | None] = dict.fromkeys(registers)
        self.waiting: list[tuple[str, str, str]] = []

    def flush(self, keep: int = 0) -> None:
        while len(self.waiting) > keep:
            self.code.multiply(*self.waiting.pop(0))

    def vacate(self, now: int, count: int) -> list[str]:
        def worth(name: str) -> tuple[int, int]:
            times = range(now, len(self.needs))
            due = next((time for time in times if self.held[name] in self.needs[time]), times.stop)
            return -due, sum(i + 1 for i, product in enumerate(self.waiting) if name in product)

        names = sorted(self.held, key=worth)[:count]
        self.held |= dict.fromkeys(names)
        while any(name in product for name in names for product in self.waiting):
            self.flush(len(self.waiting) - 1)
        return names

    def holding(self, now: int, word: _Word) -> str:
        if word not in self.held.values():
            self.flush(keep=2)
            (name,) = self.vacate(now, 1)
            self.held[name] = word
            self.code.load(name, *word)
        return next(name for name, held in self.held.items() if held == word)


def _outputs(code: Mac16, planes: Planes, count: int, out_step: int, early_end: int = 0) -> None:
    """So many in a line. With the label `early_end`, each of them counts as a row."""
    (plane, out, rows, *registers), head = code.own, code.readout.head
    steps: list[tuple[int, int] | None] = []
    for index in range(count):
        taps = list(enumerate(planes.places(index)))
        # Every other output goes backwards, and so starts with what the registers still hold.
        steps += [*(reversed(taps) if index % 2 else taps), None]

    def words(tap: int, place: int) -> list[_Word]:
        weight = [(code.record, head + tap // 2 * 4)] * (tap >= _HELD_WEIGHTS)
        return [(plane, place // 2 * 4), *weight]

    loads, done = _Loads(code, registers, [words(*step) if step else [] for step in steps]), 0
    for now, step in enumerate(steps):
        if step:
            names = [*(loads.holding(now, word) for word in words(*step)), f"m{step[0] // 2}"]
            loads.waiting.append(("lh"[step[1] % 2] + "lh"[step[0] % 2], names[0], names[1]))
            continue
        loads.flush()
        spare, place = loads.vacate(now, 1 + code.readout.is_long), done * out_step
        code.store_output(out, place % 256, spare[0], spare[-1])
        # A store reaches 255 bytes, so `out` moves on by whole pages of 256.
        done, following = done + 1, place + out_step
        code.add(out, (following if done == count else following // 256 * 256) - place // 256 * 256)
        if early_end and done < count:
            code.add(rows, -1)
            code.emit("beqz", rows, f"{early_end}f")


def _unrolled(planes: Planes) -> int:
    """The outputs in a line. Lines that repeat have an even number, so as to move by words."""
    taps, width = len(planes.places(0)), planes.across.outputs
    line = 4 if taps <= _FEW_TAPS else 2
    return width if 1 < width <= max(_UNROLLED_PRODUCTS // taps, line) else line


@lru_cache(maxsize=512)
def _plane(readout: Readout, planes: Planes, out_pitch: int) -> Mac16:
    code = Mac16(readout, "plane", "out", "rows")
    code.own += [code.take("t") for _ in code.free]
    (plane, _, rows, t, *_), out_step = code.own, out_pitch * readout.dtype.itemsize
    width, line = planes.across.outputs, _unrolled(planes)
    with code.function():
        code.load_head(t)
        code.clamp.prepare()
        code.emit("addi", t, code.record, readout.head - 4)
        for word in range(math.ceil(min(len(planes.places(0)), _HELD_WEIGHTS) / 2)):
            code.load_next(f"m{word}", t)
        code.start_sum()
        code.comment("Each row.")
        if width == 1:
            end = code.label()
            with code.count_down(rows, 1 / line, per_count=True):
                _outputs(code, planes, line, out_step, end)
                code.add(plane, 2 * line * planes.step)
            code.place(end)
            return code
        turns, rest = divmod(width, line) if width > line else (0, width)
        with code.count_down(rows, 1, per_count=True):
            if turns:
                code.emit("s32i", rows, STACK, 0)
                code.constant(rows, turns)
                with code.count_down(rows, turns):
                    _outputs(code, planes, line, out_step)
                    code.add(plane, 2 * line * planes.step)
                code.load(rows, STACK, 0)
            _outputs(code, planes, rest, out_step)
            code.add(plane, 2 * (planes.down.stride * planes.pitch - turns * line * planes.step))
    return code


def plane_micros(job: Job) -> Iterator[Micro]:
    if job.conv.weights.shape[3] > 1 or job.taps > _MOST_TAPS:
        return
    epilogue = epilogue_of(job, *[BYTE_GAIN] * (job.x.dtype == INT8), 0)
    if epilogue is None:
        return
    planes, width = Planes(*job.axes, in_high_byte=bool(epilogue.gain[0])), job.across.outputs
    if 2 * planes.places(_unrolled(planes) - 1)[-1] >= _LOAD_REACH:
        return
    code = _plane(Readout.of(epilogue, job.y.dtype), planes, job.out_pitch)
    weights = Field("weights", epilogue.weights.astype(INT16), multiple=2)
    params = {"code": code, "planes": planes, "out_pitch": job.out_pitch}
    for strips in even_strips(job, _MOST_ROWS * width, least=width):
        yield Micro(
            "mac16/plane",
            "mac16/planes",
            None,
            strips,
            planes,
            {"records": records_of(epilogue, epilogue.bias, weights)},
            {"plane": Routine("mac16/plane", params, code.code_bytes)},
            lambda pixels: job.channels * code.work(job.request.target, pixels / width),
            Needs(planes.scratch(strips.most // width)),
            HEADERS,
        )
