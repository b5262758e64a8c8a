"""`onnx2mcu project`: an ESP-IDF application around an output folder."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from onnx2mcu.errors import InputError, require
from onnx2mcu.firmware import edits
from onnx2mcu.firmware.vectors import Vectors
from onnx2mcu.folder.manifest import Manifest
from onnx2mcu.folder.stored import Folder
from onnx2mcu.resources import RUNTIME_C, render
from onnx2mcu.targets import APP_PARTITION, IDF_FLASH_ALLOWANCE, KIB, target_named

_APP_OFFSET = 64 * KIB
_FLASH_MEGABYTES = (2, 4, 8, 16, 32)
_DEFAULT_WATCHDOG_SECONDS, _MOST_WATCHDOG_SECONDS = 5, 60
# Cautious rates for the slowest case: float in software on a 160 MHz core.
_MACS_PER_SECOND = {True: 1e6, False: 1e7}


@dataclass(frozen=True)
class Project:
    path: str
    files: list[str]
    notices: list[str]


@dataclass(frozen=True)
class _Partition:
    app_bytes: int
    flash_megabytes: int


def _partition(flash_bytes: int) -> _Partition | None:
    """All of the smallest flash chip that holds the application, unless the default will do."""
    needed = flash_bytes + IDF_FLASH_ALLOWANCE
    if needed <= APP_PARTITION:
        return None
    for megabytes in _FLASH_MEGABYTES:
        if needed <= (room := megabytes * KIB * KIB - _APP_OFFSET):
            return _Partition(room, megabytes)
    raise InputError(
        f"The application would need {needed:,} bytes of flash, more than "
        f"{_FLASH_MEGABYTES[-1]} MB. Quantize the model, or use a smaller one."
    )


def _watchdog_seconds(manifest: Manifest) -> int | None:
    by_hook: Counter[int] = Counter()
    for layer in manifest["layers"]:
        rate = _MACS_PER_SECOND[layer["dtype"] == "float32"]
        by_hook[layer["hook"]] += round(1000 * layer["macs"] / rate)
    seconds = 1 + math.ceil(max(by_hook.values(), default=0) / 1000)
    return min(seconds, _MOST_WATCHDOG_SECONDS) if seconds > _DEFAULT_WATCHDOG_SECONDS else None


def _component_files(folder: Folder, component: str) -> dict[str, bytes]:
    names = [Path(file).name for file in folder.manifest["files"]]
    try:
        return {f"components/{component}/{n}": (folder.path / n).read_bytes() for n in names}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read. Compile the model again.") from error


def write_project(folder: Folder, app: Path, vectors: Vectors) -> Project:
    manifest, target = folder.manifest, target_named(folder.manifest["target"])
    require(
        target.idf_target or target.name == "portable",
        f"{folder.path} was compiled for {target.name}, and `project` writes ESP-IDF "
        "applications. Compile with an ESP32 chip as --target.",
    )
    require(app.is_dir() or not app.exists(), f"-o {app} is a file, not a folder.")
    component = f"onnx2mcu_{folder.name}"
    partition = _partition(manifest["flash_bytes"] + len(vectors.data))
    values = {
        "name": folder.name,
        "NAME": folder.name.upper(),
        "manifest": manifest,
        "target": target,
        "component": component,
        "vectors": vectors,
        "partition": partition,
        "watchdog_seconds": _watchdog_seconds(manifest),
    }

    def rendered(template: str) -> bytes:
        return render(f"project/{template}.j2", **values).encode()

    of_model = _component_files(folder, component)
    of_model |= {
        f"main/{file}": rendered(file) for file in ("firmware_model.c", "firmware_model.h")
    }
    files = {f"main/{c.name}": c.read_bytes() for c in sorted((RUNTIME_C / "firmware").iterdir())}
    files |= {
        "main/main.c": rendered("main.c"),
        "main/CMakeLists.txt": rendered("main_CMakeLists.txt"),
    }
    for file in [
        "CMakeLists.txt",
        "sdkconfig.defaults",
        *(["partitions.csv"] if partition else []),
    ]:
        files[file] = rendered(file)
    try:
        notices = edits.update(app, folder.name, files | of_model, of_model)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    if target.idf_target is None:
        notices.append("The model is portable: choose a chip with `idf.py set-target` first.")
    return Project(str(app), sorted(files | of_model), notices)
