"""Picks the reader for a path, and checks what it found as a whole."""

import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnx2mcu.data import images as image_files
from onnx2mcu.data.arrays import read_npy, read_npz
from onnx2mcu.data.column import Column, ColumnSamples, Found, Wanted, listed, quoted
from onnx2mcu.data.folders import read_files, read_folder
from onnx2mcu.data.images import ImageOptions
from onnx2mcu.data.tables import read_csv
from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Port, Samples
from onnx2mcu.ir.types import INT64, Array
from onnx2mcu.text import printable

_DEFAULT_IMAGES = ImageOptions()


@dataclass(frozen=True)
class Dataset:
    ports: tuple[Port, ...]
    """The inputs that the data covers, in the model's order."""
    samples: Samples
    labels: Array | None = None
    """The true class of each sample, as int64."""
    notices: tuple[str, ...] = ()


def load_samples(
    path: Path,
    ports: Sequence[Port],
    images: ImageOptions = _DEFAULT_IMAGES,
    optional: Collection[str] = (),
) -> Dataset:
    """Reads and checks every sample. Ports that `optional` names may be absent."""
    require(path.exists(), f"{path} does not exist. Give a file or a folder of samples.")
    wanted = Wanted(ports, [port for port in ports if port.name not in optional])
    try:
        found = _read(path, wanted, images)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{path} is damaged ({printable(str(error))}). Save or copy it again."
        ) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {printable(str(error))}.") from error
    count = _count(found.columns, path)
    notices = [*found.notices, *_constant_notices(found.columns, optional)]
    labels = None if found.labels is None else _class_numbers(found.labels, count, notices)
    samples = ColumnSamples(found.columns, range(count))
    return Dataset(tuple(c.port for c in found.columns), samples, labels, tuple(notices))


def _read(path: Path, wanted: Wanted, images: ImageOptions) -> Found:
    if path.is_dir():
        return read_folder(path, wanted, images)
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
    if suffix == ".npy" or suffix in image_files.SUFFIXES:
        return read_files(path, wanted.only(f"{path}: this file"), images)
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


def _class_numbers(labels: Array, count: int, notices: list[str]) -> Array | None:
    """Names are numbered in sorted order, as torchvision, Keras and scikit-learn do."""
    if len(labels) == count and labels.dtype.kind in "biufSU":
        rows = labels.reshape(count, -1)
        if rows.shape[1] == 1 and rows.dtype.kind in "SU":
            try:
                rows = np.strings.replace(rows.astype(str), ",", ".").astype(np.float64)
            except ValueError:
                names, numbers = np.unique(rows.ravel(), return_inverse=True)
                order = listed([str(name) for name in names])
                notices.append(f"Classes are numbered from 0 in this order: {order}.")
                return numbers.astype(INT64)
        if rows.dtype.kind in "biuf" and np.all(np.isfinite(rows) & (rows == np.trunc(rows))):
            if rows.shape[1] == 1:
                return rows.ravel().astype(INT64)
            if rows.min(initial=0) == 0 and np.all(rows.sum(axis=1) == 1):
                return np.asarray(rows.argmax(axis=1), INT64)
    notices.append(f"The labels are ignored: they are not one class for each of {count} samples.")
    return None
