"""Updates generated files, in an output folder or an application, without losing their edits."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from onnx2mcu.folder.manifest import FORMAT
from onnx2mcu.folder.transaction import backup_name, content_of, lies_inside


class Role(Enum):
    """What becomes of a file that was edited."""

    SETTING = auto()
    """It stays. If it would be written differently now, that version goes beside it."""
    MODEL = auto()
    """Such files are only right together. It stays until the model changes, and is then saved."""
    DESCRIPTION = auto()
    """onnx2mcu reads it back, so it is always saved and replaced."""
    ARCHIVE = auto()
    """Nobody edits it, and an old one holds samples: it is replaced with no copy."""


@dataclass(frozen=True)
class Ledger:
    """What was last generated in a folder."""

    name: str
    digests: Mapping[str, str | None] = field(default_factory=dict)
    """None for a file that onnx2mcu wrote, if it is not known how."""
    format: int = FORMAT

    @staticmethod
    def of(name: str, files: Mapping[str, bytes]) -> "Ledger":
        return Ledger(name, {file: _digest(files[file]) for file in sorted(files)})

    @staticmethod
    def read(file: Path) -> "Ledger | None":
        """None if it is missing or damaged."""
        try:
            fields = json.loads(file.read_bytes())
            digests = dict(fields["files"])
            inside = {name: digests[name] for name in digests if lies_inside(file.parent, name)}
            return Ledger(fields["name"], inside, int(fields.get("format", 1)))
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def encoded(self) -> bytes:
        fields = {"format": self.format, "name": self.name, "files": self.digests}
        return f"{json.dumps(fields, indent=1)}\n".encode()


@dataclass
class Update:
    writes: dict[str, bytes]
    stale: list[str]
    notices: list[str]


def _digest(content: bytes) -> str:
    # Git on Windows changes line ends, which is no edit.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def plan_update(
    folder: Path, before: Ledger, files: Mapping[str, bytes], role_of: Callable[[str], Role]
) -> Update:
    """What to write and remove so that `folder` has `files`, and every edit is still somewhere."""
    old, new = before.digests, Ledger.of(before.name, files).digests
    model_changed = any(new[file] != old.get(file) for file in files if role_of(file) is Role.MODEL)
    update = Update(dict(files), sorted(set(old) - set(files)), [])

    def edited(file: str, generated_as: str) -> bool:
        content = content_of(folder / file)
        known = (old.get(generated_as), new.get(generated_as))
        return content is not None and _digest(content) not in known

    def save(file: str) -> str:
        update.writes[backup := backup_name(folder, file)] = (folder / file).read_bytes()
        return backup

    unsure = []
    for file in sorted({*files, *old}):
        role = role_of(file)
        if role is Role.ARCHIVE or not edited(file, file):
            continue
        if file in old and old[file] is None:
            unsure.append(save(file))
        elif file not in files and role is Role.SETTING:
            update.stale.remove(file)
            update.notices.append(f"Kept your {file}, which would not be written now.")
        elif role is Role.DESCRIPTION or (
            role is Role.MODEL and (model_changed or file not in files)
        ):
            update.notices.append(f"{file} had to follow the model. Yours is now {save(file)}.")
        elif new[file] != old.get(file):
            if edited(beside := f"{file}.new", file):
                update.notices.append(f"Your {beside} is now {save(beside)}.")
            update.writes[beside] = update.writes.pop(file)
            update.notices.append(f"Kept your {file}. What it would be now is in {beside}.")
        else:
            del update.writes[file]
            update.notices.append(f"Kept your {file}. Delete it to have it written afresh.")
    if unsure:
        update.notices.append(
            "The folder had no record of how its files were generated, so they are saved as "
            f"{', '.join(unsure)}. Delete those that you never edited."
        )
    return update
