"""Staging for a 1-D layer whose routine runs down successive rows of one pixel each."""

from dataclasses import dataclass

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.staging import Staging
from onnx2mcu.targets import Work


@dataclass(frozen=True)
class Line(Staging):
    """In C, `line` points at all that a strip's windows cover, with pixels `job.in_pitch` apart.

    That is the input itself, or a copy in scratch if it reaches the padding or lies in a ring.
    """

    template = "conv/line"

    @staticmethod
    def suits(job: Job) -> bool:
        across = job.across
        return across.inputs == across.outputs == across.size == 1 and not across.is_padded

    @staticmethod
    def scratch(job: Job, most: int) -> int:
        return job.down.reach(most) * job.in_pitch * job.x.dtype.itemsize

    def work(self, job: Job, pixels: int) -> Work:
        down, words = job.down, job.depth * job.x.dtype.itemsize / 4
        row = Work(14, branches=2, code_bytes=60) + words * Work(2.5, loads=1, branches=0.25)
        copied = 1 - max(len(down.clear_outputs) - pixels + 1, 0) / max(
            down.outputs - pixels + 1, 1
        )
        may_be_a_ring = job.rows < down.outputs
        return Work(6, code_bytes=20) + (1 if may_be_a_ring else copied) * down.reach(pixels) * row
