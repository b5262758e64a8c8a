"""One input's samples: checked, cast, and kept in a temporary file rather than in memory."""

import hashlib
import math
import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import LazySamples, Port, Samples
from onnx2mcu.ir.types import Array, limits
from onnx2mcu.text import printable


def quoted(name: str) -> str:
    return f"'{printable(name)}'"


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(quoted, names[:most])) + (", ..." if len(names) > most else "")


class Column:
    def __init__(self, port: Port, may_miss: bool) -> None:
        self.port = port
        self.may_miss = may_miss and port.dtype.kind == "f"
        """Whether NaN may stand for a missing value."""
        self.count = 0
        self.least, self.most = math.inf, -math.inf
        self.samples_differ = False
        self.hash = hashlib.sha256()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the column)
        weakref.finalize(self, self._file.close)

    def append(self, block: Array, where: str) -> None:
        """Adds samples along the first axis, each with its values in the port's order."""
        rows = _cast(block.reshape(len(block), math.prod(self.port.shape)), self, where)
        self._file.seek(self.count * rows[0].nbytes)
        self._file.write(rows.tobytes())
        self.hash.update(rows.tobytes())
        self.count += len(rows)
        if rows.size:
            self.least = min(self.least, float(np.fmin.reduce(rows, None)))
            self.most = max(self.most, float(np.fmax.reduce(rows, None)))
            self.samples_differ = self.samples_differ or bool((rows != self.read(0).ravel()).any())

    def read(self, index: int) -> Array:
        size = math.prod(self.port.shape) * self.port.dtype.itemsize
        self._file.seek(index * size)
        content = bytearray(self._file.read(size))
        return np.frombuffer(content, self.port.dtype).reshape(self.port.shape)


def _cast(rows: Array, column: Column, where: str) -> Array:
    port = column.port
    subject = f"{where}: input {quoted(port.name)}"
    require(
        rows.dtype.kind in "biuf",
        f"{subject} is given values of type {rows.dtype.name}. Save real numbers instead.",
    )
    require(
        column.may_miss or not np.isnan(rows).any(),
        f"{subject} holds NaN. Remove or repair such samples.",
    )
    require(not np.isinf(rows).any(), f"{subject} holds infinity. Remove or repair such samples.")
    with np.errstate(all="ignore"):
        cast = rows.astype(port.dtype)
    if port.dtype.kind == "f":
        lost, holds = np.isinf(cast), f"numbers up to {np.finfo(port.dtype).max:.3g}"
    else:
        least, most = (0, 1) if port.dtype.kind == "b" else limits(port.dtype)
        lost = (cast != rows) | ((cast < 0) != (rows < 0))
        holds = f"whole numbers from {least} to {most}"
    if lost.any():
        raise InputError(
            f"{subject} is {port.dtype.name}, which holds {holds}, but the data has "
            f"{rows[lost][0]}. Values are cast without scaling: give them as the model takes them."
        )
    return cast


def samples_of(columns: Sequence[Column], count: int) -> Samples:
    return LazySamples(lambda row: [column.read(row) for column in columns], range(count))
