"""Orders the loads and products of a few depthwise outputs, and gives the loads their registers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

HELD_WEIGHTS = 8
"""The MAC16 unit's four registers hold the first weights."""


class Word(NamedTuple):
    base: str
    offset: int


@dataclass(frozen=True)
class Load:
    kind: ClassVar[str] = "load"
    register: str
    word: Word


@dataclass(frozen=True)
class Product:
    """Of one half of each register: "l" or "h"."""

    kind: ClassVar[str] = "product"
    value: str
    value_half: str
    weight: str
    weight_half: str


@dataclass(frozen=True)
class Output:
    kind: ClassVar[str] = "output"
    index: int
    temporaries: tuple[str, ...]


Step = Load | Product | Output


class _Registers:
    """Keeps the words that are needed soonest."""

    def __init__(self, names: Sequence[str], needs: Sequence[Sequence[Word]]) -> None:
        self.held: dict[str, Word | None] = dict.fromkeys(names)
        self.needs = needs

    def holding(self, word: Word) -> str | None:
        return next((name for name, held in self.held.items() if held == word), None)

    def take(self, now: int, count: int, busy: Sequence[str] = ()) -> list[str]:
        """Empties the registers that will be missed least from step `now` on, `busy` ones last."""

        def worth(name: str) -> tuple[int, bool]:
            times = range(now, len(self.needs))
            due = next((time for time in times if self.held[name] in self.needs[time]), times.stop)
            return -due, name in busy

        names = sorted(self.held, key=worth)[:count]
        self.held |= dict.fromkeys(names)
        return names


def _reads(steps: Sequence[Step]) -> tuple[str, ...]:
    """The registers of the last step, if a load could move ahead of it."""
    last = steps[-1] if steps else None
    return (last.value, last.weight) if isinstance(last, Product) else ()


def _operands(place: int, tap: int, head: int) -> list[Word]:
    value, weight = Word("tile", place // 2 * 4), Word("record", head + tap // 2 * 4)
    return [value] if tap < HELD_WEIGHTS else [value, weight]


def schedule(
    windows: Sequence[Sequence[int]], head: int, registers: Sequence[str], temporaries: int
) -> list[Step]:
    """`windows` has, for each output, the place of each tap among the tile's int16 values.

    The weights lie `head` bytes into the record. An output takes some `temporaries` to finish.
    """
    work: list[tuple[int, int] | None] = []
    for index, window in enumerate(windows):
        taps = [(place, tap) for tap, place in enumerate(window)]
        # Every other output goes backwards, and so starts with what the registers still hold.
        work += [*(reversed(taps) if index % 2 else taps), None]
    needs = [_operands(*item, head) if item else [] for item in work]
    file, steps, done = _Registers(registers, needs), list[Step](), 0
    for now, item in enumerate(work):
        if item is None:
            steps.append(Output(done, tuple(file.take(now, temporaries))))
            done += 1
            continue
        names = [file.holding(word) or _load(steps, file, now, word) for word in needs[now]]
        place, tap = item
        weight = names[1] if tap >= HELD_WEIGHTS else f"m{tap // 2}"
        steps.append(Product(names[0], "lh"[place % 2], weight, "lh"[tap % 2]))
    return steps


def _load(steps: list[Step], file: _Registers, now: int, word: Word) -> str:
    """A load's result is a cycle late, so it goes ahead of the previous product where it can."""
    busy = _reads(steps)
    (name,) = file.take(now, 1, busy)
    file.held[name] = word
    steps.insert(len(steps) - (bool(busy) and name not in busy), Load(name, word))
    return name
