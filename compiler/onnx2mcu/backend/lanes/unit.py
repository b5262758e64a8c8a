"""The inner loops that a vector unit gives. Each one's C twin is in templates/kernels/lanes/."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from onnx2mcu.backend.assembly import Assembly
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.backend.lanes.formula import Formula
from onnx2mcu.ir.types import Array, DType

VECTOR_BYTES = 16


class MapLoop(NamedTuple):
    """void map(Y *out, const A *a, const B *b, const int16_t *numbers, int count)

    `count` is at least 1, and its turns take so many `values` each. `out` may be `a` or `b`.
    """

    code: Assembly
    values: int
    numbers: Array
    """Whatever the assembly needs, aligned to a vector."""
    alignment: int = 1
    """If its vectors need more than Unit.alignment."""


class Maximum(NamedTuple):
    """void maximum(T *out, const T *const *rows, int start, int height, int width, int count)

    For `count` pixels, each the greatest of height x width taps, with at least one of each. The
    first tap lies `start` bytes into each of the rows. The assembly may load a vector too many.
    """

    dtype: DType
    channels: int
    tap_step: int
    pixel_step: int
    """Both in bytes."""
    usual: tuple[int, int]
    """The height and width of most calls, for counting the work."""


class Sums(NamedTuple):
    """void sums(S *totals, const T *in, int count)

    Adds `count` pixels, at least one, to the totals. Those are aligned, have room for a multiple
    of 16 channels, and fit 32 bits. The assembly may load a vector too many.
    """

    dtype: DType
    channels: int
    step: int
    """In bytes."""


class SumLoop(NamedTuple):
    code: Assembly
    total: DType
    """S: int32 or int64."""


class Dots(NamedTuple):
    """void dots(Y *out, const int16_t *row, const int16_t *columns)

    The dot product of the row with each column. All are aligned, and each sum fits Y and 40 bits.
    The assembly may load a vector too many.
    """

    y: DType
    depth: int
    """A multiple of 8."""
    columns: int


class Copy(NamedTuple):
    """void copy(void *out, const void *in, int count), for at least one run. All in bytes."""

    run: int
    """At least half a vector."""
    in_step: int
    out_step: int
    alignment: int
    """That all of these and both pointers have, up to a vector."""


@dataclass(frozen=True)
class Unit:
    """Each function may decline. The loop over `count` is marked `repeated(per_count=True)`."""

    name: str
    headers: tuple[str, ...]
    alignment: int
    """That its loads and stores need. The loops are asked only where every vector has it."""
    map: Callable[[Formula], MapLoop | None]
    maximum: Callable[[Maximum], Assembly | None]
    sums: Callable[[Sums], SumLoop | None]
    dots: Callable[[Dots], Assembly | None]
    copy: Callable[[Copy], Assembly | None]

    def can_reach(self, *offsets: int) -> bool:
        return not any(offset % self.alignment for offset in offsets)


def routine(twin: str, code: Assembly, **params: object) -> Routine:
    return Routine(f"lanes/{twin}", {"code": code, **params}, code.code_bytes)
