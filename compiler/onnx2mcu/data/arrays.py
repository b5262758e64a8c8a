"""NumPy's files. They are read a block at a time, and nothing is ever unpickled."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from onnx2mcu.data.column import Column, quoted
from onnx2mcu.data.reading import Found, Wanted
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Array, DType, Shape
from onnx2mcu.text import printable

LABELS = "labels"
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class _Stored:
    """An .npy stream, read up to the end of its header."""

    stream: IO[bytes]
    where: str
    shape: Shape
    fortran_order: bool
    dtype: DType

    @staticmethod
    def open(stream: IO[bytes], where: str) -> "_Stored":
        npy = np.lib.format
        try:
            old = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        except (ValueError, TokenError) as error:
            raise InputError(f"{where} is not a NumPy array. Write it with numpy.save.") from error
        stored = _Stored(stream, where, *header)
        require(min(stored.shape, default=0) >= 0, f"{where} is damaged. Save it again.")
        require(
            not stored.dtype.hasobject,
            f"{where} holds pickled Python objects, which are never loaded. "
            "Save one plain array, such as numpy.stack(samples).",
        )
        return stored

    def blocks(self, shape: Shape) -> Iterator[Array]:
        """The array as `shape`, which may add or drop axes of size 1, in runs of its first axis."""
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        step = max(1, _BLOCK_BYTES // max(1, row_bytes))
        if self.fortran_order:
            yield from self._scattered_blocks(shape, step)
            return
        for start in range(0, shape[0], step):
            count = min(step, shape[0] - start)
            content = self.stream.read(count * row_bytes)
            self._require_whole(len(content) == count * row_bytes)
            yield np.frombuffer(content, self.dtype).reshape(count, *shape[1:])

    def _scattered_blocks(self, shape: Shape, step: int) -> Iterator[Array]:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            self._require_whole(copy.tell() >= math.prod(shape) * self.dtype.itemsize)
            mapped = np.memmap(copy, self.dtype, "r", shape=shape, order="F")
            for start in range(0, shape[0], step):
                yield np.array(mapped[start : start + step])

    def _require_whole(self, holds: bool) -> None:
        require(holds, f"{self.where} is cut short. Save or copy it again.")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _onnx_shape(port: Port) -> Shape:
    shape = port.shape
    return (shape[0], shape[-1], *shape[1:-1]) if port.channels_last else shape


def _fitted(shape: Shape, port: Port, where: str) -> tuple[int, bool]:
    """The number of samples in an array, and whether their channels must move to the end."""
    readings = [(shape[0], shape[1:])] if shape else []
    for count, sample in [*readings, (1, shape)]:
        if _squeezed(sample) == _squeezed(port.shape):
            return count, False
        if _squeezed(sample) == _squeezed(_onnx_shape(port)):
            return count, True
    raise InputError(
        f"{where} has shape {list(shape)}, so its samples are {list(shape[1:])}, but input "
        f"{quoted(port.name)} takes {list(port.shape)}. {_way_to_fit(shape, port)}"
    )


def _way_to_fit(shape: Shape, port: Port) -> str:
    sample, wanted = _squeezed(shape[1:]), _squeezed(port.shape)
    if sorted(sample) == sorted(wanted):
        return "The axes are swapped: reorder them with numpy.transpose."
    if _squeezed(shape[:-1]) == wanted:
        return "The axes are swapped: the sample must be the first axis, not the last."
    if math.prod(sample) == math.prod(wanted):
        return "The sizes agree: reshape the samples, minding the order of their values."
    return "Give samples of the input's shape, along the first axis."


def _order_notices(port: Port) -> list[str]:
    """Says which order was assumed, where the shape cannot tell."""
    sizes = _squeezed(port.shape[1:])
    if port.channels_last and port.shape[-1] > 1 and len(sizes) > 1 and len(set(sizes)) == 1:
        return [
            f"The shape of input {quoted(port.name)} is the same with channels first and last. "
            "Its samples were read as channels-last."
        ]
    return []


def _append(
    column: Column, stream: IO[bytes], where: str, advance: Callable[[int, int], None] | None = None
) -> None:
    """Adds the samples of one .npy stream."""
    stored, port = _Stored.open(stream, where), column.port
    count, move_channels = _fitted(stored.shape, port, where)
    for block in stored.blocks((count, *(_onnx_shape(port) if move_channels else port.shape))):
        column.append(np.moveaxis(block, 2, -1) if move_channels else block, where)
        if advance:
            advance(column.count, count)


class ArrayReader:
    """For the .npy files of a folder."""

    def __init__(self, port: Port) -> None:
        self.notices = _order_notices(port)

    def append(self, file: Path, column: Column) -> None:
        with file.open("rb") as stream:
            _append(column, stream, printable(str(file)))


def add_labels(found: Found, stream: IO[bytes]) -> None:
    """Labels are extra, so ones that cannot be read only draw a notice."""
    try:
        stored = _Stored.open(stream, quoted(LABELS))
        blocks = list(stored.blocks(stored.shape or (1,)))
        found.take_labels(np.concatenate(blocks) if blocks else np.empty(0))
    except InputError as error:
        found.notices.append(f"The labels are ignored: {error}")


def read_npy(path: Path, wanted: Wanted) -> Found:
    column = wanted.column(wanted.only(f"{path}: an .npy file"))
    with path.open("rb") as stream:
        _append(column, stream, str(path), wanted.advance)
    return Found([column], notices=_order_notices(column.port))


def read_npz(path: Path, wanted: Wanted) -> Found:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        require(
            not any(name.endswith(".pkl") for name in members),
            f"{path} is a PyTorch file, and pickles are never loaded. Write it with numpy.savez.",
        )
        require(
            "[Content_Types].xml" not in members,
            f"{path} is a spreadsheet or another office document. Save it as CSV.",
        )
        if set(members) - {LABELS} == {"arr_0"} and len(wanted.required) == 1:
            members[wanted.required[0].name] = members.pop("arr_0")  # From savez(file, samples).
        found = Found([wanted.column(port) for port in wanted.among(list(members), str(path))])
        for column in found.columns:
            with archive.open(members.pop(column.port.name)) as stream:
                _append(column, stream, f"{path}[{quoted(column.port.name)}]", wanted.advance)
            found.notices += _order_notices(column.port)
        if LABELS in members:
            with archive.open(members[LABELS]) as stream:
                add_labels(found, stream)
    return found
