"""Folders of .npy files or of images."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onnx2mcu.data import images
from onnx2mcu.data.arrays import LABELS, add_labels, append_array, order_notices
from onnx2mcu.data.column import Column, Found, Wanted
from onnx2mcu.data.images import ImageOptions, ImageReader
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Port
from onnx2mcu.text import printable


def read_folder(path: Path, wanted: Wanted, options: ImageOptions) -> Found:
    """Entries named after the inputs hold their samples. Without them, the whole folder does."""
    entries = {
        entry.name.removesuffix(".npy"): entry
        for entry in sorted(path.iterdir())
        if entry.is_dir() or entry.suffix == ".npy"
    }
    labels = None if any(p.name == LABELS for p in wanted.ports) else entries.pop(LABELS, None)
    if len(wanted.required) > 1 or any(port.name in entries for port in wanted.ports):
        sources = [(port, entries[port.name]) for port in wanted.among(list(entries), str(path))]
    else:
        sources = [(wanted.only(f"{path}: a folder of samples"), path)]
    found = Found([])
    for port, source in sources:
        part = read_files(source, port, options, skip=labels)
        found.columns += part.columns
        found.notices += part.notices
        found.labels = part.labels if found.labels is None else found.labels
    if labels is not None and labels.is_file():
        with labels.open("rb") as stream:
            add_labels(found, stream, str(labels))
    return found


def read_files(source: Path, port: Port, options: ImageOptions, skip: Path | None = None) -> Found:
    """One input's samples from a file, or from all files under a folder."""
    files = [file for file in _sample_files(source) if file != skip]
    kinds = {file.suffix.lower() == ".npy" for file in files}
    require(files, f"{source} holds no .npy files and no images. For .npz or CSV, name the file.")
    require(len(kinds) == 1, f"{source} holds both .npy files and images. Keep one kind.")
    column, counts = Column(port), []
    if True in kinds:
        notices = order_notices(port)
        for file in files:
            with file.open("rb") as stream:
                counts.append(append_array(column, stream, printable(str(file))))
    else:
        reader = ImageReader(port, options)
        notices, counts = [reader.notice], [1] * len(files)
        for file in files:
            column.append(reader.read(file)[np.newaxis], printable(str(file)))
    classes = _classes(source, files)
    return Found([column], np.repeat(classes, counts) if classes else None, notices)


def _sample_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    # The first pattern also enters class folders that are links.
    files = [
        file
        for file in {*source.glob("*/**/*"), *source.glob("*")}
        if file.suffix.lower() in {".npy", *images.SUFFIXES}
        and not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(source).parts)
        and file.is_file()
    ]
    return sorted(files, key=_counting_order)


def _counting_order(file: Path) -> tuple[list[str | int], Path]:
    """frame2 comes before frame10, which matters to a model with state."""
    pieces = re.split(r"([0-9]+)", file.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], file


def _classes(source: Path, files: Sequence[Path]) -> list[str]:
    """Each file's sub-folder, if all lie in one of several."""
    paths = [file.relative_to(source).parts for file in files]
    if min(map(len, paths)) < 2 or len({parts[0] for parts in paths}) < 2:
        return []
    return [parts[0] for parts in paths]
