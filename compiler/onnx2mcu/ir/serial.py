"""A model as plain arrays, with no pickle: JSON for the structure, and arrays by number."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.expr import Expr
from onnx2mcu.ir.fixed_point import Rescale
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.model import Model, Port, State
from onnx2mcu.ir.types import Array, Quant

# The names of these classes and of their fields are part of the stored format.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(Expr, Graph, Model, Node, Origin, Port, Quant, Rescale, State, Tensor),
        *(getattr(ops, name) for name in ops.__all__),
    )
}


def to_arrays(model: Model) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    objects: list[dict[str, Any]] = []
    seen: dict[int, dict[str, Any]] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, tuple):
            return [encode(item) for item in value]
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, np.generic):
            return value.item()
        if id(value) in seen:
            return seen[id(value)]
        if isinstance(value, np.ndarray):
            seen[id(value)] = {"array": f"array{len(arrays)}"}
            arrays[f"array{len(arrays)}"] = value
        elif dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value) if field.name != "producer"]
            fields = {name: encode(getattr(value, name)) for name in names}
            seen[id(value)] = {"object": len(objects)}
            objects.append({"class": type(value).__name__, "fields": fields})
        return seen.get(id(value), value)

    encode(model)
    return {"objects": np.frombuffer(json.dumps(objects).encode(), np.uint8), **arrays}


def from_arrays(arrays: Mapping[str, Array]) -> Model:
    objects: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decode, value))
            case {"dtype": name}:
                return np.dtype(name)
            case {"array": key}:
                return arrays[key]
            case {"object": index}:
                return objects[index]
        return value

    for entry in json.loads(arrays["objects"].tobytes()):
        made = _CLASSES[entry["class"]](**{k: decode(v) for k, v in entry["fields"].items()})
        if isinstance(made, Node):
            for tensor in made.outputs:
                tensor.producer = made
        objects.append(made)
    model: Model = objects[-1]
    return model
