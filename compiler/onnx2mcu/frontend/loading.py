"""From a file to the IR, or to one message with every reason why not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx.fixed_inputs import fix_inputs
from onnx2mcu.frontend.onnx.kept_outputs import advice, keep_outputs
from onnx2mcu.frontend.onnx.lowering import lower_model
from onnx2mcu.frontend.reading import read_source
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.types import Shape
from onnx2mcu.text import printable

_MOST_SHOWN = 40


@dataclass(frozen=True)
class Loaded:
    model: Model
    onnx: bytes
    """The file as it was, but for external weights and fixed inputs, which are put inline,
    and for what no kept output needs. For a .tflite file, its translation."""
    sha256: str
    """As `model_sha256` gives it."""


def model_sha256(path: Path) -> str:
    """Of the file, with any external weights put inline."""
    return read_source(path).sha256


def load(
    path: Path,
    input_shapes: Mapping[str, Shape],
    input_values: Mapping[str, float] | None = None,
    most_boxes: int | None = None,
    kept_outputs: Sequence[str] = (),
) -> Loaded:
    source = read_source(path)
    name, problems, way_out = printable(path.name), source.problems, ""
    if not problems:
        if input_values:
            input_shapes = fix_inputs(source.proto, input_values, input_shapes)
        if kept_outputs:
            states = [x for ends in source.variables for x in ends]
            input_shapes = keep_outputs(source.proto, kept_outputs, states, input_shapes)
        stored = source.for_verify(is_edited=bool(input_values or kept_outputs))
        outcome = lower_model(source.proto, input_shapes, most_boxes)
        if outcome.model is not None:
            return Loaded(source.completed(outcome.model), stored, source.sha256)
        problems, way_out = outcome.problems, advice(outcome.sound_outputs)
    if len(problems) == 1:
        raise InputError(f"{name}: {problems[0]}{way_out}")
    lines = [f"{name} has {len(problems)} problems:", *problems[:_MOST_SHOWN]]
    if len(problems) > _MOST_SHOWN:
        lines.append("`onnx2mcu inspect` lists the rest")
    raise InputError("\n  - ".join(lines) + way_out)
