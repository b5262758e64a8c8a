"""Operators whose result is known at compile time, and those that change nothing."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, Value, words_of
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import BOOL, FLOAT, INT64


@lowers("Constant")
def _constant(node: OnnxNode) -> Value:
    require(len(node.attributes) == 1, "it needs exactly one attribute with its value")
    (attribute,) = node.attributes.values()
    if attribute.t.string_data:
        return words_of(attribute.t.string_data, attribute.t.dims)
    if attribute.strings:
        return words_of(attribute.strings, [len(attribute.strings)])
    tensor = _stated_value(node, *node.attributes)
    node.builder.ledger.spend(tensor.size)
    return tensor


def _stated_value(node: OnnxNode, name: str) -> Tensor:
    require("string" not in name, "a single string is not supported")
    match name:
        case "value_int":
            return constant(node.integer(name), INT64)
        case "value_ints":
            return constant(node.ints(name), INT64)
        case "value_float":
            return constant(node.number(name, finite=False), FLOAT)
        case "value_floats":
            return constant(node.numbers(name, finite=False), FLOAT)
        case "sparse_value":
            return constant(node.sparse_array(name))
    return constant(node.array(name))


@lowers("ConstantOfShape", note="Constant shape")
def _constant_of_shape(node: OnnxNode) -> Tensor:
    value = node.array("value") if "value" in node.attributes else np.zeros(1, FLOAT)
    require(value.size == 1, f"value must have one element, not shape {list(value.shape)}")
    tensor = node.builder.filled(node.known_ints(0, "the shape"), value.item(), value.dtype)
    node.builder.ledger.spend(tensor.size)
    return tensor


@lowers("Range", note="Constant inputs")
def _range(node: OnnxNode) -> Tensor:
    start, limit, delta = map(node.known_scalar, range(3), ("start", "limit", "delta"))
    require(
        delta and all(map(math.isfinite, (start, limit, delta))),
        f"start {start}, limit {limit} and delta {delta} must be finite, and delta not 0",
    )
    dtype = node.input(0).dtype
    if dtype == FLOAT:
        # ONNX Runtime subtracts in float32, and divides in float64.
        span = float(np.float32(limit - start))
        count = max(math.ceil((span if math.isfinite(span) else limit - start) / delta), 0)
    else:
        count = max(-((start - limit) // delta), 0)
    check_shape([count])
    node.builder.ledger.spend(count)
    return constant((start + np.arange(count) * delta).astype(dtype))


@lowers("EyeLike")
def _eye_like(node: OnnxNode) -> Tensor:
    x = node.input(0)
    require(x.rank == 2, f"its input must be a matrix, not shape {list(x.shape)}")
    dtype = node.element_type(node.integer("dtype")) if "dtype" in node.attributes else x.dtype
    node.builder.ledger.spend(x.size)
    return constant(np.eye(x.shape[0], x.shape[1], node.integer("k", 0), dtype))


@lowers("Shape")
def _shape(node: OnnxNode) -> Tensor:
    shape = node.input(0).shape
    return constant(shape[node.integer("start", 0) : node.integer("end", len(shape))], INT64)


@lowers("Size")
def _size(node: OnnxNode) -> Tensor:
    return constant(node.input(0).size, INT64)


@lowers("Identity")
def _identity(node: OnnxNode) -> list[Value | None]:
    return [node.inputs[0]]


@lowers("Dropout", note="Inference only")
def _dropout(node: OnnxNode) -> list[Tensor]:
    x = node.input(0)
    if node.has_input(2) and node.known_scalar(2, "training_mode"):
        require(
            node.has_input(1) and node.known_scalar(1, "ratio") == 0,
            "training_mode is set. Export the model for inference (in PyTorch, model.eval())",
        )
    return [x, node.builder.filled(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)]
