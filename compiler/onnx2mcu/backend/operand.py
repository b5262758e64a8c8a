"""A tensor as a kernel's template sees it."""

import math
from dataclasses import dataclass

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.ir.types import DType, Shape
from onnx2mcu.resources import macro


@dataclass(frozen=True)
class Operand:
    shape: Shape
    dtype: DType
    writable: bool
    offset: int = 0
    symbol: str | None = None
    """The array of a constant. Any other tensor lies in the arena, at `offset`."""
    ring: int | None = None
    batched: bool = False
    """Its rows are those of the `image` that the layer's loop has reached."""

    @property
    def ctype(self) -> str:
        return c_type(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def ptr(self) -> str:
        """C for a typed pointer to its first element."""
        return macro("model/address.j2", "start")(self)

    def row(self, index: str | int) -> str:
        """C for a typed pointer to a row, whose index must lie inside the tensor."""
        return macro("model/address.j2", "row")(self, index)
