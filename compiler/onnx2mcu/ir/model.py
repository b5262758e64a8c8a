"""A graph together with how the outside sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import Array, DType, Quant, Shape

Samples = Sequence[Sequence[Array]]
"""For each sample, one array for each port, in its shape and type. It may load them lazily."""


class LazySamples(Sequence[Sequence[Array]]):
    """Makes a sample when it is asked for. A slice is as lazy as the whole."""

    def __init__(self, sample_at: Callable[[int], Sequence[Array]], numbers: range) -> None:
        self._sample_at, self._numbers = sample_at, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Sequence[Array]: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Sequence[Array] | Samples:
        if isinstance(index, slice):
            return LazySamples(self._sample_at, self._numbers[index])
        return self._sample_at(self._numbers[index])


@stored_as("Frame", "pixels width height resize channel_order levels source")
@dataclass(frozen=True, eq=False)
class Frame:
    """A camera's picture, and how it becomes the ONNX graph's input `source`."""

    pixels: str
    width: int
    height: int
    resize: str
    channel_order: str
    levels: Array
    """[256, channels]: the input's value for each level of a pixel."""
    source: "Port"


@stored_as("Rows", "count axis box is_centred")
@dataclass(frozen=True)
class Rows:
    """An output's first axis whose length depends on the data. The spare rows are zero."""

    count: int
    """The position of the output that says how many are filled. Counts follow ONNX's outputs."""
    axis: int
    box: int | None = None
    """Where a box's four numbers start in a row. Only judges go by this."""
    is_centred: bool = False
    """They are its centre and size, and not two corners."""


@stored_as("Port", "name shape dtype quant channels_last frame rows is_count start classes")
@dataclass(frozen=True, eq=False)
class Port:
    """An argument of NAME_run. The graph's tensor has its shape, but maybe another type."""

    name: str
    shape: Shape
    dtype: DType
    """The ONNX graph's own type, float16 and float64 included."""
    quant: Quant | None = None
    """What the arena's integers stand for. It converts only where the two types differ."""
    channels_last: bool = False
    """The ONNX graph has the last axis of `shape` as its second."""
    frame: Frame | None = None
    rows: Rows | None = None
    is_count: bool = False
    """It counts another output's rows. It lies in the arena, but NAME_run does not take it."""
    start: Array | None = None
    """A state's first value, in the port's own type, where the model states one."""
    classes: tuple[str, ...] = ()
    """The strings that an int64 label stands for, or that name the columns of scores."""

    def to_stored(self, value: Array, stored: DType) -> Array:
        if self.quant is None or stored == self.dtype:
            return np.asarray(value, stored)
        return self.quant.quantize(np.asarray(value), stored)

    def from_stored(self, stored: Array) -> Array:
        if self.quant is not None and stored.dtype != self.dtype:
            stored = self.quant.dequantize(stored)
        with np.errstate(over="ignore"):
            return stored.astype(self.dtype)


@stored_as("State", "input output")
@dataclass(frozen=True)
class State:
    """An output that is the next call's input. Both ends have one type and one scale."""

    input: int
    output: int


@stored_as("History", "input output cursors cursor start")
@dataclass(frozen=True, eq=False)
class History(State):
    """A ring: its input is [slots, *chunk], and its output is the chunk that takes one slot."""

    cursors: int
    cursor: int
    """That element of the output `cursors` names the slot."""
    start: Array
    """What a reset puts into every slot."""


@stored_as("Stream", "input axis step length")
@dataclass(frozen=True)
class Stream:
    """An input of which each call takes `step` new positions, of a window of `length`."""

    input: int
    axis: int
    step: int
    length: int

    @property
    def calls_per_window(self) -> int:
        return -(-self.length // self.step)


@stored_as("Model", "graph inputs outputs states notices ending streams")
@dataclass(frozen=True, eq=False)
class Model:
    """Ports pair with the graph's inputs and outputs by position, the states' among them."""

    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...] = ()
    notices: tuple[str, ...] = ()
    """What the user should know about how the model was taken."""
    ending: Graph | None = None
    """What was added behind the ONNX graph's outputs, as it was before any pass."""
    streams: tuple[Stream, ...] = ()

    @property
    def public_inputs(self) -> list[int]:
        """The positions of the inputs that the caller gives."""
        kept = {state.input for state in self.states}
        return [index for index in range(len(self.inputs)) if index not in kept]

    @property
    def public_outputs(self) -> list[int]:
        kept = {state.output for state in self.states}
        return [index for index in range(len(self.outputs)) if index not in kept]

    @property
    def sample_ports(self) -> list[Port]:
        """The public inputs as samples hold them: a stream's are whole windows."""
        ports = {index: self.inputs[index] for index in self.public_inputs}
        for stream in self.streams:
            shape = list(ports[stream.input].shape)
            shape[stream.axis] = stream.length
            ports[stream.input] = replace(ports[stream.input], shape=tuple(shape))
        return list(ports.values())

    @property
    def own_states(self) -> list[State]:
        """Those of the original model, without the rings of a stream and their cursors."""
        cursors = {state.cursors for state in self.states if isinstance(state, History)}
        return [s for s in self.states if not isinstance(s, History) and s.output not in cursors]

    def start_of(self, state: State) -> Array:
        if isinstance(state, History):
            return np.broadcast_to(state.start, self.graph.inputs[state.input].shape)
        if (port := self.inputs[state.input]).start is not None:
            return port.to_stored(port.start, self.graph.inputs[state.input].dtype)
        return self.zeros_of(state.input)

    def next_of(self, state: State, held: Array, outputs: Sequence[Array]) -> Array:
        """What a call with those outputs leaves of a state."""
        if not isinstance(state, History):
            return outputs[state.output]
        ring = held.copy()
        ring[outputs[state.cursors][state.cursor]] = outputs[state.output]
        return ring

    def zeros_of(self, index: int) -> Array:
        """0.0 for an input, as the arena holds it."""
        port, tensor = self.inputs[index], self.graph.inputs[index]
        zeros = np.zeros(port.shape, np.float32)
        if port.quant is None:
            return zeros.astype(tensor.dtype)
        return port.quant.quantize(zeros, tensor.dtype)
