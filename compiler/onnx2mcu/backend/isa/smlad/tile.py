"""A tile of pixels by output channels, whose sums stay in registers."""

from dataclasses import dataclass
from typing import Literal

Packing = Literal["folded", "bytes", "halves"]

REGISTERS = (*(f"r{number}" for number in range(2, 13)), "lr")
"""All but r0 and r1, which walk through the inputs and the weights."""
_UNROLLED_STEPS = 16
"""About 550 bytes of code, which fit the smallest flash caches."""


@dataclass(frozen=True)
class Tile:
    """Each step multiplies two taps of every pixel by two weights of every channel."""

    pixels: int
    channels: int
    packing: Packing
    sum_words: int
    input_bytes: int

    @property
    def widens_input(self) -> bool:
        """A lone pixel is widened in registers, which costs about the same and needs no scratch."""
        return self.input_bytes == 1 and self.pixels == 1

    @property
    def inputs(self) -> tuple[str, ...]:
        return REGISTERS[: self.pixels + self.widens_input]

    @property
    def weights(self) -> tuple[str, ...]:
        return REGISTERS[len(self.inputs) :][: self.channels]

    @property
    def _spare(self) -> int:
        sums = self.pixels * self.channels * self.sum_words
        return len(REGISTERS) - sums - len(self.inputs) - self.channels

    @property
    def is_possible(self) -> bool:
        return self._spare >= 0 and (self.packing != "bytes" or self.channels % 2 == 0)

    @property
    def free(self) -> tuple[str, ...]:
        """The registers that hold no sum, once the last step is done."""
        return ("r0", *REGISTERS[: len(self.inputs) + self.channels + self._spare])

    @property
    def counter(self) -> str | None:
        return self.free[-1] if self._spare else None

    @property
    def sums(self) -> list[list[tuple[str, ...]]]:
        """The registers of each pixel and channel, low word first."""
        names = iter(REGISTERS[len(self.free) - 1 :])
        return [
            [tuple(next(names) for _ in range(self.sum_words)) for _ in range(self.channels)]
            for _ in range(self.pixels)
        ]

    def cost(self, steps: int, channels: int) -> float:
        """Instructions plus cycles for one call. A load of N words takes N + 1 cycles."""
        loaded = self.channels / (1 if self.packing == "halves" else 2)
        extended = {"folded": self.channels / 2, "bytes": self.channels, "halves": 0}[self.packing]
        loads = (1 if self.packing == "folded" else 2) + loaded
        loads += 3.5 if self.widens_input else 2 + self.pixels
        step = loads + 2 * (extended + self.pixels * self.channels)
        group = steps * step + 30 + self.channels * (5 + 8 * self.pixels)
        return 60 + -(-channels // self.channels) * group


def tiles(packing: Packing, sum_words: int, input_bytes: int) -> list[Tile]:
    shapes = ((1, 2), (1, 3), (1, 4), (1, 5), (2, 2), (2, 3), (3, 1), (3, 2))
    found = (Tile(pixels, channels, packing, sum_words, input_bytes) for pixels, channels in shapes)
    return [tile for tile in found if tile.is_possible]


@dataclass(frozen=True)
class Unrolling:
    """`head` steps in a line, of which the first takes in the bias, then a loop."""

    head: int
    body: int
    turns: int

    @staticmethod
    def of(steps: int) -> "Unrolling":
        if steps <= _UNROLLED_STEPS + 2:
            return Unrolling(steps, 0, 0)
        bodies = range(_UNROLLED_STEPS, _UNROLLED_STEPS // 2, -2)
        body = min(bodies, key=lambda size: (steps - 1) % size)
        return Unrolling((steps - 1) % body + 1, body, (steps - 1) // body)
