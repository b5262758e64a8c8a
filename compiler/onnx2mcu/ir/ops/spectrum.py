"""The Fourier transform of each frame of a signal, and what a front end makes of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.fft import LONGEST, MOST_TOTAL, Fft
from onnx2mcu.ir.fixed_spectrum import FixedSpectrum
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.window import Window, merged
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.traits import AxisMap, Channels, Cut, Effect, Mixed, Relocation, RowWork
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT64, Array, Type

PARTS, MAGNITUDE, POWER = 0, 1, 2
"""What a Spectrum measures. For an energy it is the power to which |bin| is raised."""


@stored_as("Lift", "offset floor")
@dataclass(frozen=True)
class Lift:
    """max(energy + offset, floor), as models keep a root or a logarithm away from zero."""

    offset: float = 0
    floor: float = 0

    def of(self, energies: Array) -> Array:
        return np.asarray(np.maximum(energies + self.offset, self.floor))

    def times(self, factor: float) -> "Lift":
        return Lift(self.offset * factor, self.floor * factor)


@stored_as(
    "Spectrum",
    "window taper length picks gains start is_complex measure bin_lift bands log_lift bias fixed",
)
@dataclass(frozen=True, eq=False)
class Spectrum(Op):
    """[batch, rows, 1, channels] to [batch, frames, 1, outputs]. Each frame stands alone.

    A frame is the values under the window, in the order of memory. They are multiplied by `taper`
    and transformed. Then come the steps that the fields name, in their order. It is one operator
    because the energies between those steps span more than any tensor's format holds.
    """

    window: Window
    taper: Array
    """For each value of a frame."""
    length: int
    """Of the transform. A shorter frame is padded with zeros."""
    picks: Array
    """For each output: its bin, or its band's first. For PARTS 2 * bin, plus 1 if imaginary."""
    gains: Array
    """For each output. They come last but for `bias`."""
    start: int = 0
    """The place of a frame's first sample in the transform, around which the frame wraps."""
    is_complex: bool = False
    """A frame holds real and imaginary parts in turn."""
    measure: int = PARTS
    bin_lift: Lift = field(default_factory=Lift)
    """Of each bin's power, before the root of a MAGNITUDE."""
    bands: Array | None = None
    """[outputs, widest band]: weights of the bins from each pick on. None is negative."""
    log_lift: Lift | None = None
    """Set where the natural logarithm is taken."""
    bias: Array | None = None
    """For each output, and only behind a logarithm."""
    fixed: FixedSpectrum | None = None
    """Set exactly in an integer layer, whose numbers all come from it."""

    @cached_property
    def fft(self) -> Fft:
        return Fft(self.length, self.is_complex)

    @property
    def label(self) -> str:
        return ("Log" if self.log_lift else "") + ("Spectrum" if self.bands is None else "Bands")

    @property
    def band_bins(self) -> Array:
        """The bin of each weight. Those past the last bin are zero."""
        assert self.bands is not None
        bins = np.add.outer(self.picks, np.arange(self.bands.shape[1]))
        return np.asarray(np.minimum(bins, self.fft.bins - 1))

    def infer(self, *inputs: Type) -> list[Type]:
        ((shape, dtype),) = inputs
        frames, columns = self.window.positions(shape)
        require(
            1 <= self.length <= LONGEST,
            f"a transform's length must lie from 1 to {LONGEST:,}, but is {self.length:,}",
        )
        assert columns == shape[2] == self.window.size[1] == 1 and self.window.span[1] == 1
        assert self.window.span == self.window.size
        assert self.taper.shape == (self.window.size[0] * shape[3],)
        assert len(self.taper) <= self.length * (1 + self.is_complex)
        assert self.picks.shape == self.gains.shape and self.picks.min() >= 0
        assert self.picks.max() < self.fft.bins * (2 if self.measure == PARTS else 1)
        assert self.measure != PARTS or (self.bands is None and self.log_lift is None)
        assert (self.bias is None) == (self.log_lift is None)
        if self.fixed is None:
            assert dtype == FLOAT
        else:
            assert dtype in (INT8, INT16)
            assert np.abs(self.fixed.taper.astype(INT64)).sum() <= 2 * MOST_TOTAL
        output = FLOAT if self.fixed is None else self.fixed.dtype
        return [Type((shape[0], frames, 1, len(self.picks)), output)]

    def macs(self, *inputs: Type) -> int:
        stages = self.fft.stages
        per_point = 4 * self.fft.is_halved + sum(
            3 + stage.radix // 5 * stage.radix for stage in stages
        )
        weights = 0 if self.bands is None else int(np.count_nonzero(self.bands))
        frames = math.prod(self.infer(*inputs)[0].shape[:2])
        return frames * (len(self.taper) + self.fft.points * per_point + weights)

    def _frames(self, x: Array) -> Array:
        fill = 0 if self.fixed is None else self.fixed.zero_point
        return self.window.taps(x, fill).reshape(-1, len(self.taper))

    def run(self, *inputs: Array) -> list[Array]:
        (x,) = inputs
        if self.fixed is None:
            results = self._in_floats(self._bins(self._frames(x))).astype(FLOAT)
        else:
            results = self._in_integers(self._frames(x), self.fixed)
        return [results.reshape(len(x), -1, 1, len(self.picks))]

    @property
    def _turn(self) -> Array:
        """What `start` does to each bin."""
        return np.asarray(np.exp(-2j * np.pi * np.arange(self.fft.bins) * self.start / self.length))

    def _bins(self, frames: Array) -> Array:
        tapered = frames * self.taper.astype(np.float64)
        if self.is_complex:
            bins = np.fft.fft(tapered[:, ::2] + 1j * tapered[:, 1::2], self.length)
        else:
            bins = np.fft.rfft(tapered, self.length)
        return np.ascontiguousarray(bins * self._turn if self.start else bins)

    def _energies(self, bins: Array) -> tuple[Array, Array]:
        """Of each bin, and of each output."""
        each = self.bin_lift.of(bins.real**2 + bins.imag**2) ** (self.measure / 2)
        if self.bands is None:
            return each, each[:, self.picks]
        return each, np.einsum("fow,ow->fo", each[:, self.band_bins], self.bands)

    def _in_floats(self, bins: Array) -> Array:
        if self.measure == PARTS:
            return np.asarray(bins.view(np.float64)[:, self.picks] * self.gains)
        energies = self._energies(bins)[1]
        if self.log_lift is None:
            return np.asarray(energies * self.gains)
        return np.asarray(np.log(self.log_lift.of(energies)) * self.gains + self.bias)

    def _in_integers(self, frames: Array, fixed: FixedSpectrum) -> Array:
        tapered, boosts = fixed.tapered(frames)
        parts = self.fft.in_integers(tapered, self.start)
        if self.measure == PARTS:
            return fixed.stored(parts.reshape(len(parts), -1)[:, self.picks] >> boosts)
        each = fixed.energies(parts, boosts, self.measure)
        if self.bands is None:
            energies = each[:, self.picks]
        else:
            energies = fixed.weighted(each[:, self.band_bins])
        level = fixed.levels if self.log_lift is None else fixed.logarithms
        return fixed.stored(level(energies, boosts, self.measure))

    @property
    def effect(self) -> Effect:
        return Effect.OTHER

    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        return [self.window.axis_map(Mixed(3))]

    def row_work(self, *inputs: Tensor) -> RowWork:
        return RowWork.BY_ROWS

    def on_axes(self, moved: Relocation) -> Op | None:
        return None

    def for_positions(self, cut: Cut) -> Op | None:
        return replace(self, window=self.window.for_positions(cut))

    def for_channels(self, chosen: Channels) -> Op | None:
        return None

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        largest = np.full((1, self.fft.bins), bounds[0] * np.abs(self.taper).sum() * (1 + 1j))
        with np.errstate(all="ignore"):
            ends = np.abs([self._in_floats(largest), self._in_floats(np.zeros_like(largest))])
        return float(np.nan_to_num(ends, nan=np.inf, posinf=np.inf).max())

    @property
    def output_range(self) -> tuple[float, float]:
        if self.measure == PARTS or np.any(self.gains <= 0):
            return -math.inf, math.inf
        with np.errstate(divide="ignore"):
            return float(self._in_floats(np.zeros((1, self.fft.bins), complex)).min()), math.inf

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        bins = self._bins(self._frames(merged(xs[0])))
        at_bins = self._gradient_at(bins, gradient.reshape(len(bins), -1) * self.gains)
        back = np.fft.ifft(at_bins * self._turn.conj(), self.length, norm="forward")
        values = np.ascontiguousarray(back).view(np.float64) if self.is_complex else back.real
        taps = (values[:, : len(self.taper)] * self.taper).astype(FLOAT)
        taps = taps.reshape(*merged(y).shape[:3], self.window.size[0], -1)
        return self.window.handed_back(xs[0].shape, lambda row, _: taps[..., row, :])

    def _gradient_at(self, bins: Array, given: Array) -> Array:
        """By each bin's real part, plus i times that by its imaginary part."""
        if self.measure == PARTS:
            parts = np.zeros((len(bins), 2 * self.fft.bins))
            np.add.at(parts.T, self.picks, given.T)
            return parts.view(complex)
        each, energies = self._energies(bins)
        if lift := self.log_lift:
            is_free = energies + lift.offset > lift.floor
            given = np.divide(given, lift.of(energies), out=np.zeros_like(given), where=is_free)
        at_each = np.zeros(bins.shape)
        if self.bands is None:
            np.add.at(at_each.T, self.picks, given.T)
        else:
            for bins_of_tap, weights in zip(self.band_bins.T, self.bands.T, strict=True):
                np.add.at(at_each.T, bins_of_tap, (given * weights).T)
        is_free = np.abs(bins) ** 2 + self.bin_lift.offset > self.bin_lift.floor
        slopes = 2 if self.measure == POWER else 1 / np.where(is_free, each, 1)
        return np.asarray(at_each * is_free * slopes * bins)
