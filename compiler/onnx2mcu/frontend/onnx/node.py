"""One ONNX node as a lowering function sees it: checked access to its inputs and attributes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import AttributeProto

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, INT64, Array, DType


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence, whose length is always known at compile time."""

    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Words:
    """A tensor of strings, all from a list that is known at compile time."""

    indices: Tensor
    names: tuple[str, ...]


Value = Tensor | TensorList | Words


def words_of(strings: Sequence[str | bytes], shape: Sequence[int]) -> Words:
    require(len(strings) == math.prod(shape), f"{len(strings)} strings do not fit {list(shape)}")
    numbers: dict[str, int] = {}
    indices = [numbers.setdefault(protos.text(string), len(numbers)) for string in strings]
    return Words(constant(np.reshape(indices, shape), INT64), tuple(numbers))


class NotConstant(InputError):
    """An input that decides a shape or a branch depends on the model's inputs."""


class BodyLost(InputError):
    """A subgraph cannot be lowered, and the reasons are on record."""


class Bodies(Protocol):
    """Lowers a node's subgraphs, which see the names around the node."""

    def lower(
        self, graph: onnx.GraphProto, inputs: Sequence[Value | None], wanted: Sequence[bool]
    ) -> list[Value | None]:
        """The graph's outputs. Raises BodyLost."""

    def attempt(self) -> AbstractContextManager[None]:
        """A block whose failure leaves no trace, so that another way can be tried."""


