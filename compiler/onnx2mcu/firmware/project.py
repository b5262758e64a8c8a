"""`onnx2mcu project`: an ESP-IDF application around an output folder."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from onnx2mcu.errors import InputError, require
from onnx2mcu.firmware.old_samples import remove_old_samples
from onnx2mcu.firmware.settings import Module
from onnx2mcu.firmware.vectors import Vectors
from onnx2mcu.folder.edits import Ledger, Role, plan_update
from onnx2mcu.folder.fit import float_warnings, preloads_in, tight_demands
from onnx2mcu.folder.manifest import FORMAT, WARNING, Manifest
from onnx2mcu.folder.stored import SUFFIX, Folder
from onnx2mcu.folder.transaction import locked_for_writing, replace_files
from onnx2mcu.folder.writing import role_in_folder
from onnx2mcu.resources import RUNTIME_C, render
from onnx2mcu.targets import APP_PARTITION, IDF_FLASH_ALLOWANCE, KIB, Target, target_named

_LEDGER = ".onnx2mcu-project.json"
_BINDINGS = ("firmware_model.c", "firmware_model.h")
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
    """All but the archive, which has the original model and, in format 1, samples."""
    names = [Path(file).name for file in folder.manifest["files"] if not file.endswith(SUFFIX)]
    try:
        return {f"{component}/{n}": (folder.path / n).read_bytes() for n in names}
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read. Compile the model again.") from error


def _application_files(
    folder: Folder, target: Target, component: str, vectors: Vectors, module: Module
) -> dict[str, bytes]:
    partition = _partition(folder.manifest["flash_bytes"] + len(vectors.data))
    values = {
        "name": folder.name,
        "NAME": folder.name.upper(),
        "manifest": folder.manifest,
        "target": target,
        "component": Path(component).name,
        "vectors": vectors,
        "partition": partition,
        "settings": list(module.settings(folder.manifest, target)),
        "has_self_test": folder.manifest["format"] > 1,
        "preloads": preloads_in(folder.manifest),
        "watchdog_seconds": _watchdog_seconds(folder.manifest),
    }
    at_top = ["CMakeLists.txt", "sdkconfig.defaults", *(["partitions.csv"] if partition else [])]
    templates = {file: file for file in at_top} | {"main/CMakeLists.txt": "main_CMakeLists.txt"}
    templates |= {f"main/{file}": file for file in ("main.c", *_BINDINGS)}
    files = {f"main/{c.name}": c.read_bytes() for c in sorted((RUNTIME_C / "firmware").iterdir())}
    files |= {file: render(f"project/{t}.j2", **values).encode() for file, t in templates.items()}
    return files | _component_files(folder, component)


def _role(name: str, file: str) -> Role:
    path = Path(file)
    if path.parts[0] != "components":
        return Role.MODEL if path.name in _BINDINGS else Role.SETTING
    role = role_in_folder(name, path.name)
    return Role.MODEL if role is Role.DESCRIPTION else role  # Nothing reads this copy back.


def _last_project(app: Path, name: str) -> Ledger:
    if not (app / _LEDGER).exists():
        require(
            not (app / "CMakeLists.txt").exists(),
            f"{app} holds a project that onnx2mcu did not write. Choose a new folder with -o, or "
            "copy the model's folder into that project's components/.",
        )
        return Ledger(name)
    ledger = Ledger.read(app / _LEDGER)
    if ledger is None:
        raise InputError(f"{app / _LEDGER} is damaged. Restore it, or choose a new -o.")
    require(ledger.format <= FORMAT, f"{app} was written by a newer onnx2mcu. Upgrade onnx2mcu.")
    require(
        ledger.name == name,
        f"{app} is the application of the model {ledger.name!r}. Choose another -o.",
    )
    return ledger


def _update(app: Path, name: str, component: str, files: dict[str, bytes]) -> list[str]:
    with locked_for_writing(app):
        before, after = _last_project(app, name), Ledger.of(name, files)
        update = plan_update(app, before, files, partial(_role, name))
        if before.format == 1:
            remove_old_samples(app, component, update)
        replace_files(app, update.writes | {_LEDGER: after.encoded()}, update.stale)
    defaults = "sdkconfig.defaults"
    if (app / "sdkconfig").exists() and after.digests[defaults] != before.digests.get(defaults):
        return [*update.notices, f"{defaults} changed. Delete {app / 'sdkconfig'} to apply it."]
    return update.notices


def write_project(folder: Folder, app: Path, vectors: Vectors, module: Module) -> Project:
    manifest, target = folder.manifest, target_named(folder.manifest["target"])
    component = f"components/onnx2mcu_{folder.name}"
    require(
        target.idf_target or target.name == "portable",
        f"{folder.path} was compiled for {target.name}, and `project` writes ESP-IDF "
        "applications. Compile with an ESP32 chip as --target.",
    )
    module.check(target)
    require(app.is_dir() or not app.exists(), f"-o {app} is a file, not a folder.")
    require(
        folder.path.resolve() not in (app.resolve(), (app / component).resolve()),
        f"-o {app} would write over the output folder {folder.path}. Keep the two apart.",
    )
    tight = tight_demands(manifest, target, len(vectors.data))
    refusals = [demand.words(target) for demand in tight if demand.cannot_link]
    require(not refusals, f"The application could not be linked. {' '.join(refusals)}")
    files = _application_files(folder, target, component, vectors, module)
    notices = _update(app, folder.name, component, files)
    notices += [WARNING + demand.words(target) for demand in tight]
    notices += float_warnings(manifest, target) + module.notices(manifest, target)
    if target.idf_target is None:
        notices.append("The model is portable: choose a chip with `idf.py set-target` first.")
    return Project(str(app), sorted(files), notices + folder.notices)
