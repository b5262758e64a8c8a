"""Loop nests over strided operands, with neighbouring axes merged where all operands allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx2mcu.backend.index import Index
from onnx2mcu.ir.types import Shape


@dataclass(frozen=True)
class Nest:
    sizes: Shape
    """Outermost first. None is 1, so a single element has no loop."""
    strides: tuple[Shape, ...]
    """For each operand, the elements that each loop advances it by."""

    def at(self, operand: int, prefix: str = "i") -> Index:
        """The element that an operand has reached, with the counters PREFIX0, PREFIX1, ..."""
        strides = enumerate(self.strides[operand])
        return Index(tuple((f"{prefix}{depth}", step) for depth, step in strides if step))

    def part(self, loops: Sequence[int]) -> "Nest":
        sizes, *strides = (tuple(each[i] for i in loops) for each in (self.sizes, *self.strides))
        return Nest(sizes, tuple(strides))

    def joined(self, count: int) -> "Nest | None":
        """The same walk in units of `count` elements, if it never divides one."""
        outer = [step for steps in self.strides for step in steps[:-1]]
        if not self.sizes or any(steps[-1] != 1 for steps in self.strides):
            return None
        if any(number % count for number in (self.sizes[-1], *outer)):
            return None
        strides = ([step // count for step in steps[:-1]] + [1] for steps in self.strides)
        return nest((*self.sizes[:-1], self.sizes[-1] // count), *strides)


@dataclass(frozen=True)
class Blocks:
    """A nest in three parts, from the outside in."""

    around: Nest
    line: Nest
    """At most one loop, which moves pointers."""
    block: Nest
    """The loops that are unrolled."""

    def at(self, operand: int) -> Index:
        """The element that an operand has reached, from the block's start."""
        return self.block.at(operand, "j")


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides, with 0 for axes of size 1 so that they broadcast."""
    return tuple(math.prod(shape[axis + 1 :]) * (size != 1) for axis, size in enumerate(shape))


def nest(shape: Shape, *strides: Sequence[int]) -> Nest:
    sizes: list[int] = []
    steps: list[list[int]] = []
    for size, *step in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if steps and steps[-1] == [size * stride for stride in step]:
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(step)
    if not sizes:
        return Nest((), ((),) * len(strides))
    return Nest(tuple(sizes), tuple(zip(*steps, strict=True)))


def around(shape: Shape, axis: int) -> dict[str, int]:
    """A tensor seen as [outer, count, inner] about one axis."""
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return {"outer": outer, "count": shape[axis], "inner": inner}


def largest_divisor(size: int, most: int) -> int:
    return max((part for part in range(1, most + 1) if size % part == 0), default=1)


def in_blocks(whole: Nest, most: int, rows: int = 1) -> Blocks:
    """Blocks of up to `most` elements, none of which spans two of the outermost loop's `rows`."""
    sizes, strides = list(whole.sizes), [list(steps) for steps in whole.strides]
    rolled = len(sizes)
    while rolled:
        size = sizes[rolled - 1]
        part = largest_divisor(size // rows if rolled == 1 else size, most)
        if part < size:
            if part > 1:
                sizes[rolled - 1 : rolled] = size // part, part
                for steps in strides:
                    steps.insert(rolled - 1, steps[rolled - 1] * part)
            break
        rolled, most = rolled - 1, most // size
    split, line = Nest(tuple(sizes), tuple(map(tuple, strides))), max(rolled - 1, 0)
    return Blocks(*map(split.part, (range(line), range(line, rolled), range(rolled, len(sizes)))))