@dataclass
class OnnxNode:
    name: str
    op: str
    opset: int
    inputs: Sequence[Value | None]
    wanted: Sequence[bool]
    """For each output, whether anything reads it."""
    attributes: Mapping[str, AttributeProto]
    builder: OnnxBuilder
    bodies: Bodies
    parameters: set[Tensor] = field(default_factory=set)
    """The trained constants that the lowering has asked for."""

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

    def notice(self, message: str) -> None:
        self.builder.ledger.notice(f"node {quoted(self.name)} ({self.op}): {message}")

    def has_input(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def input(self, position: int, least_rank: int = 0) -> Tensor:
        require(self.has_input(position), f"input {position} is missing")
        value = self.inputs[position]
        require(
            not isinstance(value, Words),
            f"input {position} holds strings, which can only be picked and output, as labels are",
        )
        if not isinstance(value, Tensor):
            raise InputError(f"input {position} must be a tensor, not a sequence")
        require(
            value.rank >= least_rank,
            f"input {position} has shape {list(value.shape)}, but needs rank {least_rank} or more",
        )
        return value

    def optional(self, position: int) -> Tensor | None:
        return self.input(position) if self.has_input(position) else None

    def all_inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(max(len(self.inputs), 1))]

    def sequence(self, position: int) -> tuple[Tensor, ...]:
        value = self.inputs[position]
        if not isinstance(value, TensorList):
            raise InputError(f"input {position} must be a sequence")
        return value.items

    def operand(self, position: int, what: str = "the constant operand") -> Tensor:
        """An input that is a trained parameter if it is constant. It may be infinite, as a mask."""
        tensor = self.input(position)
        if tensor.data is not None and any(
            isinstance(other, Tensor) and other.data is None for other in self.inputs
        ):
            self._keep(tensor, what, np.isnan(tensor.data))
        return tensor

    def weights(self, position: int, what: str = "the weights") -> Tensor:
        """An input that must be finite if it is constant."""
        tensor = self.input(position)
        if tensor.data is not None:
            self._keep(tensor, what, ~np.isfinite(tensor.data))
        return tensor

    def stored_weights(self, name: str) -> Tensor:
        """Trained numbers that an attribute holds."""
        values = np.array(self._attribute(name, AttributeProto.FLOATS, []), FLOAT)
        tensor = constant(values)
        self._keep(tensor, name, ~np.isfinite(values))
        return tensor

    def _keep(self, tensor: Tensor, what: str, bad: Array) -> None:
        if tensor.data is not None and bad.any():
            first = [int(index) for index in np.unravel_index(bad.argmax(), bad.shape)]
            kind = "NaN" if np.isnan(tensor.data[tuple(first)]) else "infinity"
            raise InputError(
                f"{kind} in {what} at {first}; values that are not finite: {bad.sum()} of "
                f"{bad.size}. Parameters must be finite: check the training or the export"
            )
        self.parameters.add(tensor)

    def known(self, position: int, what: str) -> Array:
        data = self.input(position).data
        if data is None:
            raise NotConstant(
                f"{what} (input {position}) must be a constant, known at compile time, but it "
                "depends on the model's input values. Export it as a fixed value, or fix that "
                "input with --input-value NAME=NUMBER"
            )
        return data

    def known_ints(self, position: int, what: str) -> list[int]:
        data = self.known(position, what)
        require(
            data.dtype.kind in "iu" and data.ndim <= 1 and data.size <= 1 << 16,
            f"{what} must be a short list of integers, not {data.dtype.name}{list(data.shape)}",
        )
        return [int(value) for value in data.ravel()]

    def known_scalar(self, position: int, what: str) -> Any:
        data = self.known(position, what)
        require(data.size == 1, f"{what} must be one value, not shape {list(data.shape)}")
        return data.item()

    def moved_ints(self, name: str, position: int) -> list[int] | None:
        """A list that was an attribute in older opsets and is an input in newer ones."""
        if self.has_input(position):
            return self.known_ints(position, name)
        return self.ints(name) if name in self.attributes else None

    def _attribute(self, name: str, kind: int, default: Any) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            require(default is not None, f"attribute {name} is missing")
            return default
        require(
            attribute.type == kind and not attribute.ref_attr_name,
            f"attribute {name} must be of type {AttributeProto.AttributeType.Name(kind).lower()}",
        )
        return onnx.helper.get_attribute_value(attribute)

    def integer(self, name: str, default: int | None = None, least: int | None = None) -> int:
        value = int(self._attribute(name, AttributeProto.INT, default))
        require(least is None or value >= least, f"{name} is {value}, but must be at least {least}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def ints(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._attribute(name, AttributeProto.INTS, default))

    def number(self, name: str, default: float | None = None, *, finite: bool = True) -> float:
        value = float(self._attribute(name, AttributeProto.FLOAT, default))
        require(
            math.isfinite(value) or not finite, f"{name} is {value}, but must be a finite number"
        )
        return value

    def numbers(self, name: str, *, finite: bool = True) -> list[float]:
        values = list(self._attribute(name, AttributeProto.FLOATS, []))
        require(
            not finite or all(map(math.isfinite, values)), f"{name} {values[:8]} must be finite"
        )
        return values

    def string(self, name: str, default: str | None = None) -> str:
        return protos.text(self._attribute(name, AttributeProto.STRING, default))

    def strings(self, name: str) -> list[str]:
        return [protos.text(value) for value in self._attribute(name, AttributeProto.STRINGS, [])]

    def choice(self, name: str, *allowed: str) -> str:
        """The first of `allowed` is the default."""
        value = self.string(name, allowed[0]) or allowed[0]
        require(value in allowed, f"{name} {quoted(value)} must be one of {', '.join(allowed)}")
        return value

    def array(self, name: str) -> Array:
        tensor = self._attribute(name, AttributeProto.TENSOR, None)
        self.element_type(tensor.data_type)
        return protos.dense_array(tensor)

    def doubles(self, name: str) -> Array:
        """A tensor attribute's values in a row, with all their digits."""
        tensor = self._attribute(name, AttributeProto.TENSOR, None)
        protos.computed_type(tensor.data_type)
        return protos.stored_array(tensor).astype(np.float64).ravel()

    def sparse_array(self, name: str) -> Array:
        return protos.sparse_array(self._attribute(name, AttributeProto.SPARSE_TENSOR, None))

    def graph(self, name: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._attribute(name, AttributeProto.GRAPH, None)
        return graph

    def element_type(self, code: int) -> DType:
        return noticed_type(code, self.builder)

    def axis(self, x: Tensor, default: int | None = None) -> int:
        return checked_axis(self.integer("axis", default), x.rank)


def noticed_type(code: int, builder: OnnxBuilder) -> DType:
    """The type that we compute in, with a notice where it is not the model's."""
    if code in protos.OTHER_FLOATS:
        builder.ledger.notice(f"the model's {protos.type_name(code)} is computed in float32")
    return protos.computed_type(code)


def checked_axis(axis: int, rank: int) -> int:
    require(
        -rank <= axis < rank,
        f"axis {axis} is out of range for rank {rank}: it must lie from {-rank} to {rank - 1}",
    )
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    require(len(set(checked)) == len(checked), f"axes {list(axes)} name an axis twice")
    return checked


def require_shape(x: Tensor, shape: Sequence[int], what: str) -> Tensor:
    require(x.shape == tuple(shape), f"{what} has shape {list(x.shape)}, but must be {list(shape)}")
    return x
