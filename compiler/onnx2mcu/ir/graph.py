"""Tensors, nodes and graphs. All are immutable once built, and equal only to themselves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx2mcu.ir.types import Array, DType, Quant, Shape, Type


@dataclass(eq=False)
class Tensor:
    """Dense and row-major. A constant has `data`; a graph input has neither that nor a producer."""

    shape: Shape
    dtype: DType
    data: Array | None = field(default=None, repr=False)
    quant: Quant | None = None
    """What the integers stand for. Only reports read it: operators carry their own arithmetic."""
    producer: "Node | None" = field(default=None, repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)


class Op(ABC):
    """An operator with its attributes: a frozen dataclass. Axes are never negative."""

    @abstractmethod
    def infer(self, *inputs: Type) -> list[Type]:
        """The outputs' types. Raises InputError, with the values and the rule, on bad arguments."""

    @abstractmethod
    def run(self, *inputs: Array) -> list[Array]:
        """The numpy reference. Generated C equals it bit for bit on integers."""

    def macs(self, *inputs: Type) -> int:
        return 0

    @property
    def label(self) -> str:
        """What tables call it."""
        return type(self).__name__


@dataclass(frozen=True)
class Origin:
    """Where a node came from: its name in tables and the ONNX nodes that it computes."""

    name: str
    onnx_nodes: tuple[str, ...] = ()

    def merged(self, other: "Origin") -> "Origin":
        return Origin(self.name, tuple(dict.fromkeys(self.onnx_nodes + other.onnx_nodes)))


@dataclass(eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origin: Origin

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def macs(self) -> int:
        return self.op.macs(*(tensor.type for tensor in self.inputs))


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can run. An output may be an input, a constant, or listed twice."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]

    @staticmethod
    def of(inputs: Sequence[Tensor], nodes: Sequence[Node], outputs: Sequence[Tensor]) -> "Graph":
        """The graph of those nodes that the outputs need."""
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return Graph(tuple(inputs), tuple(reversed(kept)), tuple(outputs))

    def readers(self) -> dict[Tensor, list[Node | None]]:
        """Each tensor's readers, once for each use. None stands for a use as a graph output."""
        found: dict[Tensor, list[Node | None]] = {tensor: [] for tensor in self.inputs}
        for node in self.nodes:
            for tensor in node.inputs:
                found.setdefault(tensor, []).append(node)
            found.update({tensor: [] for tensor in node.outputs})
        for tensor in self.outputs:
            found.setdefault(tensor, []).append(None)
        return found

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)
