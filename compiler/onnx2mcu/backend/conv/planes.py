"""A staging for convolutions whose outputs each read one input channel."""

import math
from dataclasses import dataclass

from onnx2mcu.backend.conv.axis import WindowAxis
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.packer import round_up
from onnx2mcu.backend.conv.staging import Staging
from onnx2mcu.targets import Work

_UNROLLED = 12
_MOST_LISTED = 12
_FILL = Work(4, branches=1, code_bytes=20)
"""For each word."""
_CHANNEL = Work(16, branches=1, code_bytes=60)
_ROW = Work(5, branches=1, code_bytes=30)


@dataclass(frozen=True)
class Planes(Staging):
    """For strips of whole rows: the padded input of one channel after another, as int16.

    In C, `plane` points at it in scratch, and `rows` is the number of output rows. The family's
    `run()` calls its routine inside the template's `each_plane()`, which gives it the channel.
    """

    template = "conv/planes"

    down: WindowAxis
    across: WindowAxis
    in_high_byte: bool
    """Each value is 256 times an int8."""

    @property
    def pitch(self) -> int:
        """Rows start on a word. With one output in each, it is enough that every other one does."""
        columns = self.across.reach(self.across.outputs)
        return columns if self.across.outputs == 1 else round_up(columns, 2)

    @property
    def step(self) -> int:
        """From one output's window to the next."""
        return self.down.stride * self.pitch if self.across.outputs == 1 else self.across.stride

    @property
    def columns(self) -> int:
        """Those of the input that some window reaches."""
        across = self.across
        return max(min(across.inputs, across.reach(across.outputs) - across.before), 0)

    @property
    def copies(self) -> tuple[int, int, int]:
        """A row is so many turns of so many values, and a rest."""
        turns = (self.columns - 1) // _UNROLLED if self.columns > 2 * _UNROLLED else 0
        return turns, _UNROLLED, self.columns - turns * _UNROLLED

    def places(self, output: int) -> list[int]:
        """Of each tap of an output's window."""
        return [
            output * self.step + row * self.pitch + column
            for row in range(0, self.down.span, self.down.dilation)
            for column in range(0, self.across.span, self.across.dilation)
        ]

    def listed_rows(self, rows: int) -> int:
        """A few rows of a ring are found once for all channels, and kept on the stack."""
        return self.down.reach(rows) if self.down.reach(rows) <= _MOST_LISTED else 0

    def scratch(self, rows: int) -> int:
        return 4 * math.ceil(self.down.reach(rows) * self.pitch / 2)

    def work(self, job: Job, pixels: int) -> Work:
        rows, (turns, _, rest) = pixels // self.across.outputs, self.copies
        padding = (self.down.before + self.down.after) * rows / self.down.outputs
        copy = Work(2 * self.columns, self.columns, code_bytes=6 * (rest + _UNROLLED * (turns > 0)))
        row = copy + (1 + turns / 2) * _ROW
        channel = _CHANNEL + max(self.down.reach(rows) - padding, 0) * row
        return self.scratch(rows) / 4 * _FILL + job.depth * channel
