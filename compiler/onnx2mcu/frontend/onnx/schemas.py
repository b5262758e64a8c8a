"""Checks a node against ONNX's own definition of its operator, and finds function bodies."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, DType

_FLOATS = {"tensor(float)", "tensor(double)", "tensor(float16)", "tensor(bfloat16)"}


@dataclass(frozen=True)
class _Parameter:
    name: str
    variable: str | None
    """Operands with one type variable must have one type. A loop's states have none."""
    types: frozenset[str]
    required: bool


@dataclass(frozen=True)
class _Signature:
    operands: tuple[_Parameter, ...]
    most_inputs: int
    most_outputs: int
    attributes: frozenset[str]


@cache
def _schema(domain: str, op: str, opset: int) -> OpSchema | None:
    """An operator that is newer than the file's opset is taken in its first form."""
    if not (domain + op).isascii():
        return None
    for version in range(max(min(opset, NEWEST_OPSET), 1), NEWEST_OPSET + 1):
        try:
            return onnx.defs.get_schema(op, version, domain)
        except onnx.defs.SchemaError:
            continue
    return None


@cache
def _signature(domain: str, op: str, opset: int) -> _Signature | None:
    schema = _schema(domain, op, opset)
    if schema is None:
        return None
    if domain == "" and opset < OLDEST_OPSET:
        oldest = _schema(domain, op, OLDEST_OPSET)
        require(
            oldest is not None and oldest.since_version == schema.since_version,
            f"opset {opset} is too old. Export with opset {OLDEST_OPSET} or later, "
            "or upgrade the file with onnx.version_converter",
        )
    single = OpSchema.FormalParameterOption.Single
    operands = tuple(
        _Parameter(
            formal.name,
            formal.type_str if formal.is_homogeneous else None,
            frozenset(formal.types),
            formal.option == single,
        )
        for formal in schema.inputs
    )
    return _Signature(operands, schema.max_input, schema.max_output, frozenset(schema.attributes))


def is_standard(domain: str, op: str, opset: int) -> bool:
    return _schema(domain, op, opset) is not None


def check_signature(node: OnnxNode, domain: str) -> None:
    """An attribute that we would ignore could change the result, so an unknown one is refused."""
    signature = _signature(domain, node.op, node.opset)
    if signature is None:
        return
    for name in node.attributes:
        if name not in signature.attributes and not name.startswith("__"):
            raise InputError(f"attribute {quoted(name)} does not exist in opset {node.opset}")
    for side, count, most in (
        ("inputs", len(node.inputs), signature.most_inputs),
        ("outputs", len(node.wanted), signature.most_outputs),
    ):
        require(count <= most, f"it has {count} {side}, but at most {most} in opset {node.opset}")
    for position, operand in enumerate(signature.operands):
        if operand.required and not node.has_input(position):
            raise InputError(f"input {position} ({operand.name}) is missing")
    _check_types(node, signature.operands)


def _check_types(node: OnnxNode, operands: tuple[_Parameter, ...]) -> None:
    bound: dict[str, DType] = {}
    for position, value in enumerate(node.inputs):
        if not isinstance(value, Tensor):
            continue
        operand, dtype = operands[min(position, len(operands) - 1)], value.dtype
        if operand.types.isdisjoint(_FLOATS if dtype == FLOAT else [f"tensor({dtype.name})"]):
            raise InputError(
                f"input {position} ({operand.name}) has type {dtype.name}, "
                f"which the operator does not take in opset {node.opset}"
            )
        if operand.variable and bound.setdefault(operand.variable, dtype) != dtype:
            raise InputError(
                f"its inputs must have one type, not {bound[operand.variable].name} "
                f"and {dtype.name}"
            )


def has_body(domain: str, op: str, opset: int) -> bool:
    schema = _schema(domain, op, opset)
    return schema is not None and bool(_body_versions(schema))


def _body_versions(schema: Any) -> list[int]:
    """`schema` is an OpSchema, whose type stub lacks everything about function bodies."""
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _serialized_body(schema: Any, version: int, node: OnnxNode, domain: str) -> bytes:
    if version in schema.function_opset_versions:
        return bytes(schema.get_function_with_opset_version(version))
    call = as_proto(node, domain).SerializeToString()
    types = [_type_proto(node.optional(i)).SerializeToString() for i in range(len(node.inputs))]
    try:
        return bytes(schema.get_context_dependent_function_with_opset_version(version, call, types))
    except (RuntimeError, ValueError, IndexError, onnx.checker.ValidationError):
        return b""


def body_of(node: OnnxNode, domain: str) -> onnx.FunctionProto:
    """The function by which ONNX defines the node's operator, with its attributes' defaults."""
    schema = _schema(domain, node.op, node.opset)
    assert schema is not None
    for name, attribute in schema.attributes.items():
        require(name in node.attributes or not attribute.required, f"attribute {name} is missing")
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    function = onnx.FunctionProto()
    function.ParseFromString(_serialized_body(schema, version, node, domain))
    require(function.node, "ONNX defines no function body for these inputs and attributes")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    if not any(entry.domain == domain for entry in function.opset_import):
        function.opset_import.add(domain=domain, version=version)
    return function


def as_proto(node: OnnxNode, domain: str) -> onnx.NodeProto:
    """The node by itself, with its attributes resolved and plain names for its tensors."""
    proto = onnx.helper.make_node(
        node.op,
        ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)],
        [f"out{index}" if wanted or not index else "" for index, wanted in enumerate(node.wanted)],
        domain=domain,
    )
    for name, attribute in node.attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    return proto


def _type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return onnx.helper.make_tensor_type_proto(code, x.shape)
