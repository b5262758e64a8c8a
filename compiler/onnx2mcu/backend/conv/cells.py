"""A staging in which neighbouring windows share what they have in common."""

from dataclasses import dataclass

from onnx2mcu.backend.conv.axis import WindowAxis
from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.staging import Staging
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Work

_KERNEL_ROW = Work(24, branches=2, code_bytes=110)
_TURN = Work(4, branches=1, code_bytes=12)


@dataclass(frozen=True)
class Cells(Staging):
    """Hands the family each cell of a strip once. A window is a run of cells.

    A cell is one column of a window, and strips must keep within a row; but where the output has
    one column, a cell is one row of a window. The family's macros are those of `Windows`, with a
    cell for the pixel.
    """

    template = "conv/cells"

    tap: Work
    """Of putting one."""

    @staticmethod
    def shared_axis(job: Job) -> WindowAxis | None:
        """That along which the cells lie, if its windows overlap."""
        axis = job.across if job.across.outputs > 1 else job.down
        is_shared = axis.outputs > 1 and axis.dilation == 1 and axis.stride < axis.size
        return axis if is_shared else None

    @staticmethod
    def of_weights(job: Job, weights: Array) -> Array:
        """[outputs, cells, taps of a cell, ...]"""
        return weights.swapaxes(1, 2) if job.across.outputs > 1 else weights

    def work(self, job: Job, pixels: int) -> Work:
        if job.across.outputs > 1:
            return job.down.size * (_KERNEL_ROW + job.across.reach(pixels) * (self.tap + _TURN))
        return job.down.reach(pixels) * (job.across.size * (self.tap + _TURN) + _TURN)
