"""The one driver of pools: it walks the windows, and a family's Fold takes in their values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx2mcu.backend.conv.axis import WindowAxis, axes_of
from onnx2mcu.backend.index import Index
from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.ops import Window
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Work

_MOST_SPELLED_COLUMNS = 3
_TURN = Work(3, branches=1, code_bytes=12)
_PIXEL = Work(10, branches=1, code_bytes=80)


@dataclass(frozen=True)
class Fold:
    """How the values of some channels, held in registers, become their outputs.

    `template` holds the macros `declare(count)`, `take(count, offset)` and `store(count, c)`, for
    so many channels from `in[offset]` and to `out[c]`. It may have `each_pixel(taps, pixel)`, which
    learns how many taps lie in the input. They see `params` and what a kernel's template sees.
    """

    name: str
    template: str
    """Its path below templates/kernels/, without `.j2`."""
    params: object
    channels: int
    """At a time."""
    take: Work
    store: Work
    """Each for so many channels."""
    steps_back: bool = False
    """The last channels of a pixel are a whole chunk too, which repeats some of the one before."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    headers: tuple[str, ...] = ()

    def chunks(self, channels: int) -> tuple[int, int]:
        """The whole ones of a pixel, and the channels that are left."""
        if self.steps_back:
            return math.ceil(channels / self.channels), 0
        return divmod(channels, self.channels)

    def work(self, channels: int, taps: Work) -> Work:
        """For one output pixel, where a whole chunk's `taps` take so much."""
        whole, rest = self.chunks(channels)
        chunk = taps + self.store + _TURN
        return whole * chunk + (rest / self.channels * chunk if rest else Work())


@dataclass(frozen=True)
class _Pool:
    """What conv/pool.c.j2 prints."""

    down: WindowAxis
    across: WindowAxis

    @property
    def spells_columns(self) -> bool:
        return self.across.size <= _MOST_SPELLED_COLUMNS and not self.across.is_padded

    @property
    def taps_inside(self) -> Index:
        axes = {"ky": self.down, "kx": self.across}
        clipped = [f"o2m_max_i32({k}_last - {k}_first, 0)" for k in axes if axes[k].is_padded]
        whole = math.prod(axis.size for axis in axes.values() if not axis.is_padded)
        return Index.of(" * ".join(clipped) or 1) * whole


def is_global(request: Request) -> bool:
    """The reduction keeps only the channels of an image."""
    return height(request.x) > 1 and request.y.shape == (1, 1, 1, request.x.shape[3])


def pool_kernel(request: Request, window: Window, fold: Fold) -> Kernel:
    pool = _Pool(*axes_of(window, request.x.shape))
    row = pool.across.size * (fold.take + (not pool.spells_columns) * _TURN) + _TURN
    pixel = fold.work(request.x.shape[3], pool.down.size * row) + _PIXEL
    return Kernel(
        "conv/pool",
        {"pool": pool, "fold": fold, "params": fold.params},
        fold.constants,
        headers=fold.headers,
        work=pool.down.outputs * pool.across.outputs * pixel,
        name=fold.name,
    )


def global_kernel(request: Request, fold: Fold, divisor: int | None = None) -> Kernel:
    """The fold must hold each channel in a variable of its own: s0, s1 and so on."""
    x, y = request.x, request.y
    calls = math.ceil(height(x) / request.rows)
    taps = x.size / y.size / calls * (fold.take + Work(2, branches=1, code_bytes=6))
    return Kernel(
        "conv/global_pool",
        {"fold": fold, "params": fold.params, "divisor": divisor},
        headers=fold.headers,
        work=calls * (fold.work(y.size, taps) + Work(20, code_bytes=60)),
        needs=Needs(rows=height(x)),
        name=fold.name,
    )
