"""What a family tells the driver about its inner loops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2mcu.backend.conv.packer import Packing
from onnx2mcu.backend.conv.staging import Staging
from onnx2mcu.backend.kernel import Routine
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Work


class Tile(NamedTuple):
    """The outputs whose sums a routine holds at once."""

    pixels: int
    channels: int


@dataclass(frozen=True)
class Strips:
    """How the output pixels of a call are dealt out, in order, to the calls of a routine."""

    most: int
    fewer: tuple[int, ...] | None = None
    """The sizes that a short strip may have, in falling order down to 1. By default, any."""
    within_rows: bool = False
    """No strip runs on into the next row."""

    def sizes(self, pixels: int) -> dict[int, int]:
        """How many strips of each size a run of pixels makes."""
        counts = {}
        for size in (self.most, *(self.fewer or (pixels % self.most,))):
            if 0 < size <= pixels:
                counts[size], pixels = divmod(pixels, size)
        return counts


@dataclass(frozen=True)
class Micro:
    """Inner loops that compute one block of channels for one strip of pixels.

    `template` holds macros, which see `job`, `micro`, `params`, `count` (the pixels of the strip)
    and all that a kernel's template sees:

    - `declare()`, if there is one, starts the layer's function;
    - those that the staging asks for put the inputs where the routine wants them;
    - `run()` calls the routine. In C, `out` points at the strip's first output, and each key of
      `records` names a pointer to the block's first record.
    """

    name: str
    """For the layer's comment and the report."""
    template: str
    """Its path below templates/kernels/, without `.j2`."""
    params: object
    strips: Strips
    staging: Staging
    records: Mapping[str, Packing]
    routines: Mapping[str, Routine]
    work: Callable[[int], Work]
    """Of `run()`, for a strip of so many pixels."""
    needs: Needs = field(default_factory=Needs)
    """The driver raises `rows` to what fills the strips."""
    headers: tuple[str, ...] = ()
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Any that are the same for every block."""
