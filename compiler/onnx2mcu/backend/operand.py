"""A tensor as a kernel's template sees it."""

import math
from dataclasses import dataclass

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.index import Index
from onnx2mcu.ir.types import DType, Shape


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
    by_address: bool = False
    """The arena holds only where its rows are."""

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
        if self.symbol:
            return self.symbol
        qualifier = "" if self.writable else "const "
        return f"({qualifier}{self.ctype} *){(Index.of('arena') + self.offset).operand}"

    def row(self, index: Index | str | int) -> str:
        """C for a typed pointer to a row, whose index must lie inside the tensor."""
        row, start = Index.of(index), Index.of(self.ptr)
        if self.by_address:
            return f"o2m_frame_row({Index.of('arena') + self.offset}, {row})"
        if self.batched:
            start += Index.of("image") * (self.shape[1] * self.row_size)
        if self.ring is not None and not row.terms:
            row = Index.of(row.constant % self.ring)
        elif self.ring == 1:
            return f"((void){row.operand}, {start})"
        elif self.ring is not None:
            row = Index.of(f"(unsigned){row.operand} % {self.ring}u")
        return f"({start + row * self.row_size})"
