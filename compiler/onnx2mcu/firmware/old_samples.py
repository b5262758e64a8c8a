"""Takes out of an application the samples that `project` copied there from a folder of format 1."""

import re
from pathlib import Path

from onnx2mcu.folder.edits import Update
from onnx2mcu.folder.stored import SUFFIX

_VECTORS = re.compile(rb"(\bmodel_vectors\s*\[[^\]]*\][^=;]*=\s*\{)[^}]*")
_VECTOR_FILES = "main/firmware_model.c*"


def remove_old_samples(app: Path, component: str, update: Update) -> None:
    """Extends `update` to the backups too, both those on disk and those that it would make."""

    def on_disk(pattern: str) -> list[str]:
        return [path.relative_to(app).as_posix() for path in app.glob(pattern) if path.is_file()]

    update.stale = sorted({*update.stale, *on_disk(f"{component}/*{SUFFIX}*")})
    copies = {file: (app / file).read_bytes() for file in on_disk(_VECTOR_FILES)} | update.writes
    for file, content in copies.items():
        if Path(file).match(_VECTOR_FILES) and file != "main/firmware_model.c":
            update.writes[file] = _VECTORS.sub(rb"\1 0 ", content)
    update.notices.append(
        "This application held calibration samples and the original model, which are now removed. "
        "Earlier builds still have the samples: run `idf.py fullclean`, and flash your boards "
        "again. If the application was committed, so does its history."
    )
