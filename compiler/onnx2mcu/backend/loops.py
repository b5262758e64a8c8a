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
