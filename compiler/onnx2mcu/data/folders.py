"""Folders of files that each hold a sample or several."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from onnx2mcu.data import images, logs, sounds
from onnx2mcu.data.arrays import LABELS, ArrayReader, add_labels
from onnx2mcu.data.column import Column
from onnx2mcu.data.labels import Labels, named_labels
from onnx2mcu.data.reading import Found, Wanted
from onnx2mcu.data.recordings import RecordingReader
from onnx2mcu.errors import require
from onnx2mcu.ir.model import Port
from onnx2mcu.text import printable

_CLUTTER = re.compile(r"\..*|__MACOSX|@eaDir|thumbs\.db|desktop\.ini", re.IGNORECASE)


class _Reader(Protocol):
    @property
    def notices(self) -> list[str]: ...

    def append(self, file: Path, column: Column) -> None:
        """Adds the file's samples."""


class _Kind(NamedTuple):
    name: str
    suffixes: frozenset[str]
    reader: Callable[[Port, Wanted], _Reader]


_ARRAYS = _Kind(".npy files", frozenset([".npy"]), lambda port, _: ArrayReader(port))
_IMAGES = _Kind(
    "images",
    frozenset(images.SUFFIXES),
    lambda port, wanted: images.ImageReader(port, wanted.images),
)
_KINDS = (
    _ARRAYS,
    _IMAGES,
    _Kind("WAV files", sounds.SUFFIXES, sounds.SoundReader),
    _Kind("CSV logs", logs.SUFFIXES, logs.LogReader),
)


def _kind_of(file: Path) -> _Kind | None:
    return next((kind for kind in _KINDS if file.suffix.lower() in kind.suffixes), None)


def is_sample_file(file: Path) -> bool:
    return _kind_of(file) is not None


def read_folder(path: Path, wanted: Wanted) -> Found:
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
        part = read_files(source, port, wanted, skip=labels)
        found.columns += part.columns
        found.notices += part.notices
        found.labels = found.labels or part.labels
        found.sample_rate = found.sample_rate or part.sample_rate
        found.column_names = part.column_names if len(sources) == 1 else ()
    if labels is not None and labels.is_file():
        with labels.open("rb") as stream:
            add_labels(found, stream)
    return found


def _main_kind(source: Path, files: Sequence[Path]) -> _Kind:
    """The commonest, since an index may lie among them. But arrays beat what they were made of."""
    counts = {kind: sum(_kind_of(file) is kind for file in files) for kind in _KINDS}
    absent = ", ".join(f"no {kind.name}" for kind in _KINDS)
    require(any(counts.values()), f"{source} holds {absent}. For .npz, name the file.")
    require(
        not (counts[_ARRAYS] and counts[_IMAGES]),
        f"{source} holds both {_ARRAYS.name} and {_IMAGES.name}. Keep one kind.",
    )
    if counts[_ARRAYS]:
        return _ARRAYS
    return max(_KINDS, key=counts.__getitem__)


def read_files(source: Path, port: Port, wanted: Wanted, skip: Path | None = None) -> Found:
    """One input's samples from a file, or from all files under a folder."""
    everything = [file for file in _files_under(source) if file != skip]
    kind = _main_kind(source, everything)
    files = [file for file in everything if _kind_of(file) is kind]
    reader, column, counts = kind.reader(port, wanted), wanted.column(port), []
    for done, file in enumerate(files, 1):
        before = column.count
        reader.append(file, column)
        counts.append(column.count - before)
        wanted.advance(done, len(files))
    skipped = _skipped_notices(file for file in everything if _kind_of(file) is not kind)
    found = Found([column], _labels(source, files, counts), skipped)
    if isinstance(reader, RecordingReader):
        found.take_recordings(reader, source)
    else:
        found.notices[:0] = reader.notices
    return found


def _files_under(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    # The first pattern also enters class folders that are links.
    files = [
        file
        for file in {*source.glob("*/**/*"), *source.glob("*")}
        if not any(map(_CLUTTER.fullmatch, file.relative_to(source).parts))
        and (file.is_file() or not file.exists())  # A broken link is an error, not one file less.
    ]
    return sorted(files, key=_counting_order)


def _counting_order(file: Path) -> tuple[list[str | int], Path]:
    """frame2 comes before frame10, which matters to a model with state."""
    pieces = re.split(r"([0-9]+)", file.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], file


def _skipped_notices(files: Iterable[Path]) -> list[str]:
    counts = Counter(printable(file.suffix.lower()) or "without a suffix" for file in files)
    each = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(8))
    return [f"Files that are not samples were skipped: {each}."] if counts else []


def _labels(source: Path, files: Sequence[Path], counts: Sequence[int]) -> Labels | None:
    """Each file's sub-folder, if all lie in one. An empty sub-folder is a class too."""
    paths = [file.relative_to(source).parts for file in files]
    if min(map(len, paths)) < 2:
        return None
    empty = [
        entry.name
        for entry in source.iterdir()
        if entry.is_dir() and not _CLUTTER.fullmatch(entry.name) and not _files_under(entry)
    ]
    numbers, classes = named_labels([parts[0] for parts in paths], empty)
    return Labels(np.repeat(numbers, counts), classes)
