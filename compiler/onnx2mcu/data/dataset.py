"""Picks the reader for a path, and checks what it found as a whole."""

import hashlib
import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx2mcu.data import logs
from onnx2mcu.data.arrays import read_npy, read_npz
from onnx2mcu.data.column import Column, quoted, samples_of
from onnx2mcu.data.folders import is_sample_file, read_files, read_folder
from onnx2mcu.data.images import ImageOptions
from onnx2mcu.data.reading import Found, Wanted
from onnx2mcu.data.recordings import RecordingOptions
from onnx2mcu.data.tables import read_csv
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port, Samples
from onnx2mcu.ir.types import Array
from onnx2mcu.progress import Progress, silent
from onnx2mcu.text import printable

_DEFAULT_IMAGES = ImageOptions()
_DEFAULT_RECORDINGS = RecordingOptions()


@dataclass(frozen=True)
class Dataset:
    ports: tuple[Port, ...]
    """The inputs that the data covers, in the model's order."""
    samples: Samples
    labels: Array | None = None
    """The true class of each sample, as int64."""
    notices: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The name of each number in `labels`, unless the data gave the numbers themselves."""
    column_names: tuple[str, ...] = ()
    """A table's name for each value of the required inputs, or a log's for each channel."""
    ranges: tuple[tuple[float, float], ...] = ()
    """The least and the greatest value of each port."""
    sha256: str = ""
    """Of the samples, so the same in every form of file."""
    sample_rate: int | None = None
    """Of sound files, in Hz."""


def load_samples(
    path: Path,
    ports: Sequence[Port],
    images: ImageOptions = _DEFAULT_IMAGES,
    optional: Collection[str] = (),
    *,
    recordings: RecordingOptions = _DEFAULT_RECORDINGS,
    sample_rate: int | None = None,
    column_names: Sequence[str] = (),
    missing_values: bool = False,
    progress: Progress = silent,
) -> Dataset:
    """Reads and checks every sample.

    Ports that `optional` names may be absent. A table that has the `column_names` is read by them.
    Sound must have the `sample_rate`, unless `recordings` gives one to resample to.
    With `missing_values`, float inputs take NaN, and a table's empty cells are NaN.
    """
    require(path.exists(), f"{path} does not exist. Give a file or a folder of samples.")
    required = [port for port in ports if port.name not in optional]
    wanted = Wanted(
        ports, required, images, recordings, sample_rate, column_names, missing_values, progress
    )
    try:
        found = _read(path, wanted)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{path} is damaged ({printable(str(error))}). Save or copy it again."
        ) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {printable(str(error))}.") from error
    count = _count(found.columns, path)
    notices = [*found.notices, *_constant_notices(found.columns, optional)]
    if (labels := found.labels) and len(labels.numbers) != count:
        notices.append(f"The labels are ignored: {len(labels.numbers)} for {count} samples.")
        labels = None
    return Dataset(
        tuple(column.port for column in found.columns),
        samples_of(found.columns, count),
        labels.numbers if labels else None,
        tuple(notices),
        labels.classes if labels else (),
        tuple(found.column_names),
        tuple((column.least, column.most) for column in found.columns),
        hashlib.sha256(b"".join(column.hash.digest() for column in found.columns)).hexdigest(),
        found.sample_rate,
    )


def _read(path: Path, wanted: Wanted) -> Found:
    if path.is_dir():
        return read_folder(path, wanted)
    require(path.is_file(), f"{path} is a pipe or a device. Save the samples to a file first.")
    with path.open("rb") as file:
        start = file.read(64)
    suffix = path.suffix.lower()
    require(start, f"{path} is empty. Give a file that holds samples.")
    require(
        not start.startswith(b"version https://git-lfs"),
        f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.",
    )
    require(
        not start.startswith(b"\x80"),
        f"{path} is a pickle, and those are never loaded. Write the samples with numpy.savez.",
    )
    if start.startswith(b"\x93NUMPY"):
        return read_npy(path, wanted)
    if start.startswith(b"PK") or suffix == ".npz":
        return read_npz(path, wanted)
    if is_sample_file(path) and suffix not in logs.SUFFIXES:
        return read_files(path, wanted.only(f"{path}: this file"), wanted)
    return read_csv(path, wanted)


def _count(columns: Sequence[Column], path: Path) -> int:
    counts = {column.count for column in columns} or {1}
    each = ", ".join(f"{column.count} for {quoted(column.port.name)}" for column in columns)
    require(len(counts) == 1, f"{path} has unequal numbers of samples: {each}. Make them equal.")
    require(0 not in counts, f"{path} holds no samples. Give at least one.")
    return counts.pop()


def _constant_notices(columns: Sequence[Column], optional: Collection[str]) -> list[str]:
    notices = []
    for column in (column for column in columns if column.port.name not in optional):
        name, advice = quoted(column.port.name), "Use real, varied samples."
        if column.least == column.most:
            notices.append(f"Input {name} is constant: every value is {column.least:g}. {advice}")
        elif column.count > 1 and not column.samples_differ:
            notices.append(f"Input {name} is constant: all its samples are the same. {advice}")
    return notices
