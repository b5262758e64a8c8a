"""Changes a folder's files all together or not at all, and keeps other commands out meanwhile."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Literal

from filelock import ReadWriteLock

from onnx2mcu.errors import InputError, require

_STAGE = ".onnx2mcu-update"
"""Holds the new files on their way in, and the old ones on their way out."""
_JOURNAL = "journal.json"
"""In the stage while the old files may be needed again: each name, and its new content's hash."""


@contextlib.contextmanager
def _lock(folder: Path, mode: Literal["read", "write"]) -> Iterator[None]:
    # The lock lies outside the folder, which may be read-only or not yet there. Its name holds the
    # user's home, since one user could not open another's file.
    key = os.fsencode(f"{os.path.expanduser('~')} {os.path.normcase(os.path.realpath(folder))}")
    file = Path(tempfile.gettempdir(), f"onnx2mcu-{_hash(key)[:32]}.lock")
    lock = ReadWriteLock(file, is_singleton=False)
    with contextlib.closing(lock), lock.read_lock() if mode == "read" else lock.write_lock():
        yield


@contextlib.contextmanager
def locked_for_writing(folder: Path) -> Iterator[None]:
    """Waits for other commands, and takes back any change that a killed one left half made."""
    with _lock(folder, "write"):
        try:
            _roll_back(folder)
            yield
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror or error}.") from error


@contextlib.contextmanager
def locked_for_reading(folder: Path) -> Iterator[None]:
    """Readers share the folder, and it stays whole until they are done."""
    while True:
        with _lock(folder, "read"):
            if not (folder / _STAGE / _JOURNAL).exists():
                yield
                return
        with locked_for_writing(folder):
            pass


def replace_files(folder: Path, files: Mapping[str, bytes], stale: Collection[str] = ()) -> None:
    """Writes `files`, whose names may hold folders, and removes `stale`. Hold the lock for it."""
    # An unchanged file keeps its date, so that the user's build has nothing to do.
    names = [name for name in [*files, *stale] if content_of(folder / name) != files.get(name)]
    for name in [*files, *stale]:
        require(not (folder / name).is_dir(), f"{folder / name} is a folder. Move it away.")
    homes = {parent for name in files for parent in (folder / name).absolute().parents}
    with contextlib.ExitStack() as undo:
        for home in sorted(home for home in homes if not home.exists()):
            home.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, home)
        undo.callback(_roll_back, folder)
        _swap(folder, {name: files.get(name) for name in names})
        undo.pop_all()
    shutil.rmtree(folder / _STAGE)


def _swap(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    stage = folder / _STAGE
    stage.mkdir()
    journal: dict[str, str | None] = dict.fromkeys(contents)
    for index, (name, content) in enumerate(contents.items()):
        if content is not None:
            (stage / f"new{index}").write_bytes(content)
            journal[name] = _hash(content)
    (stage / "draft").write_text(json.dumps(journal), "utf-8")
    (stage / "draft").rename(stage / _JOURNAL)
    # All old files leave before the first new one comes, so that no build ever sees a mixture.
    for index, name in enumerate(contents):
        if os.path.lexists(folder / name):
            (folder / name).rename(stage / f"old{index}")
    for index, (name, content) in enumerate(contents.items()):
        if content is not None:
            (stage / f"new{index}").rename(folder / name)
    (stage / _JOURNAL).unlink()


def _roll_back(folder: Path) -> None:
    """It needs no free space, and may itself be stopped and run again."""
    stage = folder / _STAGE
    if not stage.exists():
        return
    journal = _read_journal(folder)
    for name, new_hash in journal.items():
        if (content := content_of(folder / name)) is not None and _hash(content) == new_hash:
            (folder / name).unlink()
    for index, name in enumerate(journal):
        if os.path.lexists(old := stage / f"old{index}"):
            if os.path.lexists(folder / name):  # Someone has edited it since.
                (folder / name).rename(folder / backup_name(folder, name))
            old.rename(folder / name)
    (stage / _JOURNAL).unlink(missing_ok=True)
    shutil.rmtree(stage)


def _read_journal(folder: Path) -> dict[str, str | None]:
    file = folder / _STAGE / _JOURNAL
    damaged = f"{file} is damaged. Save what you need from its folder, and delete that."
    try:
        journal = dict(json.loads(content_of(file) or b"{}"))
        require(all(lies_inside(folder, name) for name in journal), damaged)
    except (ValueError, TypeError) as error:
        raise InputError(damaged) from error
    return journal


def content_of(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def lies_inside(folder: Path, name: str) -> bool:
    """A list of files that was edited must not make us touch anything elsewhere."""
    path = folder / name
    return path.name != ".." and path.parent.resolve().is_relative_to(folder.resolve())


def backup_name(folder: Path, name: str) -> str:
    names = (f"{name}.edited{number or ''}" for number in count())
    return next(name for name in names if not os.path.lexists(folder / name))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
