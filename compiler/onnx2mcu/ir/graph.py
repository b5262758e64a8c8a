"""Tensors, nodes and graphs. All are immutable once built, and equal only to themselves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from onnx2mcu.ir.expr import Expr
from onnx2mcu.ir.tags import BY_CLASS, stored_as
from onnx2mcu.ir.traits import AxisMap, Channels, Cut, Effect, Relocation, RowWork
from onnx2mcu.ir.types import Array, DType, Quant, Shape, Type

Input = TypeVar("Input")
ADDRESS_BYTES = 16
"""Room for runtime_c/onnx2mcu_frame.h's o2m_frame on any machine."""


@stored_as("Tensor", "shape dtype data quant by_address")
@dataclass(frozen=True, eq=False)
class Tensor:
    """Dense and row-major. A constant has `data`; a graph input has neither that nor a producer."""

    shape: Shape
    dtype: DType
    data: Array | None = field(default=None, repr=False)
    quant: Quant | None = None
    """What the integers stand for. Lowering writes operators from it, and they then carry their
    own arithmetic: no reference, pass or kernel takes a result from it."""
    by_address: bool = False
    """An input that stays in the caller's memory, unaligned. The arena holds where it is."""
    producer: "Node | None" = field(default=None, repr=False, init=False)
    """The first node that was made with it as an output."""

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
    def arena_bytes(self) -> int:
        return ADDRESS_BYTES if self.by_address else self.nbytes

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)


class Op(ABC):
    """An operator with its attributes: a frozen dataclass that is `stored_as` a tag.

    Shared code knows it only by these traits. Axes are never negative.
    """

    def __post_init__(self) -> None:
        if type(self) not in BY_CLASS:
            raise TypeError(f"{type(self).__name__} needs a tag to be stored as")

    @abstractmethod
    def infer(self, *inputs: Type) -> list[Type]:
        """The outputs' types. Raises InputError, with the values and the rule, on bad arguments."""

    @abstractmethod
    def run(self, *inputs: Array) -> list[Array]:
        """The numpy reference. Generated C equals it bit for bit on integers."""

    @property
    @abstractmethod
    def effect(self) -> Effect: ...

    @abstractmethod
    def axis_maps(self, *inputs: Tensor) -> list[AxisMap]:
        """What becomes of each axis of each input."""

    @abstractmethod
    def row_work(self, *inputs: Tensor) -> RowWork: ...

    @abstractmethod
    def on_axes(self, moved: Relocation) -> "Op | None":
        """The same work on tensors that lie in another order. None if it needs them as they are."""

    @abstractmethod
    def for_channels(self, chosen: Channels) -> "Op | None":
        """The same work on fewer or more channels. None if it cannot."""

    @abstractmethod
    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        """What the first output's real values stay within, if each input's stay within its bound.

        Infinity is never wrong.
        """

    @abstractmethod
    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        """At float input `index`, given all inputs, the first output, and the gradient there.

        Every array is a stack: it has the sample as an extra first axis.
        """

    # What only some operators have.

    def macs(self, *inputs: Type) -> int:
        return 0

    def for_positions(self, cut: Cut) -> "Op | None":
        """The same work for only some positions along an axis. None if it cannot."""
        in_place = Relocation({axis: (axis,) for axis in range(len(cut.shape))}, cut.shape)
        return self.on_axes(in_place) if cut.is_kept else None

    @property
    def has_weights(self) -> bool:
        """It holds learned weights that a quantizer rounds."""
        return False

    @property
    def needs_exact_values(self) -> bool:
        """It decides by thresholds: the least rounding may change its result, and NaN has a way."""
        return False

    @property
    def subgraphs(self) -> "tuple[Graph, ...]":
        return ()

    @property
    def formula(self) -> Expr | None:
        """What it evaluates at each position."""
        return None

    @property
    def output_range(self) -> tuple[float, float]:
        """Of the first output, whatever the inputs."""
        return -math.inf, math.inf

    # For operators whose effect keeps values.

    def operands(self, inputs: Sequence[Input]) -> Sequence[Input]:
        """The leading inputs, which give values. Any others give positions."""
        return inputs

    @property
    def fills(self) -> tuple[float, ...]:
        """The numbers of its own that may stand among the outputs."""
        return ()

    def carrying(self, dtype: DType, fills: Sequence[float]) -> "Op":
        """The same move or selection, for values of another type and with other `fills`."""
        return self

    @property
    def label(self) -> str:
        """What tables call it."""
        return type(self).__name__


@stored_as("Origin", "name onnx_nodes positions")
@dataclass(frozen=True)
class Origin:
    """Where a node came from: its name in tables and the ONNX nodes that it computes."""

    name: str
    onnx_nodes: tuple[str, ...] = ()
    positions: str = ""
    """In a stream, what each call computes: new, edge, new+edge or whole. A copy is history."""

    def merged(self, other: "Origin") -> "Origin":
        return replace(self, onnx_nodes=tuple(dict.fromkeys(self.onnx_nodes + other.onnx_nodes)))


@stored_as("Node", "op inputs outputs origin")
@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origin: Origin

    def __post_init__(self) -> None:
        # A node and its outputs point at each other, so building the one finishes the others.
        for tensor in self.outputs:
            if tensor.producer is None:
                object.__setattr__(tensor, "producer", self)

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def macs(self) -> int:
        return self.op.macs(*(tensor.type for tensor in self.inputs))

    @cached_property
    def axis_maps(self) -> list[AxisMap]:
        return self.op.axis_maps(*self.inputs)

    @cached_property
    def row_work(self) -> RowWork:
        return self.op.row_work(*self.inputs)

    @property
    def operands(self) -> Sequence[Tensor]:
        return self.op.operands(self.inputs)

    @property
    def is_movement(self) -> bool:
        """Each output is a fill, or a copy of an element whose place is known beforehand."""
        positions = self.inputs[len(self.operands) :]
        return self.op.effect is Effect.MOVES and all(x.data is not None for x in positions)


Readers = Mapping[Tensor, Sequence[Node | None]]
"""As `Graph.readers` gives them."""


@stored_as("Graph", "inputs nodes outputs")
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
