"""The names that a graph, a subgraph or a function body can see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

import onnx

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import Value, noticed_type, words_of
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.builder import constant


class Lost(Enum):
    """Stands for the result of a node that could not be lowered."""

    VALUE = 0


Binding = Value | Lost | None
"""None is an optional input that a function's caller left out."""


@dataclass
class Scope:
    opsets: Mapping[str, int]
    prefix: str = ""
    """Goes before the names of its nodes."""
    depth: int = 0
    outer: "Scope | None" = None
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """Those of the call, in a function body."""
    values: dict[str, Binding] = field(default_factory=dict)
    stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = field(default_factory=dict)
    """Initializers. Each is decoded when first read, so an unused one costs nothing."""
    declared: dict[str, onnx.ValueInfoProto] = field(default_factory=dict)

    def enter(self, graph: onnx.GraphProto) -> None:
        self.stored.update({tensor.name: tensor for tensor in graph.initializer})
        self.stored.update({tensor.values.name: tensor for tensor in graph.sparse_initializer})
        self.declared.update({value.name: value for value in [*graph.value_info, *graph.output]})

    def _owner(self, name: str) -> "Scope":
        scope: Scope | None = self
        while scope is not None:
            if name in scope.values or name in scope.stored:
                return scope
            scope = scope.outer
        raise InputError(f"tensor {quoted(name)} is not defined by any node, input or initializer")

    def read(self, name: str, builder: OnnxBuilder) -> Binding:
        if not name:
            return None
        owner = self._owner(name)
        if name not in owner.values:
            try:
                owner.values[name] = decode(owner.stored[name], builder)
            except InputError as error:
                raise type(error)(f"initializer {quoted(name)}: {error}") from error
        return owner.values[name]

    def has_four_bits(self, name: str) -> bool:
        stored = self._owner(name).stored.get(name) if name else None
        return isinstance(stored, onnx.TensorProto) and stored.data_type in protos.FOUR_BITS

    def attributes_of(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        """An attribute that refers to one which the call leaves out is left out too."""
        found = {}
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if not reference or reference in self.attributes:
                name = protos.text(attribute.name)
                found[name] = self.attributes[reference] if reference else attribute
        return found


def decode(stored: onnx.TensorProto | onnx.SparseTensorProto, builder: OnnxBuilder) -> Value:
    if isinstance(stored, onnx.SparseTensorProto):
        noticed_type(stored.values.data_type, builder)
        values = protos.sparse_array(stored)
    elif stored.data_type == onnx.TensorProto.STRING:
        check_shape(stored.dims)
        return words_of(stored.string_data, stored.dims)
    else:
        if stored.data_type not in protos.FOUR_BITS:
            noticed_type(stored.data_type, builder)
        values = protos.dense_array(stored)
    builder.ledger.spend(values.size)
    return constant(values)
