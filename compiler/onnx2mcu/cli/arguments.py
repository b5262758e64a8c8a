"""Options that several commands share, and the parsing of option values."""

import csv
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from onnx2mcu.data.pixels import PIXEL_BYTES
from onnx2mcu.errors import InputError, require
from onnx2mcu.passes.box_heads import HEADS
from onnx2mcu.verify import BuildOptions
from onnx2mcu.verify.board import SerialPort

_IMAGES, _BOARD = "Folders of images", "On a board"
_RECORDINGS = "WAV files and CSV logs"
_CAMERAS = "Cameras"

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="An .onnx or .tflite file, as it was exported.")
]
OutputFolder = Annotated[Path, Argument(metavar="DIR", help="A folder that `compile` wrote.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
InputShapes = Annotated[
    list[str] | None,
    Option("--input-shape", metavar="NAME=1,3,96,96", help="Fix open dimensions. Repeatable."),
]
InputValues = Annotated[
    list[str] | None,
    Option("--input-value", metavar="NAME=16000", help="Make an input a constant. Repeatable."),
]
Classes = Annotated[
    str | None, Option(metavar="A,B,C", help="The model's class names, in its order.")
]
Resize = Annotated[
    str | None,
    Option(
        metavar="stretch|crop|pad|none",
        help="How to fit them. Default: stretch.",
        rich_help_panel=_IMAGES,
    ),
]
ChannelOrder = Annotated[
    str | None,
    Option(metavar="rgb|bgr", help="The model's order. Default: rgb.", rich_help_panel=_IMAGES),
]
Mean = Annotated[
    str | None,
    Option(metavar="M[,M,M]", help="Subtracted from each pixel.", rich_help_panel=_IMAGES),
]
Std = Annotated[
    str | None, Option(metavar="S[,S,S]", help="Then divides it.", rich_help_panel=_IMAGES)
]
PixelScale = Annotated[
    float | None,
    Option(
        help="Multiplies 0..255 first. Default: 1, or 1/255 if --mean and --std are fractions.",
        rich_help_panel=_IMAGES,
    ),
]
SampleRate = Annotated[
    int | None,
    Option(
        metavar="HZ", help="The model's rate. Others are resampled.", rich_help_panel=_RECORDINGS
    ),
]
Hop = Annotated[
    int | None,
    Option(
        metavar="TICKS",
        help="From one window to the next. Default: a window.",
        rich_help_panel=_RECORDINGS,
    ),
]
Columns = Annotated[
    str | None,
    Option(
        metavar="A,B,C",
        help="The model's channels: names, or numbers from 1.",
        rich_help_panel=_RECORDINGS,
    ),
]
LabelColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of classes.", rich_help_panel=_RECORDINGS)
]
FirstAxis = Annotated[
    str | None,
    Option(
        metavar="ticks|channels",
        help="Which comes first in the input, where its shape cannot tell.",
        rich_help_panel=_RECORDINGS,
    ),
]
FrameOption = Annotated[
    str | None,
    Option(
        metavar="PIXELS:WxH",
        help=f"Take a camera's frames of {', '.join(PIXEL_BYTES)}.",
        rich_help_panel=_CAMERAS,
    ),
]
Boxes = Annotated[
    str | None,
    Option(
        metavar="HEAD[:SCORE[:IOU]]",
        help=f"Add a threshold and suppression to a detector's head: {', '.join(HEADS)}.",
        rich_help_panel=_CAMERAS,
    ),
]
MaxBoxes = Annotated[
    int | None,
    Option(metavar="N", help="Keep at most the N best boxes.", rich_help_panel=_CAMERAS),
]
PortOption = Annotated[
    str | None,
    Option(
        metavar="SERIAL", help="A board that runs this folder's `project`.", rich_help_panel=_BOARD
    ),
]
Baud = Annotated[int, Option(help="The port's speed.", rich_help_panel=_BOARD)]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The longest wait for an answer.", rich_help_panel=_BOARD),
]
CFlags = Annotated[str, Option("--cflags", help="More flags for the C compiler, such as -Os.")]
CompilerOption = Annotated[str | None, Option(help="gcc or clang; on the host, any command.")]


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"{option} {text!r} must be numbers with commas between them.") from None


def image_fields(
    resize: str | None, order: str | None, mean: str | None, std: str | None, scale: float | None
) -> dict[str, Any]:
    """Those fields of ImageOptions that were given."""
    given = {
        "resize": resize,
        "channel_order": order,
        "mean": None if mean is None else _numbers("--mean", mean),
        "std": None if std is None else _numbers("--std", std),
        "scale": scale,
    }
    return {field: value for field, value in given.items() if value is not None}


def recording_fields(
    rate: int | None, hop: int | None, columns: str | None, label: str | None, first: str | None
) -> dict[str, Any]:
    """Those fields of RecordingOptions that were given."""
    given = {
        "sample_rate": rate,
        "hop": hop,
        "columns": None if columns is None else tuple(name_list("--columns", columns)),
        "label_column": label,
        "first_axis": first,
    }
    return {field: value for field, value in given.items() if value is not None}


def name_list(option: str, text: str | None) -> list[str]:
    """A row of CSV, so a name that holds a comma goes in double quotes."""
    rows = csv.reader((text or "").splitlines(), skipinitialspace=True)
    names = [name.strip() for row in rows for name in row]
    require(all(names), f"{option} {text!r} has an empty name.")
    return names


def build_options(cflags: str, compiler: str | None) -> BuildOptions:
    try:
        return BuildOptions(tuple(shlex.split(cflags)), compiler)
    except ValueError as error:
        raise InputError(f"--cflags {cflags!r} cannot be split into words: {error}.") from None


def assignments(option: str, form: str, texts: Sequence[str] | None) -> dict[str, str]:
    """NAME=VALUE pairs. A name may itself hold an equals sign."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        require(name and value, f"{option} {text!r} must have the form {form}.")
        require(name not in found, f"{option} names {name!r} twice.")
        found[name] = value
    return found


def input_shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, value in assignments("--input-shape", "NAME=1,3,96,96", texts).items():
        sizes = [size.strip() for size in value.strip("[]()").replace("x", ",").split(",")]
        require(
            all(size.isdecimal() and int(size) > 0 for size in sizes),
            f"--input-shape for {name!r} must be sizes above 0, such as 1,3,96,96, not {value!r}.",
        )
        shapes[name] = tuple(map(int, sizes))
    return shapes


def input_values(texts: Sequence[str] | None) -> dict[str, float]:
    values = {}
    for name, text in assignments("--input-value", "NAME=16000", texts).items():
        try:
            # A float would round an int64.
            values[name] = int(text) if text.lstrip("-").isdecimal() else float(text)
        except ValueError:
            raise InputError(
                f"--input-value for {name!r} must be a number, not {text!r}."
            ) from None
    return values


def serial_port(name: str | None, baud: int, timeout: float | None) -> SerialPort | None:
    return None if name is None else SerialPort(name, baud, timeout)
