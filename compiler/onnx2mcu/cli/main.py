"""The commands."""

import io
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from onnx2mcu import api
from onnx2mcu.cli import arguments as args
from onnx2mcu.cli import results
from onnx2mcu.cli.terminal import complain, print_json, progress_bar
from onnx2mcu.data import ImageOptions, RecordingOptions
from onnx2mcu.errors import InputError, Onnx2McuError, require
from onnx2mcu.firmware import CMAKE_FUNCTION, FlashMode, PsramMode
from onnx2mcu.options import (
    ArenaPlace,
    CodePlace,
    Optimize,
    Options,
    QuantizeMode,
    WeightPlace,
    parse_size,
)
from onnx2mcu.targets import TARGETS
from onnx2mcu.verify.serial_link import DEFAULT_BAUD

FOUND_A_DIFFERENCE = 1
_TYPES, _MEMORY = "Quantization", "Memory"

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnx2mcu {version('onnx2mcu')}")
        raise typer.Exit


@app.callback()
def _onnx2mcu(
    show_version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile ONNX and .tflite models to standalone C for microcontrollers."""


@app.command("compile")
def compile_command(
    model: args.ModelFile,
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to write.")],
    name: Annotated[str | None, Option(help="Prefix of files and C symbols.")] = None,
    target: Annotated[str, Option(help=f"One of: {', '.join(TARGETS)}.")] = "portable",
    input_shape: args.InputShapes = None,
    input_value: args.InputValues = None,
    keep_output: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Compile only this output or inner tensor. Repeatable."),
    ] = None,
    classes: args.Classes = None,
    quantize: Annotated[
        QuantizeMode | None,
        Option(help="Without it, the model keeps its types.", rich_help_panel=_TYPES),
    ] = None,
    calibration: Annotated[
        Path | None,
        Option(
            help="Samples: .npz, .npy, CSV, WAV, or a folder of .npy, images, WAV or CSV.",
            rich_help_panel=_TYPES,
        ),
    ] = None,
    min_sqnr: Annotated[
        float | None,
        Option(
            metavar="DB", help="What every part of every output must reach.", rich_help_panel=_TYPES
        ),
    ] = None,
    pin: Annotated[
        list[str] | None,
        Option(
            metavar="LAYER=TYPE",
            help="Fix a layer to int8, int16x8, int16 or float. Repeatable.",
            rich_help_panel=_TYPES,
        ),
    ] = None,
    optimize: Annotated[
        Optimize, Option(help="The same bits either way.", rich_help_panel=_MEMORY)
    ] = "speed",
    ram_limit: Annotated[
        str | None, Option(metavar="64K", help="The most arena bytes.", rich_help_panel=_MEMORY)
    ] = None,
    state: Annotated[
        list[str] | None,
        Option(metavar="OUTPUT:INPUT", help="Keep an output as the next call's input. Repeatable."),
    ] = None,
    stream: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT:AXIS:STEP", help="Take only STEP new positions of a window on each call."
        ),
    ] = None,
    channels_last: Annotated[
        bool, Option("--channels-last", help="Take and give NCHW images as NHWC.")
    ] = False,
    frame: args.FrameOption = None,
    boxes: args.Boxes = None,
    max_boxes: args.MaxBoxes = None,
    arena: Annotated[
        ArenaPlace, Option(help="Where ESP-IDF puts the arena.", rich_help_panel=_MEMORY)
    ] = "internal",
    weights: Annotated[
        WeightPlace, Option(help="Where it puts the weights.", rich_help_panel=_MEMORY)
    ] = "flash",
    code: Annotated[
        CodePlace, Option(help="Where it puts the kernels.", rich_help_panel=_MEMORY)
    ] = "flash",
    preload: Annotated[
        bool, Option("--preload", help="Fetch ahead into the cache.", rich_help_panel=_MEMORY)
    ] = False,
    cores: Annotated[
        int, Option(metavar="1|2", help="With 2, layers are split where that is faster.")
    ] = 1,
    resize: args.Resize = None,
    channel_order: args.ChannelOrder = None,
    mean: args.Mean = None,
    std: args.Std = None,
    pixel_scale: args.PixelScale = None,
    sample_rate: args.SampleRate = None,
    hop: args.Hop = None,
    columns: args.Columns = None,
    label_column: args.LabelColumn = None,
    first_axis: args.FirstAxis = None,
    as_json: args.AsJson = False,
) -> None:
    """Write the C for a model."""
    options = Options(
        name=name,
        target=target,
        quantize=quantize,
        calibration=calibration,
        images=ImageOptions(**args.image_fields(resize, channel_order, mean, std, pixel_scale)),
        recordings=RecordingOptions(
            **args.recording_fields(sample_rate, hop, columns, label_column, first_axis)
        ),
        min_sqnr=min_sqnr,
        pins=args.assignments("--pin", "LAYER=TYPE", pin),
        input_shapes=args.input_shapes(input_shape),
        input_values=args.input_values(input_value),
        keep_outputs=keep_output or (),
        classes=args.name_list("--classes", classes),
        optimize=optimize,
        ram_limit=None if ram_limit is None else parse_size(ram_limit),
        states=state or (),
        streams=stream or (),
        channels_last=channels_last,
        frame=frame,
        boxes=boxes,
        max_boxes=max_boxes,
        arena=arena,
        weights=weights,
        code=code,
        cores=cores,
        preload=preload,
    )
    with progress_bar("Compiling") as progress:
        manifest = api.compile(model, output, options, progress)
    print_json(manifest) if as_json else results.show_compile(manifest, output)


@app.command("verify")
def verify_command(
    folder: args.OutputFolder,
    data: Annotated[Path | None, Option(help="Samples, with labels if you have them.")] = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Fail unless DIR was compiled from this model.")
    ] = None,
    classes: args.Classes = None,
    on: Annotated[Literal["host", "emulator"], Option(help="Where to run the C.")] = "host",
    min_sqnr: Annotated[
        float | None, Option(metavar="DB", help="Fail if any part of an output is below this.")
    ] = None,
    port: args.PortOption = None,
    baud: args.Baud = DEFAULT_BAUD,
    timeout: args.Timeout = None,
    cflags: args.CFlags = "",
    compiler: args.CompilerOption = None,
    resize: args.Resize = None,
    channel_order: args.ChannelOrder = None,
    mean: args.Mean = None,
    std: args.Std = None,
    pixel_scale: args.PixelScale = None,
    sample_rate: args.SampleRate = None,
    hop: args.Hop = None,
    columns: args.Columns = None,
    label_column: args.LabelColumn = None,
    first_axis: args.FirstAxis = None,
    as_json: args.AsJson = False,
) -> None:
    """Run a folder's C, and compare it with the numpy reference and ONNX Runtime.

    Samples are read as they were for the compile, except where an option says otherwise.
    """
    with progress_bar("Verifying") as progress:
        result = api.verify(
            folder,
            data,
            on=on,
            model=model,
            classes=args.name_list("--classes", classes),
            recordings=args.recording_fields(sample_rate, hop, columns, label_column, first_axis),
            port=args.serial_port(port, baud, timeout),
            images=args.image_fields(resize, channel_order, mean, std, pixel_scale),
            min_sqnr=min_sqnr,
            build=args.build_options(cflags, compiler),
            progress=progress,
        )
    print_json(asdict(result)) if as_json else results.show_verification(result)
    raise typer.Exit(0 if result.passed else FOUND_A_DIFFERENCE)


@app.command("inspect")
def inspect_command(
    model: args.ModelFile,
    input_shape: args.InputShapes = None,
    input_value: args.InputValues = None,
    as_json: args.AsJson = False,
) -> None:
    """List a model's inputs, outputs and layers, and everything in it that is unsupported."""
    with progress_bar("Reading the model"):
        found = api.inspect(model, args.input_shapes(input_shape), args.input_values(input_value))
    print_json(asdict(found)) if as_json else results.show_inspection(found)


@app.command("profile")
def profile_command(
    folder: args.OutputFolder,
    port: args.PortOption = None,
    baud: args.Baud = DEFAULT_BAUD,
    timeout: args.Timeout = None,
    cflags: args.CFlags = "",
    compiler: args.CompilerOption = None,
    as_json: args.AsJson = False,
) -> None:
    """Count each layer's instructions on an emulated core, or its cycles on a board."""
    if board := args.serial_port(port, baud, timeout):
        require(not cflags and not compiler, "--cflags and --compiler don't go with --port.")
        with progress_bar("Profiling"):
            timed = api.profile_board(folder, board)
        print_json(asdict(timed)) if as_json else results.show_board_profile(timed)
        raise typer.Exit(0 if timed.difference is None else FOUND_A_DIFFERENCE)
    with progress_bar("Profiling") as progress:
        result = api.profile(folder, build=args.build_options(cflags, compiler), progress=progress)
    print_json(asdict(result)) if as_json else results.show_profile(result)
    raise typer.Exit(0 if result.difference is None else FOUND_A_DIFFERENCE)


@app.command("project")
def project_command(
    folder: args.OutputFolder,
    output: Annotated[Path, Option("-o", "--output", metavar="APP", help="The folder to write.")],
    flash_mode: Annotated[
        FlashMode, Option(help="qio is nearly twice as fast, where the module allows it.")
    ] = "dio",
    psram: Annotated[
        PsramMode | None, Option(help="The mode of an ESP32-S3 module's PSRAM. Default: octal.")
    ] = None,
    as_json: args.AsJson = False,
) -> None:
    """Write an ESP-IDF application that tests the model at boot and answers `--port`."""
    with progress_bar("Writing the application"):
        result = api.project(folder, output, flash_mode, psram)
    print_json(asdict(result)) if as_json else results.show_project(result)


@app.command("cmake-file")
def cmake_file_command() -> None:
    """Print the path of the CMake file that defines onnx2mcu_add_model()."""
    print(CMAKE_FUNCTION.as_posix())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not fit the locale.
    try:
        app(prog_name="onnx2mcu")
    except Onnx2McuError as error:
        complain("error", str(error))
        sys.exit(error.exit_status)
    except MemoryError:
        complain("error", "this machine has too little memory for the model or its data.")
        sys.exit(InputError.exit_status)
