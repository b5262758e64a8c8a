"""Each command as a function. Failures that a user can act on raise Onnx2McuError."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from onnx2mcu import frontend
from onnx2mcu.data import Dataset, ImageOptions, RecordingOptions, load_samples
from onnx2mcu.data.frames import load_frames
from onnx2mcu.data.missing import looks_for_nan
from onnx2mcu.errors import require
from onnx2mcu.firmware import FlashMode, Module, Project, PsramMode, make_vectors, write_project
from onnx2mcu.folder.manifest import Manifest
from onnx2mcu.folder.naming import checked_name, default_name
from onnx2mcu.folder.stored import Folder, open_folder, reading
from onnx2mcu.folder.writing import check_destination, write_folder
from onnx2mcu.frontend import Inspection
from onnx2mcu.options import Options
from onnx2mcu.pipeline import compile_model
from onnx2mcu.progress import Progress, silent
from onnx2mcu.record import change_notices, last_options, recorded_group
from onnx2mcu.verify import BuildOptions, Expected, Profile, Verification, verify_with
from onnx2mcu.verify import profile as profile_folder
from onnx2mcu.verify import verify as verify_folder
from onnx2mcu.verify.board import BoardProfile, SerialPort, open_board, profile_on_board
from onnx2mcu.verify.rounding import exact_outputs

StrPath = str | PathLike[str]


def _serial_port(port: SerialPort | str) -> SerialPort:
    return SerialPort(port) if isinstance(port, str) else port


def compile(
    model: StrPath, output: StrPath, options: Options | None = None, progress: Progress = silent
) -> Manifest:
    """Writes the C for a model file into the folder `output`, and returns its manifest.

    The returned notices also say what differs from the folder's last compile, and what became of
    edited files.
    """
    options, folder = options or Options(), Path(output)
    name = default_name(Path(model)) if options.name is None else checked_name(options.name)
    check_destination(folder, name)
    # The matrices are small, so more threads mostly spin, and slow the one that works.
    with threadpool_limits(1, "blas"):
        result = compile_model(Path(model), name, options, progress)
    changes = change_notices(last_options(folder / f"{name}.json"), result.manifest["record"])
    result.manifest["notices"] += changes + write_folder(folder, name, result.files)
    return result.manifest


def inspect(
    model: StrPath,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_values: Mapping[str, float] | None = None,
) -> Inspection:
    """What a model file holds, with everything in it that cannot be compiled."""
    shapes = {name: tuple(shape) for name, shape in (input_shapes or {}).items()}
    return frontend.inspect(Path(model), shapes, input_values)


def _test_samples(
    folder: Folder,
    path: Path,
    images: ImageOptions,
    recordings: RecordingOptions,
    progress: Progress,
) -> Dataset:
    ports = folder.model.sample_ports
    record = folder.manifest.get("record")
    columns, rate = (record["columns"], record.get("sample_rate")) if record else ([], None)
    missing = looks_for_nan(folder.model.graph)
    require(
        not any(port.frame for port in ports)
        or images == recorded_group(folder.manifest, "images", ImageOptions, None),
        "With --frame, the image options are compiled into the C. Compile again to change them.",
    )
    load = partial(
        load_samples,
        path,
        images=images,
        recordings=recordings,
        sample_rate=rate,
        column_names=columns,
        missing_values=missing,
        progress=progress,
    )
    return load_frames(load, ports)


def verify(
    folder: StrPath,
    data: StrPath | None = None,
    *,
    on: Literal["host", "emulator"] = "host",
    port: SerialPort | str | None = None,
    model: StrPath | None = None,
    images: ImageOptions | Mapping[str, Any] | None = None,
    recordings: RecordingOptions | Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
    min_sqnr: float | None = None,
    build: BuildOptions | None = None,
    progress: Progress = silent,
) -> Verification:
    """Runs a folder's C and compares it with the references. A difference is not an exception.

    Images and recordings are read as they were for the compile. A mapping overrides single fields.
    """
    require(on in ("host", "emulator"), f"--on {on!r} is not one of: host, emulator.")
    require(
        port is None or (on == "host" and build in (None, BuildOptions())),
        "--port runs the firmware that is on the board, so --on, --cflags and --compiler "
        "don't go with it.",
    )
    with reading(Path(folder)) as opened:
        images = recorded_group(opened.manifest, "images", ImageOptions, images)
        recordings = recorded_group(opened.manifest, "recordings", RecordingOptions, recordings)
        sha256 = None if model is None else frontend.model_sha256(Path(model))
        expected = Expected(min_sqnr, tuple(classes), sha256)
        dataset = (
            None
            if data is None
            else _test_samples(opened, Path(data), images, recordings, progress)
        )
        if port is not None:
            with open_board(opened, _serial_port(port)) as board:
                return verify_with(board, opened, dataset, progress, expected=expected)
        build = build or BuildOptions()
        return verify_folder(opened, dataset, on, progress, expected=expected, build=build)


def profile(
    folder: StrPath, *, build: BuildOptions | None = None, progress: Progress = silent
) -> Profile:
    """Counts each layer's instructions on the emulated core of the folder's target."""
    with reading(Path(folder)) as opened:
        return profile_folder(opened, progress, build=build or BuildOptions())


def profile_board(folder: StrPath, port: SerialPort | str) -> BoardProfile:
    """Counts each layer's cycles on a board that runs the folder's `project`."""
    return profile_on_board(open_folder(Path(folder)), _serial_port(port))


def project(
    folder: StrPath, output: StrPath, flash_mode: FlashMode = "dio", psram: PsramMode | None = None
) -> Project:
    """Writes or updates an ESP-IDF application that tests and serves the folder's model."""
    with reading(Path(folder)) as opened:
        vectors = make_vectors(opened, exact_outputs(opened.model))
        return write_project(opened, Path(output), vectors, Module(flash_mode, psram))
