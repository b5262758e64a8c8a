"""What kernels ask of the arena, and the plan that answers them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import State

ARENA_ALIGN = 8
"""The least. A kernel can ask for more."""
WORD = 4
"""Every tensor starts on a word, or on its element size if that is more."""


class Halving(NamedTuple):
    """How two cores share each call of a kernel."""

    channel: int | None
    """The first output channel of the second core. If None, it takes the later half of the rows."""
    scratch: tuple[range, range]
    """Each core's bytes of the kernel's scratch."""

    def rows(self, first: int, last: int) -> tuple[range, range]:
        if self.channel is not None:
            return range(first, last), range(first, last)
        middle = last - (last - first) // 2
        return range(first, middle), range(middle, last)


class Needs(NamedTuple):
    scratch: int = 0
    """Bytes that one call may use. They don't last until the next."""
    rows: int = 1
    """The fewest rows for each call at full speed. The output may overlap the input from so far."""
    align: int = WORD
    """Its operands in the arena and its scratch start on a multiple of this."""
    channel_multiple: int = 1
    """It runs only where the channels of its first input and output are a multiple of this."""
    overread: int = 0
    """Bytes past the end of an input or of its scratch that it may load, but makes no use of."""
    halving: Halving | None = None


class Call(NamedTuple):
    node: Node
    first: int
    last: int


@dataclass(frozen=True)
class Stage:
    """One layer, or a group of layers that take turns over their rows. A view has no calls."""

    nodes: tuple[Node, ...]
    calls: tuple[Call, ...]
    most_rows: Mapping[Node, int]
    """What each node's kernel was chosen for."""
    needs: Mapping[Node, Needs]


class Place(NamedTuple):
    offset: int
    ring: int | None = None
    """If set, only so many rows are held, and row r is at r % ring."""


class Extent(NamedTuple):
    """A range of the arena, in use from one stage to another; -1 is before the first."""

    owner: Tensor | Node
    kind: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Plan:
    graph: Graph
    states: tuple[State, ...]
    """After the last stage, each of these outputs is copied to its input."""
    stages: tuple[Stage, ...]
    places: Mapping[Tensor, Place]
    scratch: Mapping[Node, int]
    """The offset of a kernel's scratch. A Scan's is the arena of its body."""
    size: int
    align: int
    extents: tuple[Extent, ...]
    bodies: Mapping[Node, "Plan"] = field(default_factory=dict)
