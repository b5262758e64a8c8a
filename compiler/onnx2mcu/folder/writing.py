"""Writes an output folder, so that neither an edit nor a stranger's file is lost."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from onnx2mcu.errors import InputError, require
from onnx2mcu.folder.edits import Ledger, Role, plan_update
from onnx2mcu.folder.manifest import FORMAT
from onnx2mcu.folder.stored import SUFFIX, model_names
from onnx2mcu.folder.transaction import content_of, lies_inside, locked_for_writing, replace_files

LEDGER = ".onnx2mcu-folder.json"


def role_in_folder(name: str, file: str) -> Role:
    if file.endswith(SUFFIX):
        return Role.ARCHIVE
    if file == f"{name}.json":
        return Role.DESCRIPTION
    return Role.MODEL if file.endswith((".c", ".h", ".html")) else Role.SETTING


def _listed_in_manifest(folder: Path, name: str) -> Ledger | None:
    try:
        manifest = json.loads((folder / f"{name}.json").read_bytes())
        files = [file for file in manifest["files"] if lies_inside(folder, file)]
        return Ledger(name, dict.fromkeys(files), int(manifest["format"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _last_compile(folder: Path, name: str, files: Collection[str]) -> Ledger:
    """Format 1 has no ledger, and a copy may have left that hidden file behind."""
    ledgers = [r for r in (_listed_in_manifest(folder, name), Ledger.read(folder / LEDGER)) if r]
    require(
        all(ledger.format <= FORMAT for ledger in ledgers),
        f"{folder} was written by a newer onnx2mcu. Choose another -o folder.",
    )
    if not ledgers and model_names(folder):
        # Nothing says what is ours, but the stored model shows whose folder it is.
        return Ledger(name, dict.fromkeys(files))
    return Ledger(name, {file: d for ledger in ledgers for file, d in ledger.digests.items()})


def check_destination(folder: Path, name: str) -> None:
    """Refuses early what could not be written at the end."""
    try:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"-o {folder} cannot be used: {error.strerror}.") from error
    require(existing.is_dir(), f"-o {folder}: {existing} is a file, not a folder.")
    ledger = Ledger.read(folder / LEDGER)
    # Someone who has emptied the folder may have overlooked the hidden ledger.
    listed = [ledger.name] if ledger and _listed_in_manifest(folder, ledger.name) else []
    other = next((other for other in model_names(folder) + listed if other != name), None)
    require(
        other is None,
        f"{folder} already holds the model '{other}', and one folder holds one model. "
        f"Choose another -o folder, or give --name {other} to replace it.",
    )


def write_folder(folder: Path, name: str, files: Mapping[str, bytes]) -> list[str]:
    """Returns notices of what became of edited files."""
    with locked_for_writing(folder):
        check_destination(folder, name)
        before = _last_compile(folder, name, files)
        in_the_way = [
            file
            for file, content in files.items()
            if file not in before.digests and content_of(folder / file) not in (None, content)
        ]
        require(
            not in_the_way,
            f"{folder} holds {', '.join(in_the_way)}, which onnx2mcu did not write and would "
            "have to replace. Give the model a folder of its own with -o.",
        )
        update = plan_update(folder, before, files, partial(role_in_folder, name))
        ledger = Ledger.of(name, files).encoded()
        replace_files(folder, update.writes | {LEDGER: ledger}, update.stale)
    return update.notices
