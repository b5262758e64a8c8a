"""Inputs for when the user gives none. They are made from the formats, and hold nobody's data."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.data.noise import UNIT_SPREAD, Interval, is_signal, noise
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model, Port, Samples
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import invoke_model, stored_inputs
from onnx2mcu.ir.types import Array, DType, along, limits

_LOUDNESS = (1, 1 / 2, 1 / 4, 1, 1 / 8, 1, 1 / 2, 1 / 32)
"""Of each sample, since real signals may fill their format or use a corner of it."""
_MOST_BYTES = 1 << 18
_FEWEST = 2

# Each list starts with the liveliest, and its later entries suit a narrower domain.
_REALS: list[Interval] = [(0, 4), (-1, 1), (0, 1), (1, 4), (-4, 0), (0, 1 / 64), (16, 256)]
_WHOLE_NUMBERS: list[Interval] = [
    *((0, (1 << bits) - 1) for bits in range(8, 0, -1)),
    *((1, 1 << bits) for bits in (6, 3, 1, 0)),
    (0, 0),
]
_Choice = Interval | None
"""None stands for all that the input's format can hold."""


def seeded_samples(model: Model) -> Samples:
    """Of the public inputs. Where it can be had, no index is invalid and no float is NaN or inf."""
    ports = [model.inputs[index] for index in model.public_inputs]
    stored = [model.graph.inputs[index].dtype for index in model.public_inputs]
    size = sum(math.prod(port.shape) * port.dtype.itemsize for port in ports)
    count = max(_FEWEST, min(len(_LOUDNESS), _MOST_BYTES // max(1, size)))
    # A stream's rings must fill and wrap.
    count += max((stream.calls_per_window for stream in model.streams), default=0)
    options = list(map(_choices, ports))

    def made(chosen: Sequence[_Choice]) -> Samples:
        inputs = list(enumerate(zip(ports, stored, chosen, strict=True)))
        return [[_value(*x, sample, at) for at, x in inputs] for sample in range(count)]

    liveliest = made([choices[0] for choices in options])
    if not _faults(model, liveliest):
        return liveliest
    # One bad input can hide what another does, so start from the safest for all of them.
    chosen: list[_Choice] = [(0, 1) if port.dtype.kind == "f" else (0, 0) for port in ports]
    for position, choices in enumerate(options):
        best, fewest = choices[0], math.inf
        for choice in choices:
            chosen[position] = choice
            if (faults := _faults(model, made(chosen))) < fewest:
                best, fewest = choice, faults
            if not fewest:
                break
        chosen[position] = best if fewest < math.inf else (0, 0)
    return made(chosen)


def _choices(port: Port) -> list[_Choice]:
    if port.dtype.kind == "b":
        return [(0, 1), (0, 0), (1, 1)]
    if port.dtype.kind == "f":
        return [None, *_REALS]
    if not is_signal(port):
        return [*_WHOLE_NUMBERS]
    return [None, *(ends for ends in _WHOLE_NUMBERS if ends[1] <= limits(port.dtype)[1])]


def _value(port: Port, stored: DType, choice: _Choice, sample: int, position: int) -> Array:
    loudness = _LOUDNESS[sample % len(_LOUDNESS)]
    if choice is not None:
        least, most = choice
        if port.dtype.kind in "iu":  # A few small numbers too: categories have those.
            most = least + math.ceil((most - least) * loudness)
        return noise(port, (least, most), sample, position)
    lowest, highest, rest = _format(port, stored)
    # A quieter sample draws in toward the value that stands for zero.
    ends = [rest + (end - rest) * loudness for end in (lowest, highest)]
    if port.dtype.kind != "f":
        ends = [np.rint(end) for end in ends]
    value = noise(port, (ends[0], ends[1]), sample, position)
    # On the format's own steps, so that ONNX Runtime and the C are given the same numbers.
    return port.from_stored(port.to_stored(value, stored)) if port.dtype.kind == "f" else value


def _format(port: Port, stored: DType) -> tuple[Array, Array, Array]:
    """The least and the greatest value that the input tells apart, and where it rests."""
    quant, rank = port.quant, len(port.shape)
    own = UNIT_SPREAD if port.dtype.kind == "f" else limits(port.dtype)
    (least, most), zero = np.array(own, np.float64), np.zeros(())
    if quant is not None and stored == port.dtype:
        zero = along(quant.zero_point, quant.axis, rank)
    elif quant is not None:
        scale, zero_point = (along(x, quant.axis, rank) for x in (quant.scale, quant.zero_point))
        reach = float(np.finfo(port.dtype).max) if port.dtype.kind == "f" else None
        bounds = own if reach is None else (-reach, reach)
        least, most = (np.clip((end - zero_point) * scale, *bounds) for end in limits(stored))
    return least, most, np.where((least <= zero) & (zero <= most), zero, (least + most) / 2)


def _faults(model: Model, samples: Samples) -> float:
    """How many tensors are not finite. An invalid index is worse than any number of them."""
    found = 0

    def observe(_: Tensor, value: Array) -> None:
        nonlocal found
        found += value.dtype.kind == "f" and not np.isfinite(value).all()

    try:
        list(invoke_model(model, (stored_inputs(model, sample) for sample in samples), observe))
    except IndexOutOfRange:
        return math.inf
    return found
