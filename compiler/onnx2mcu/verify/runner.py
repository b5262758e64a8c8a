"""What `verify` needs of a place where the C runs: the host, an emulator or a board."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import Array

Calls = Iterable[Sequence[Array]]
"""The public inputs of each call, in order, after one reset."""
Replies = Generator[list[Array], None, None]
"""The public outputs of each call. Closing it stops the run."""


class RunFault(Exception):
    """The C did not build, crashed, hung or returned an error. `verify` calls it a difference."""


@dataclass(frozen=True)
class Difference:
    message: str
    """Whole sentences, which include the other fields."""
    sample: int | None = None
    layer: int | None = None
    """The first layer that differs, as the manifest numbers them."""
    layer_name: str | None = None


@dataclass
class Trace:
    """What the C held during one call."""

    tensors: dict[Tensor, Array] = field(default_factory=dict)
    """The states that it began with, and each layer's results unless they were streamed."""
    last_hook: int = -1
    outputs: list[Array] = field(default_factory=list)
    next_states: list[Array] = field(default_factory=list)
    fault: RunFault | None = None
    """What cut the call short, and ends the run."""


class ArenaSpan(NamedTuple):
    tensor: Tensor
    offset: int


def visible_at_hooks(folder: Folder) -> dict[int, list[ArenaSpan]]:
    """What can be seen in the arena at each hook."""
    spans: dict[int, list[ArenaSpan]] = {}
    for layer in folder.manifest["layers"]:
        results = folder.model.graph.nodes[layer["node"]].outputs
        spans.setdefault(int(layer["hook"]), []).extend(
            ArenaSpan(tensor, int(offset))
            for tensor, offset in zip(results, layer["offsets"], strict=True)
            if offset is not None
        )
    return spans


class Runner(ABC):
    """Only `invoke` is needed. `verify` does without what a runner cannot offer."""

    place: str
    """Where the C runs, for the user: "host", or the name of a core or a port."""
    fingerprint: str | None = None
    """The running C's NAME_FINGERPRINT, once it has answered."""

    @abstractmethod
    def invoke(self, calls: Calls) -> Replies:
        """NAME_invoke, on values as the arena holds them. Raises RunFault."""

    def run(self, calls: Calls) -> Replies | None:
        """NAME_run, on values in the ports' own types. Raises RunFault."""
        return None

    def trace(self, calls: Calls) -> Generator[Trace, None, None] | None:
        """As `invoke`, with a look at the arena after each layer."""
        return None
