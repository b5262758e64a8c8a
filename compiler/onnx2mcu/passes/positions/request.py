"""What --stream asks for, checked against the model."""

import math
import re
from collections.abc import Sequence

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir.model import Model, Stream
from onnx2mcu.passes.positions.timelines import timelines_of
from onnx2mcu.text import printable

_PLACE_IF_CHANNELS_LAST = (0, 3, 1, 2)


def streams_of(model: Model, requests: Sequence[str | tuple[str, int, int]]) -> list[Stream]:
    """Each request is "INPUT:AXIS:STEP" or the three, with the exported model's axis."""
    streams = [_stream(model, *(_parsed(x) if isinstance(x, str) else x)) for x in requests]
    require(
        len({stream.input for stream in streams}) == len(streams),
        "--stream names an input twice. An input can move along one axis only.",
    )
    return streams


def _parsed(text: str) -> tuple[str, int, int]:
    found = re.fullmatch(r"(.+): *(-?[0-9]{1,9}) *: *(-?[0-9]{1,9}) *", text, re.DOTALL)
    require(found, f"--stream {text!r} must have the form INPUT:AXIS:STEP, such as wave:1:160.")
    assert found
    return found[1], int(found[2]), int(found[3])


def _stream(model: Model, name: str, axis: int, step: int) -> Stream:
    option = f"--stream {printable(name)}:{axis}:{step}"
    indices = {model.inputs[index].name: index for index in model.public_inputs}
    require(
        name in indices,
        f"{option}: the caller gives no input '{printable(name)}'. "
        f"The inputs are: {', '.join(map(printable, indices)) or 'none'}.",
    )
    port = model.inputs[indices[name]]
    places = _PLACE_IF_CHANNELS_LAST if port.channels_last else range(len(port.shape))
    shape = [port.shape[place] for place in places]
    require(
        -len(shape) <= axis < len(shape),
        f"{option}: the input has shape {shape}, so no axis {axis}. Axes count from 0.",
    )
    require(
        0 < step <= shape[axis],
        f"{option}: the step must be from 1 to {shape[axis]}, the length of axis {axis} in "
        f"{shape}. Axes count from 0.",
    )
    return Stream(indices[name], places[axis], step, shape[axis])


def check_steps(model: Model, streams: Sequence[Stream]) -> None:
    """Refuses a step that would move some layer by part of a position."""
    hops = {x: line.hop for x, line in timelines_of(model.graph, streams).items()}
    broken = [x.producer for x, hop in hops.items() if hop.denominator > 1 and x.producer]
    if not broken or all(stream.step == stream.length for stream in streams):
        return
    stream = streams[0]
    unit = math.lcm(*((hop / stream.step).denominator for hop in hops.values()))
    steps = range(unit, stream.length + 1, unit) or [stream.length]
    shown = ", ".join(map(str, steps[:4])) + (f", ... {steps[-1]}" if len(steps) > 4 else "")
    raise InputError(
        f"--stream: a step of {stream.step} does not fit the model's strides, from layer "
        f"'{printable(broken[0].origin.name)}' on. The step of "
        f"'{printable(model.inputs[stream.input].name)}' must be a multiple of {unit}: {shown}."
    )
