"""Assembly routines as data: typed Python writes and counts them, and a template prints them.

An instruction set subclasses `Assembly` with its registers, its prologue and its idioms. A
routine's own template holds only its C twin, inside the macro of kernels/assembly.j2.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from onnx2mcu.targets import Target, Work

_WORDS = re.compile(r"\w+")
_LARGE_COUNT = 64


class Instruction(NamedTuple):
    mnemonic: str
    operands: str
    size: int
    loads: Sequence[str]
    """The registers that it fills from memory."""
    taken: float
    """The share of its runs in which it branches."""
    stalls: float
    """Cycles beyond one that it always takes, as a divide or a load of many registers does."""


class Remark(NamedTuple):
    """A label, a directive or a comment: it is printed, and never runs."""

    text: str
    is_comment: bool = False


@dataclass
class Repeated:
    """Lines that run so many times."""

    times: float
    per_count: bool = False
    body: list["Instruction | Remark | Repeated"] = field(default_factory=list)

    @property
    def lines(self) -> Iterator[Instruction | Remark]:
        for item in self.body:
            yield from item.lines if isinstance(item, Repeated) else (item,)

    @property
    def code_bytes(self) -> int:
        return sum(line.size for line in self.lines if isinstance(line, Instruction))


class Counts(NamedTuple):
    """What one call executes."""

    instructions: float = 0
    loads: float = 0
    taken_branches: float = 0
    stalls: float = 0
    """Waits for a load's result, and the instructions' own extra cycles."""

    def plus(self, other: "Counts", times: float = 1) -> "Counts":
        return Counts(*(mine + times * its for mine, its in zip(self, other, strict=True)))


class Assembly:
    """The instructions of one leaf function, from its prologue to its return."""

    guard: ClassVar[str]
    """The C macro that is 1 where this is built, and 0 where the C twin is."""
    registers: ClassVar[tuple[str, ...]]
    """Those that `take` hands out, starting with the arguments."""
    instruction_bytes: ClassVar[int]
    directives: ClassVar[tuple[str, ...]] = ()
    """What the assembler must be told before the function's name."""

    def __init__(self) -> None:
        self.roles: dict[str, str] = {}
        self._open = [Repeated(1)]
        self._labels = 0
        self._rates: dict[int, tuple[Counts, Counts]] = {}

    @property
    def free(self) -> tuple[str, ...]:
        return tuple(register for register in self.registers if register not in self.roles)

    def take(self, role: str) -> str:
        """The next free register. The printed routine lists each one's role."""
        register = self.free[0]
        self.roles[register] = role
        return register

    def emit(
        self,
        mnemonic: str,
        *operands: str | int,
        loads: Sequence[str] = (),
        taken: float = 0,
        stalls: float = 0,
        size: int | None = None,
    ) -> None:
        text, size = ", ".join(map(str, operands)), size or self.instruction_bytes
        self._open[-1].body.append(Instruction(mnemonic, text, size, loads, taken, stalls))

    def comment(self, text: str) -> None:
        self._open[-1].body.append(Remark(text, is_comment=True))

    def directive(self, text: str) -> None:
        self._open[-1].body.append(Remark(text))

    def label(self) -> int:
        """A new local label. A branch spells it f"{label}b" backwards and f"{label}f" forwards."""
        self._labels += 1
        return self._labels

    def place(self, label: int) -> None:
        self.directive(f"{label}:")

    @contextmanager
    def repeated(self, times: float = 1, per_count: bool = False) -> Iterator[Repeated]:
        """Counts what is emitted inside so many times. The caller emits the loop's own branch.

        Below 1, the code is sometimes skipped. `per_count` is for the loop over the pixels or rows
        that a call is given: `times` is then for each of them.
        """
        block = Repeated(times, per_count)
        self._open[-1].body.append(block)
        with self.back_in(block):
            yield block

    @contextmanager
    def back_in(self, block: Repeated) -> Iterator[None]:
        """Adds to the end of a block, as when a loop turns out to need something set up."""
        self._open.append(block)
        yield
        self._open.pop()

    @property
    def lines(self) -> list[Instruction | Remark]:
        return list(self._open[0].lines)

    @property
    def code_bytes(self) -> int:
        return self._open[0].code_bytes

    def work(self, chip: Target, count: float = 1) -> Work:
        """Of one call, with the call and the return, for `count` pixels or rows."""
        delay = chip.core.load_use
        if delay not in self._rates:
            fixed, large = self.counts(delay, 0), self.counts(delay, _LARGE_COUNT)
            self._rates[delay] = fixed, large.plus(fixed, -1)
        fixed, growth = self._rates[delay]
        return Work(*fixed.plus(growth, count / _LARGE_COUNT)) + Work(1, branches=2)

    def counts(self, load_delay: int, count: int = 1) -> Counts:
        """`load_delay` is the stall of an instruction that uses the load just before it."""
        return _Pipeline(load_delay, count).turn(self._open[0])


class _Pipeline:
    """Runs each loop twice: the second turn stands for all that follow the first."""

    def __init__(self, load_delay: int, count: int) -> None:
        self.load_delay, self.count, self.now = load_delay, count, 0
        self.ready: dict[str, int] = {}

    def turn(self, block: Repeated) -> Counts:
        total = Counts()
        for item in block.body:
            if isinstance(item, Instruction):
                total = total.plus(self._issue(item))
            elif isinstance(item, Repeated):
                times = item.times * (self.count if item.per_count else 1)
                total = total.plus(self.turn(item), min(times, 1))
                if times > 1:
                    total = total.plus(self.turn(item), times - 1)
        return total

    def _issue(self, instruction: Instruction) -> Counts:
        named = (self.ready.get(word, 0) for word in _WORDS.findall(instruction.operands))
        wait = max(max(named, default=0) - self.now, 0)
        self.now += wait + 1
        self.ready |= dict.fromkeys(instruction.loads, self.now + self.load_delay)
        return Counts(1, len(instruction.loads), instruction.taken, wait + instruction.stalls)
