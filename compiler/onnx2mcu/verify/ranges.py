"""Whether samples lie in the range that the model was calibrated for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.folder.manifest import WARNING
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array, DType, limits
from onnx2mcu.text import printable

_MARGIN = 0.1
"""Of the range: new samples from the same source exceed the old extremes by a little."""
_NARROW = 1 / 32
_SAME_PREPROCESSING = "Check that they are scaled like the calibration samples, or calibrate anew."


@dataclass(frozen=True)
class InputRange:
    name: str
    least: float
    most: float
    calibrated: list[float] | None
    """The least and the greatest value in calibration, if the folder records them."""
    outside: int
    """How many samples have a value well beyond those, or beyond what the stored type holds."""


class _Watch:
    def __init__(self, port: Port, stored: DType, calibrated: list[float] | None) -> None:
        self.name, self.calibrated = port.name, calibrated
        self.least, self.most, self.outside = np.inf, -np.inf, 0
        self.example = ""
        low, high = (np.full(port.shape, end) for end in calibrated or (-np.inf, np.inf))
        if port.quant is not None and stored != port.dtype:
            # With a scale for each feature, each has a range of its own.
            ends = [port.quant.dequantize(np.full(port.shape, end)) for end in limits(stored)]
            low, high = np.maximum(low, ends[0]), np.minimum(high, ends[1])
        self.low, self.high, self.margin = low, high, _MARGIN * np.abs(high - low)

    def add(self, value: Array) -> None:
        self.least = float(np.fmin.reduce(value.ravel().astype(float), initial=self.least))
        self.most = float(np.fmax.reduce(value.ravel().astype(float), initial=self.most))
        beyond = np.flatnonzero(
            (value < self.low - self.margin) | (value > self.high + self.margin)
        )
        self.outside += bool(beyond.size)
        if beyond.size and not self.example:
            at = beyond[0]
            self.example = (
                f"value {at} is {float(value.flat[at]):.6g}, where the range is "
                f"{self.low.flat[at]:.6g} to {self.high.flat[at]:.6g}"
            )


class RangeCheck:
    def __init__(self, folder: Folder) -> None:
        model, manifest = folder.model, folder.manifest
        ranges = manifest["record"]["ranges"] if "record" in manifest else {}
        self._count = 0
        self._watches = [
            _Watch(port, model.graph.inputs[index].dtype, ranges.get(port.name))
            for index, port in zip(model.public_inputs, model.sample_ports, strict=True)
        ]

    def add(self, sample: Sequence[Array]) -> None:
        self._count += 1
        for watch, value in zip(self._watches, sample, strict=True):
            watch.add(value)

    def results(self) -> list[InputRange]:
        watches = self._watches if self._count else []
        return [InputRange(w.name, w.least, w.most, w.calibrated, w.outside) for w in watches]

    def notices(self) -> list[str]:
        notices = []
        for watch in self._watches:
            subject, span = f"{WARNING}Input '{printable(watch.name)}'", watch.most - watch.least
            low, high = watch.calibrated or (0, 0)
            if watch.outside:
                notices.append(
                    f"{subject} is outside the calibrated range in {watch.outside} of "
                    f"{self._count} samples. In the first, {watch.example}. {_SAME_PREPROCESSING}"
                )
            elif 0 < span < _NARROW * (high - low):
                notices.append(
                    f"{subject} has samples from {watch.least:.6g} to {watch.most:.6g}, a sliver "
                    f"of the calibrated range, {low:.6g} to {high:.6g}. {_SAME_PREPROCESSING}"
                )
        return notices
