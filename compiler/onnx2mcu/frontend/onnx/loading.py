"""From a file to the IR, or to one message with every reason why not."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx.files import read_model
from onnx2mcu.frontend.onnx.fixed_inputs import fix_inputs
from onnx2mcu.frontend.onnx.lowering import lower_model
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import Shape
from onnx2mcu.text import printable

_MOST_SHOWN = 40


@dataclass(frozen=True)
class Loaded:
    model: Model
    onnx: bytes
    """The file as it was, but for external weights and fixed inputs, which are put inline."""
    sha256: str
    """As `model_sha256` gives it."""


def model_sha256(path: Path) -> str:
    """Of the file, with any external weights put inline."""
    return hashlib.sha256(read_model(path)[1]).hexdigest()


def load(
    path: Path,
    input_shapes: Mapping[str, Shape],
    input_values: Mapping[str, float] | None = None,
    most_boxes: int | None = None,
) -> Loaded:
    proto, data = read_model(path)
    sha256 = hashlib.sha256(data).hexdigest()
    if input_values:
        input_shapes = fix_inputs(proto, input_values, input_shapes)
        data = proto.SerializeToString()
    outcome = lower_model(proto, input_shapes, most_boxes)
    if outcome.model is not None:
        return Loaded(outcome.model, data, sha256)
    name, problems = printable(path.name), outcome.problems
    if len(problems) == 1:
        raise InputError(f"{name}: {problems[0]}")
    lines = [f"{name} has {len(problems)} problems:", *problems[:_MOST_SHOWN]]
    if len(problems) > _MOST_SHOWN:
        lines.append("`onnx2mcu inspect` lists the rest")
    raise InputError("\n  - ".join(lines))
