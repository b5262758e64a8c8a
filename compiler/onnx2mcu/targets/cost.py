"""The one model of cycles: kernels count what they do, and the chip says what that costs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx2mcu.targets.chips import IDF_RAM_ALLOWANCE, Target


@dataclass(frozen=True)
class Work:
    """What a piece of code does. `a + b` is one after the other, and `n * a` is a loop's turns."""

    instructions: float = 0
    """All that are executed, loads and branches included."""
    loads: float = 0
    """Words or less read from memory. An instruction that loads several counts each."""
    branches: float = 0
    """Taken ones, calls and returns. A turn of a zero-overhead loop has none."""
    stalls: float = 0
    """Any other cycles in which nothing is issued, as when a load's result is used too soon."""
    flash_bytes: int = 0
    """The size of the constants that it reads."""
    sweeps: float = 1
    """How often it goes through all of them. Rereading a block that fits the cache is no sweep."""
    code_bytes: int = 0
    """The size of the layer's own function. A Routine states its own."""
    evictions: int = 0
    """How often other code drives its constants out of the cache before it is done."""
    overlapped: float = 0
    """The cycles that a second core saves, net of handing it the work."""

    def __add__(self, other: "Work") -> "Work":
        flash_bytes = self.flash_bytes + other.flash_bytes
        swept = self.flash_bytes * self.sweeps + other.flash_bytes * other.sweeps
        return Work(
            self.instructions + other.instructions,
            self.loads + other.loads,
            self.branches + other.branches,
            self.stalls + other.stalls,
            flash_bytes,
            swept / flash_bytes if flash_bytes else 1,
            self.code_bytes + other.code_bytes,
            max(self.evictions, other.evictions),
            self.overlapped + other.overlapped,
        )

    def __mul__(self, turns: float) -> "Work":
        """The same code again and again: the sizes and the sweeps stay as they are."""
        return replace(
            self,
            instructions=turns * self.instructions,
            loads=turns * self.loads,
            branches=turns * self.branches,
            stalls=turns * self.stalls,
            overlapped=turns * self.overlapped,
        )

    __rmul__ = __mul__

    def unrolled(self, copies: int) -> "Work":
        """So many times in a line, which takes as many times the code."""
        return replace(self * copies, code_bytes=self.code_bytes * copies)


@dataclass(frozen=True)
class Placement:
    """Where each part of a model lies: `internal` RAM, `flash` or `psram`."""

    arena: str = "internal"
    weights: str = "flash"
    code: str = "flash"


def computing(work: Work, chip: Target) -> float:
    """The cycles that it takes when no memory makes it wait."""
    core = chip.core
    extra = core.load * work.loads + core.branch * work.branches + work.stalls
    return work.instructions + extra - work.overlapped


def traffic(work: Work, chip: Target, placement: Placement) -> float:
    """The bytes of constants that one inference draws through the cache."""
    if chip.cache is None or placement.weights == "internal":
        return 0
    sweeps = 1 if work.flash_bytes <= chip.cache.size else work.sweeps
    return work.flash_bytes * max(sweeps, 1 + work.evictions)


def waiting(work: Work, chip: Target, placement: Placement) -> float:
    """The cycles in which its constants and its code are fetched."""
    if chip.cache is None:
        return 0
    flash, psram = chip.cache.cycles_per_byte, chip.cache.psram_cycles_per_byte
    each = psram if psram and placement.weights == "psram" else flash
    code = work.code_bytes * (placement.code == "flash")
    return each * traffic(work, chip, placement) + flash * code


def cycles(work: Work, chip: Target, placement: Placement) -> float:
    return computing(work, chip) + waiting(work, chip, placement)


class Room(NamedTuple):
    """Bytes for the arena."""

    beside_idf: int
    at_most: int


def arena_room(work: Work, chip: Target, placement: Placement) -> Room | None:
    """What the constants and code of `work` leave of internal RAM, where that is the limit."""
    if chip.static_ram is None or placement.arena != "internal":
        return None
    left = chip.static_ram - work.flash_bytes * (placement.weights == "internal")
    left -= work.code_bytes * (placement.code == "internal" and chip.code_ram is None)
    return Room(left - IDF_RAM_ALLOWANCE, left)
