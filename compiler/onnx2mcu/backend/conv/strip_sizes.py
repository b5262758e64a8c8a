"""The sizes of strip worth offering, where a routine takes any number of pixels."""

import math

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Strips

_GROWTH = 1.25
"""From one size to the next."""


def _equal_part(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))


def even_strips(job: Job, most: int, spans_rows: bool = True, least: int = 1) -> list[Strips]:
    """From lean to fast. Each is an equal part of a row, or of the rows of a call."""
    width, found, pixels = job.across.outputs, list[Strips](), least
    while pixels <= most:
        if pixels < width or not spans_rows:
            part = _equal_part(width, pixels)
            found.append(Strips(part, within_rows=width % part > 0))
        else:
            found.append(Strips(width * _equal_part(job.rows, pixels // width)))
        pixels = math.ceil(pixels * _GROWTH)
    return list(dict.fromkeys(found))
