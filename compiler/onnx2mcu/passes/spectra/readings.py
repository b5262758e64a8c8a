"""What a tensor holds of a spectrum, and what each step of a front end makes of that.

Each step gives None where one Spectrum cannot express its result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnx2mcu.ir.bands import Bands
from onnx2mcu.ir.graph import Origin, Tensor
from onnx2mcu.ir.ops import Reshape, Spectrum
from onnx2mcu.ir.ops.spectrum import MAGNITUDE, PARTS, POWER, Lift
from onnx2mcu.ir.types import Array
from onnx2mcu.passes.affine import is_uniform
from onnx2mcu.passes.spectra.stored import weights_of, with_taper_of


@dataclass(frozen=True, eq=False)
class Reading:
    """In memory the tensor is [frames, columns], and the columns are the outputs of `op`."""

    signal: Tensor
    op: Spectrum
    frames: range
    """Among those of the whole batch."""
    origin: Origin
    is_squared: bool = False
    """It holds the squares of parts."""
    lift: Lift = field(default_factory=Lift)
    """Of energies. It waits for the root, the bands or the logarithm that it protects."""

    @property
    def columns(self) -> int:
        return len(self.op.picks)

    @property
    def is_energy(self) -> bool:
        return self.op.measure != PARTS and self.op.log_lift is None

    @property
    def is_lifted(self) -> bool:
        return self.lift != Lift()

    def _with(self, **changes: Any) -> "Reading":
        """Whatever takes up the lift goes into `changes`."""
        return replace(self, op=replace(self.op, **changes), is_squared=False, lift=Lift())

    def chosen(self, columns: Array) -> "Reading":
        op = self.op
        bands, bias = (None if x is None else x[columns] for x in (op.bands, op.bias))
        op = replace(op, picks=op.picks[columns], gains=op.gains[columns], bands=bands, bias=bias)
        return replace(self, op=op)

    def scaled(self, factors: Array) -> "Reading | None":
        op = self.op
        if op.bias is not None:
            return self._with(gains=op.gains * factors, bias=op.bias * factors)
        if op.measure == PARTS and not self.is_squared:
            return self._with(gains=op.gains * factors)
        if factors.min() < 0 or (self.is_lifted and not is_uniform(factors)):
            return None
        gains = op.gains * (np.sqrt(factors) if self.is_squared else factors)
        return replace(self, op=replace(op, gains=gains), lift=self.lift.times(float(factors[0])))

    def shifted(self, offsets: Array) -> "Reading | None":
        if not offsets.any():
            return self
        if self.op.bias is not None:
            return self._with(bias=self.op.bias + offsets)
        offset, lift = float(offsets[0]), self.lift
        if not (self.is_energy and is_uniform(offsets) and offset > 0):
            return None
        return replace(self, lift=Lift(lift.offset + offset, lift.floor and lift.floor + offset))

    def at_least(self, floor: float) -> "Reading | None":
        if not self.is_energy:
            return None
        return replace(self, lift=replace(self.lift, floor=max(self.lift.floor, floor)))

    def squared(self) -> "Reading | None":
        op = self.op
        if op.measure == PARTS:
            return None if self.is_squared else replace(self, is_squared=True)
        if op.measure != MAGNITUDE or not self._is_of_bins or self.lift.offset:
            return None
        power = self._with(measure=POWER, gains=op.gains**2)
        return power.at_least(self.lift.floor**2)

    @property
    def _is_of_bins(self) -> bool:
        return self.is_energy and self.op.bands is None

    def _lifted_bins(self) -> "Reading | None":
        """With the lift moved to each bin's power."""
        op, gain = self.op, float(self.op.gains[0])
        if not self.is_lifted:
            return self
        if not (self._is_of_bins and op.bin_lift == Lift() and is_uniform(op.gains) and gain):
            return None
        lift = self.lift.times(1 / gain)
        if op.measure == POWER:
            return self._with(bin_lift=lift)
        return None if lift.offset else self._with(bin_lift=Lift(0, lift.floor**2))

    def root(self) -> "Reading | None":
        if not self._is_of_bins or self.op.measure != POWER:
            return None
        lifted = self._lifted_bins()
        return lifted and lifted._with(measure=MAGNITUDE, gains=np.sqrt(self.op.gains))

    def _dense_bands(self) -> Array:
        """[columns, bins], with the gains."""
        op = self.op
        dense = np.zeros((self.columns, op.fft.bins))
        bins, weights = (op.picks[:, None], 1) if op.bands is None else (op.band_bins, op.bands)
        np.add.at(dense, (np.arange(self.columns)[:, None], bins), weights * op.gains[:, None])
        return dense

    def weighted(self, matrix: Array) -> "Reading | None":
        """By [outputs, columns]. Each output keeps its band, from its first bin to its last."""
        lifted = self._lifted_bins() if self.is_energy and matrix.min() >= 0 else None
        if lifted is None:
            return None
        dense = matrix.astype(np.float64) @ lifted._dense_bands()
        firsts, widths = Bands.of(dense)
        widest = int(widths.max(initial=1))
        bins = np.add.outer(firsts, np.arange(widest))
        bands = np.take_along_axis(np.pad(dense, ((0, 0), (0, widest))), bins, 1)
        return lifted._with(picks=firsts, bands=bands, gains=np.ones(len(dense)))

    def logarithm(self) -> "Reading | None":
        op, ones = self.op, np.ones(self.columns)
        if not self.is_energy:
            return None
        if is_uniform(op.gains) and (gain := float(op.gains[0])):
            lift = self.lift.times(1 / gain)
            return self._with(log_lift=lift, gains=ones, bias=ones * np.log(gain))
        bands = op.gains[:, None] * (1 if op.bands is None else op.bands)
        return self._with(bands=bands, log_lift=self.lift, gains=ones, bias=0 * ones)

    def paired(self, ones: Array, others: Array) -> "Reading | None":
        """The sums of these columns of squares, if each is the power of one bin."""
        op = self.op
        if not self.is_squared:
            return None
        picks, gains = op.picks[[ones, others]], np.abs(op.gains[[ones, others]])
        bins = np.where(gains[0] > 0, picks[0], picks[1]) // 2
        # Where a bin is its own mirror image it has no imaginary part, so a row of zeros will do.
        is_real = (2 * bins % op.length == 0) & (not op.is_complex)
        is_alone = is_real & (gains.min(0) == 0) & ((picks % 2 * gains).max(0) == 0)
        is_pair = (picks[0] ^ 1 == picks[1]) & np.isclose(gains[0], gains[1], rtol=1e-5, atol=0)
        if not np.all(is_alone | is_pair | (gains.max(0) == 0)):
            return None
        return self._with(measure=POWER, picks=bins, gains=gains.max(0) ** 2)


