"""Writes files into a folder so that a failure changes nothing and no stranger's file is lost."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from onnx2mcu.errors import InputError, require
from onnx2mcu.folder.manifest import FORMAT
from onnx2mcu.folder.stored import model_names


def _files_of_last_compile(folder: Path, name: str) -> set[str] | None:
    try:
        manifest = json.loads((folder / f"{name}.json").read_text("utf-8"))
        newer = manifest["format"] > FORMAT
        # A manifest that was edited must not make us delete anything outside the folder.
        files = {file for file in manifest["files"] if Path(file).name == file}
    except (OSError, ValueError, LookupError, TypeError):
        return None
    require(not newer, f"{folder} was written by a newer onnx2mcu. Choose another -o folder.")
    return files


def check_destination(folder: Path, name: str) -> None:
    """Refuses early what could not be written at the end."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"-o {folder} cannot be used: {error.strerror}.") from error
    require(existing.is_dir(), f"-o {folder}: {existing} is a file, not a folder.")
    others = [other for other in model_names(folder) if other != name]
    require(
        not others,
        f"{folder} already holds the model '{''.join(others[:1])}', and one folder holds one "
        f"model. Choose another -o folder, or give --name {''.join(others[:1])} to replace it.",
    )


def replace_files(folder: Path, files: Mapping[str, bytes], stale: Collection[str] = ()) -> None:
    """Writes `files`, whose names may hold folders, and removes `stale`: all of it or nothing."""
    folder = folder.absolute()
    homes = {parent for name in files for parent in (folder / name).parents}
    made = sorted(home for home in homes if not home.exists())
    try:
        with contextlib.ExitStack() as undo:
            for home in made:
                home.mkdir()
                undo.callback(home.rmdir)
            stage = Path(tempfile.mkdtemp(prefix=".onnx2mcu-", dir=folder))
            undo.callback(shutil.rmtree, stage)
            names = [
                name for name in [*files, *stale] if not _unchanged(folder / name, files.get(name))
            ]
            for index, name in enumerate(names):
                require(not (folder / name).is_dir(), f"{folder / name} is a folder. Move it away.")
                if name in files:
                    (stage / f"new{index}").write_bytes(files[name])
            for index, name in enumerate(names):
                target, old = folder / name, stage / f"old{index}"
                if target.exists() or target.is_symlink():
                    target.rename(old)
                    undo.callback(old.rename, target)
                if name in files:
                    (stage / f"new{index}").rename(target)
                    undo.callback(target.unlink)
            undo.pop_all()
        shutil.rmtree(stage)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}.") from error


def _unchanged(file: Path, content: bytes | None) -> bool:
    """Such a file keeps its date, so that the user's build has nothing to do."""
    return file.is_file() and file.read_bytes() == content


def write_folder(folder: Path, name: str, files: Mapping[str, bytes]) -> None:
    check_destination(folder, name)
    ours = _files_of_last_compile(folder, name)
    if ours is None:
        # A damaged manifest can't say what is ours, but the stored model shows whose folder it is.
        ours = set(files) if model_names(folder) else set()
    in_the_way = [
        file
        for file, content in files.items()
        if file not in ours and (folder / file).exists() and not _unchanged(folder / file, content)
    ]
    require(
        not in_the_way,
        f"{folder} holds {', '.join(in_the_way)}, which onnx2mcu did not write and would have to "
        "replace. Give the model a folder of its own with -o.",
    )
    replace_files(folder, files, sorted(ours - set(files)))
