"""A model file of either kind, as ONNX."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from onnx2mcu.errors import InputError
from onnx2mcu.folder.stored import TFLITE_TENSOR
from onnx2mcu.frontend.onnx.files import file_contents, parse_model
from onnx2mcu.ir.model import Model, State
from onnx2mcu.ir.types import Array, Quant
from onnx2mcu.text import printable

_TFLITE_MARK = b"TFL3"


@dataclass(frozen=True)
class Source:
    proto: onnx.ModelProto
    data: bytes
    """The file, with any external weights put inline."""
    is_tflite: bool = False
    variables: Mapping[tuple[str, str], Array] = field(default_factory=dict)
    """The first value of each state that the file has, by the names of its input and output."""
    problems: Sequence[str] = ()
    scales: Mapping[str, Quant] = field(default_factory=dict)
    """Of the file's inputs and outputs, by name."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def for_verify(self, is_edited: bool) -> bytes:
        """A translation carries its .tflite file along, for LiteRT."""
        if not self.is_tflite:
            return self.proto.SerializeToString() if is_edited else self.data
        file = onnx.numpy_helper.from_array(np.frombuffer(self.data, np.uint8), TFLITE_TENSOR)
        addition = onnx.ModelProto(graph=onnx.GraphProto(initializer=[file]))
        return b"".join(part.SerializeToString() for part in (self.proto, addition))  # They merge.

    def completed(self, model: Model) -> Model:
        """With what the file says beyond its graph."""
        inputs, outputs = (
            [replace(port, quant=self.scales.get(port.name, port.quant)) for port in side]
            for side in (model.inputs, model.outputs)
        )
        states = []
        takes, gives = ([port.name for port in side] for side in (model.inputs, model.outputs))
        for (taken, given), start in self.variables.items():
            states.append(State(takes.index(taken), gives.index(given)))
            inputs[states[-1].input] = replace(inputs[states[-1].input], start=start)
        return replace(model, inputs=tuple(inputs), outputs=tuple(outputs), states=tuple(states))


def _translated(data: bytes) -> Source:
    from onnx2mcu.frontend.tflite import translate  # Its schema is slow to import.

    result = translate(data)
    variables = {(x.input, x.output): x.start for x in result.variables}
    return Source(result.proto, data, True, variables, result.problems, result.scales)


def read_source(path: Path) -> Source:
    try:
        data = file_contents(path)
        if data[4:8] == _TFLITE_MARK:
            return _translated(data)
        return Source(*parse_model(data, path.parent))
    except InputError as error:
        raise InputError(f"{printable(path.name or str(path))}: {error}") from error
