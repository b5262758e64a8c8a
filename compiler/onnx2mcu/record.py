"""The manifest's record of how a folder was made: writing it, and using it again."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, TypeVar

import numpy as np

from onnx2mcu.data import Dataset, ImageOptions, RecordingOptions
from onnx2mcu.errors import InputError
from onnx2mcu.folder.manifest import Manifest, Provenance, Record
from onnx2mcu.ir.model import Model
from onnx2mcu.options import Options
from onnx2mcu.text import printable
from onnx2mcu.verify.classes import class_names

_FLAGS = {
    "input_shapes": "input-shape",
    "input_values": "input-value",
    "keep_outputs": "keep-output",
    "pins": "pin",
    "scale": "pixel-scale",
    "states": "state",
    "streams": "stream",
}
"""Where a flag is not its field's name."""

_Group = TypeVar("_Group", ImageOptions, RecordingOptions)


def provenance(
    model: Model, model_sha256: str, options: Options, dataset: Dataset | None
) -> Provenance:
    record = Record(
        version=version("onnx2mcu"),
        model_sha256=model_sha256,
        options=_plain(asdict(options)),
        columns=[],
        ranges={},
    )
    classes = class_names(model, options.classes, dataset)
    made = Provenance(classes=classes, record=record) if classes else Provenance(record=record)
    if dataset is None:
        return made
    record["options"]["calibration"] = f"{len(dataset.samples)} samples, {dataset.sha256[:16]}"
    record["columns"] = list(dataset.column_names)
    if dataset.sample_rate is not None:
        record["sample_rate"] = dataset.sample_rate
    for port, (least, most) in zip(dataset.ports, dataset.ranges, strict=True):
        if least <= most:
            record["ranges"][port.name] = _rounded_outwards(least, most)
    return made


def _plain(value: Any) -> Any:
    """As JSON reads it back. A path tells of the machine, so only its last part is kept."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return _plain(sorted(value))
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, PathLike):
        return PurePath(value).name
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value  # 35 and 35.0 are one option.
    return value if isinstance(value, int | str | None) else str(value)


def _rounded_outwards(least: float, most: float) -> list[float]:
    """To a hundredth or a thousandth of the span, so that neither end is a sample's value."""
    digits = 2 - math.floor(math.log10((most - least) or abs(most) or 1))
    step = 10.0**-digits
    ends = math.floor(least / step), math.ceil(most / step)
    return [round(end * step, digits) for end in ends]


def recorded_group(
    manifest: Manifest, group: str, kind: type[_Group], given: _Group | Mapping[str, Any] | None
) -> _Group:
    """How the compile read its samples. A mapping overrides the fields that it names."""
    if given is not None and not isinstance(given, Mapping):
        return given
    recorded = manifest["record"]["options"].get(group, {}) if "record" in manifest else {}
    values = {key: tuple(x) if isinstance(x, list) else x for key, x in recorded.items()}
    names = [field.name for field in fields(kind)]
    if unknown := [key for key in given or {} if key not in names]:
        raise InputError(
            f"{group.title()} have no option {unknown[0]!r}, only: {', '.join(names)}."
        )
    known: dict[str, Any] = {key: value for key, value in values.items() if key in names}
    return kind(**(known | dict(given or {})))


def last_options(file: Path) -> dict[str, Any] | None:
    """Those in a manifest that is about to be replaced, which may be absent, old or damaged."""
    try:
        return _by_flag(json.loads(file.read_text("utf-8"))["record"]["options"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def change_notices(last: Mapping[str, Any] | None, record: Record) -> list[str]:
    if last is None:
        return []
    before = _by_flag(_plain(asdict(Options()))) | dict(last)  # An option may be newer than `last`.
    changes = [
        f"{flag} {_shown(value)} (was {_shown(before[flag])})"
        for flag, value in _by_flag(record["options"]).items()
        if value != before[flag]
    ]
    return [f"Options differ from the folder's last ones: {'; '.join(changes)}."] if changes else []


def _by_flag(options: Mapping[str, Any]) -> dict[str, Any]:
    """With groups such as `images` spread out."""
    defaults = Options()
    flat: dict[str, Any] = {}
    for key, value in options.items():
        is_group = is_dataclass(getattr(defaults, key, None))
        flat |= value if is_group else {key: value}
    return {f"--{_FLAGS.get(key, key.replace('_', '-'))}": value for key, value in flat.items()}


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={_shown(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return ",".join(map(_shown, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value is None else printable(str(value))
