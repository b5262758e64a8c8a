"""NAME.verify.npz, which lets `verify` work from the folder alone, and opening a folder."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.folder.manifest import FORMAT, WARNING, Manifest
from onnx2mcu.folder.seeded import seeded_samples
from onnx2mcu.folder.transaction import locked_for_reading
from onnx2mcu.ir import serial
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.types import Array

SUFFIX = ".verify.npz"
TFLITE_TENSOR = "onnx2mcu:tflite"
"""An unread constant of the stored ONNX model, with the file that it was translated from."""
_CALIBRATED = ("int8", "int16", "auto")


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: Manifest
    model: Model
    """The graph that the C computes."""
    onnx: bytes
    """The original model, with any external weights inside it."""

    @cached_property
    def samples(self) -> Samples:
        """Seeded values of the public inputs. Those that format 1 stored are never read."""
        return seeded_samples(self.model)

    @property
    def notices(self) -> list[str]:
        if self.manifest["format"] > 1 or self.manifest["quantize"] not in _CALIBRATED:
            return []
        return [
            f"{WARNING}{self.path / self.name}{SUFFIX} holds some of your calibration samples, "
            "as format 1 did. Compile the model again to remove them."
        ]

    @property
    def name(self) -> str:
        return self.manifest["name"]

    @property
    def sources(self) -> list[Path]:
        """The C files that the compiler wrote."""
        return [self.path / f"{self.name}.c", self.path / f"{self.name}_weights.c"]


def pack(model: Model, onnx: bytes) -> bytes:
    arrays: dict[str, Array] = {
        "format": np.array(FORMAT),
        "onnx": np.frombuffer(onnx, np.uint8),
        **serial.to_arrays(model),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for key, array in arrays.items():
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            entry = zipfile.ZipInfo(f"{key}.npy")
            archive.writestr(entry, content.getvalue(), zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def model_names(path: Path) -> list[str]:
    return sorted(file.name.removesuffix(SUFFIX) for file in path.glob(f"*{SUFFIX}"))


@contextmanager
def reading(path: Path) -> Iterator[Folder]:
    """The folder, which no compile changes until the block ends."""
    with locked_for_reading(path):
        yield _read(path)


def open_folder(path: Path) -> Folder:
    """For what is read at once. Use `reading` where the C is needed too."""
    with reading(path) as folder:
        return folder


def _read(path: Path) -> Folder:
    again = "Write it with `onnx2mcu compile MODEL.onnx -o DIR`."
    require(path.is_dir(), f"{path} is not a folder. {again}")
    names = model_names(path)
    require(names, f"{path} holds no NAME{SUFFIX}, so it is no output folder. {again}")
    require(len(names) == 1, f"{path} holds several models ({', '.join(names)}); keep one.")
    file = path / f"{names[0]}.json"
    try:
        manifest: Manifest = json.loads(file.read_text("utf-8"))
        require(
            manifest["format"] <= FORMAT,
            f"{file} has format {manifest['format']}, from a newer onnx2mcu. Upgrade onnx2mcu.",
        )
        require(manifest["name"] == names[0], f"{file} describes another model. {again}")
        file = path / f"{names[0]}{SUFFIX}"
        with np.load(file, allow_pickle=False) as arrays:
            return Folder(path, manifest, serial.from_arrays(arrays), arrays["onnx"].tobytes())
    except (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is missing or damaged ({error}). {again}") from error
