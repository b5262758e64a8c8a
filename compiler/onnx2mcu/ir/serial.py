"""A model as plain arrays, with no pickle: JSON for the structure, and arrays by number."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

import onnx2mcu.ir.ops  # noqa: F401  Each operator brings its tag.
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.tags import BY_CLASS, BY_TAG
from onnx2mcu.ir.types import Array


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
        elif stored := BY_CLASS.get(type(value)):
            fields = {key: encode(getattr(value, name)) for key, name in stored.fields.items()}
            seen[id(value)] = {"object": len(objects)}
            objects.append({"class": stored.tag, "fields": fields})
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
        stored = BY_TAG[entry["class"]]
        fields = {stored.fields[key]: decode(value) for key, value in entry["fields"].items()}
        objects.append(stored.cls(**fields))
    model: Model = objects[-1]
    return model
