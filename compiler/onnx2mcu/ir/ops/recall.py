"""Reading what earlier calls left in a ring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Input
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.ops.moving import Moving
from onnx2mcu.ir.ops.opaque import Opaque
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import UINT32, Array, Type


@stored_as("Recall", "axis start step count cursor")
@dataclass(frozen=True)
class Recall(Moving, Opaque):
    """Of (ring, cursors). The ring is [slots, *chunk], and `cursors[cursor]` is its newest slot.

    Its chunks, oldest first, are joined along their `axis`. The output is `count` positions of
    that, from `start` on and `step` apart.
    """

    axis: int
    start: int
    step: int
    count: int
    cursor: int

    def infer(self, *inputs: Type) -> list[Type]:
        (shape, dtype), cursors = inputs
        assert cursors.dtype == UINT32 and self.cursor < cursors.shape[0]
        assert 0 <= self.start <= self._last < shape[0] * shape[1 + self.axis]
        return [Type(with_size(shape[1:], self.axis, self.count), dtype)]

    @property
    def _last(self) -> int:
        return self.start + (self.count - 1) * self.step

    def run(self, *inputs: Array) -> list[Array]:
        ring, cursors = inputs
        in_order = np.concatenate(np.roll(ring, -1 - int(cursors[self.cursor]), 0), self.axis)
        return [in_order.take(np.arange(self.start, self._last + 1, self.step), self.axis)]

    def operands(self, inputs: Sequence[Input]) -> Sequence[Input]:
        return inputs[:1]