def side_by_side(readings: Sequence[Reading]) -> Reading | None:
    """The columns of all, which are parts of one transform."""
    first, ops = readings[0], [reading.op for reading in readings]
    if len(readings) == 1:
        return first

    def kind(reading: Reading) -> tuple[object, ...]:
        op, signal = reading.op, reading.signal
        transform = op.window, op.length, op.is_complex, op.measure
        return viewed(signal), signal.shape, transform, reading.frames, reading.is_squared

    if first.op.measure != PARTS or any(kind(reading) != kind(first) for reading in readings):
        return None
    origin = first.origin
    for reading in readings:
        origin = origin.merged(reading.origin)
    if all(op.taper is first.op.taper and op.start == first.op.start for op in ops):
        picks, gains = np.hstack([op.picks for op in ops]), np.hstack([op.gains for op in ops])
        return replace(first, op=replace(first.op, picks=picks, gains=gains), origin=origin)
    if first.op.is_complex:
        return None
    # Cosines and sines that were stored apart. The sines alone do not show the whole taper.
    rows = np.concatenate([weights_of(op) for op in ops])
    found = next(filter(None, (with_taper_of(op, rows) for op in ops)), None)
    return None if found is None else replace(first, op=found, origin=origin)


def viewed(x: Tensor) -> Tensor:
    while x.producer is not None and isinstance(x.producer.op, Reshape):
        x = x.producer.inputs[0]
    return x
