"""From a file to the IR, or to one message with every reason why not."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.files import read_model
from onnx2mcu.frontend.lowering import Outcome, lower_model
from onnx2mcu.frontend.simplify import with_constants_folded
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import Shape
from onnx2mcu.text import printable

_MOST_SHOWN = 40


@dataclass(frozen=True)
class Loaded:
    model: Model
    onnx: bytes
    """The file as it was, but for external weights, which are put inline."""


def load(path: Path, input_shapes: Mapping[str, Shape]) -> Loaded:
    proto, data = read_model(path)
    outcome = best_outcome(proto, input_shapes)
    if outcome.model is not None:
        return Loaded(outcome.model, data)
    name, problems = printable(path.name), outcome.problems
    if len(problems) == 1:
        raise InputError(f"{name}: {problems[0]}")
    lines = [f"{name} has {len(problems)} problems:", *problems[:_MOST_SHOWN]]
    if len(problems) > _MOST_SHOWN:
        lines.append("`onnx2mcu inspect` lists the rest")
    raise InputError("\n  - ".join(lines))


def best_outcome(proto: onnx.ModelProto, input_shapes: Mapping[str, Shape]) -> Outcome:
    """The first outcome stands unless onnxsim's help makes the whole model compile."""
    first = lower_model(proto, input_shapes)
    folded = with_constants_folded(proto, first.unknown) if first.unknown else None
    if folded is None:
        return first
    second = lower_model(folded, input_shapes)
    return first if second.model is None else second
