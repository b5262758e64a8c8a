"""Updates an application without losing what its user has changed."""

import hashlib
import json
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path

from onnx2mcu.errors import InputError, require
from onnx2mcu.folder.writing import replace_files

_RECORD = ".onnx2mcu-project.json"
"""The digest of each file as it was last generated."""


def _digest(content: bytes) -> str:
    # Git on Windows changes line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _read_record(app: Path, name: str) -> dict[str, str]:
    if not (app / _RECORD).exists():
        require(
            not (app / "CMakeLists.txt").exists(),
            f"{app} holds a project that onnx2mcu did not write. Choose a new folder with -o, or "
            "copy the model's folder into that project's components/.",
        )
        return {}
    try:
        record = json.loads((app / _RECORD).read_text("utf-8"))
        other, digests = record["name"], dict(record["files"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{app / _RECORD} is damaged. Restore it, or choose a new -o.") from error
    require(other == name, f"{app} is the application of the model {other!r}. Choose another -o.")
    inside = app.resolve()
    return {file: d for file, d in digests.items() if inside in (app / file).resolve().parents}


def _unused_name(app: Path, file: str) -> str:
    names = (f"{file}.edited{number or ''}" for number in count())
    return next(name for name in names if not (app / name).exists())


def update(
    app: Path, name: str, files: Mapping[str, bytes], of_model: Collection[str]
) -> list[str]:
    """Writes `files`, and returns notices. Those `of_model` are only right together."""
    before = _read_record(app, name)
    on_disk = {
        file: (app / file).read_bytes() for file in {*files, *before} if (app / file).is_file()
    }
    edited = {file for file, content in on_disk.items() if _digest(content) != before.get(file)}
    digests = {file: _digest(content) for file, content in files.items()}
    model_changed = any(digests[file] != before.get(file) for file in of_model)
    writes, notices = dict(files), []
    for file in sorted(edited & set(files)):
        if _digest(on_disk[file]) == digests[file]:
            continue
        if file in of_model and model_changed:
            writes[aside := _unused_name(app, file)] = on_disk[file]
            notices.append(f"{file} had to change with the model. Your version is now {aside}.")
        elif digests[file] != before.get(file):
            writes[f"{file}.new"] = writes.pop(file)
            notices.append(f"Kept your {file}. What it would be now is in {file}.new: merge them.")
        else:
            del writes[file]
            notices.append(f"Kept your {file}.")
    defaults = "sdkconfig.defaults"
    if (app / "sdkconfig").exists() and digests[defaults] != before.get(defaults):
        notices.append(f"{defaults} changed. Delete {app / 'sdkconfig'} for it to take effect.")
    writes[_RECORD] = json.dumps({"name": name, "files": digests}, indent=1).encode()
    replace_files(app, writes, sorted(set(before) - set(files) - edited))
    return notices
