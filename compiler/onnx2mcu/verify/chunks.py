"""Whole windows as the calls that a stream takes them in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir.model import LazySamples, Model, Samples, Stream
from onnx2mcu.ir.types import Array
from onnx2mcu.verify.runner import Difference


class Chunks(LazySamples):
    """The samples end to end. After the last call of each, the window is just that sample.

    Where the step does not divide a window, its first value is repeated before it.
    """

    def __init__(self, samples: Samples, streams: Sequence[Stream], model: Model) -> None:
        self._samples = samples
        self._streams = {model.public_inputs.index(stream.input): stream for stream in streams}
        self.per_sample = max((stream.calls_per_window for stream in streams), default=1)
        super().__init__(self._chunk, range(len(samples) * self.per_sample))

    def _chunk(self, number: int) -> Sequence[Array]:
        sample, call = divmod(number, self.per_sample)
        values = list(self._samples[sample])
        for position, stream in self._streams.items():
            first = stream.length - (self.per_sample - call) * stream.step
            newest = np.arange(first, first + stream.step)
            values[position] = values[position].take(newest, stream.axis, mode="clip")
        return values

    def in_samples(self, difference: Difference) -> Difference:
        """The checker counts calls, and the user counts windows."""
        if difference.sample is None or self.per_sample == 1:
            return difference
        sample, call = divmod(difference.sample, self.per_sample)
        where = f"Sample {sample}, call {call + 1} of {self.per_sample}"
        message = difference.message.replace(f"Sample {difference.sample}", where, 1)
        return replace(difference, message=message, sample=sample)
