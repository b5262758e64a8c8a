"""What the cache can fetch for the next stage while one computes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from onnx2mcu.backend.program import Program
from onnx2mcu.ir.plan import Stage
from onnx2mcu.targets import Placement

_FEWEST_BYTES = 256
"""A few lines are fetched sooner than the calls are made."""


class Preload(NamedTuple):
    size: int
    pointer: str


def _constants(program: Program, stage: Stage, placement: Placement) -> Iterator[Preload]:
    for node in stage.nodes if placement.weights != "internal" else ():
        yield from (Preload(size, name) for name, size in program.layers[node].constants.items())


def _older_tensors(program: Program, now: Stage, coming: Stage) -> Iterator[Preload]:
    """Those that the stage in hand does not bring into the cache itself."""
    touched = {x for node in now.nodes for x in (*node.inputs, *node.outputs)}
    for x in (x for node in coming.nodes for x in node.inputs):
        is_in_arena = x.data is None and not x.by_address
        if is_in_arena and x not in touched and x.producer not in coming.nodes:
            yield Preload(x.arena_bytes, f"arena + {program.plan.places[x].offset}")


def preloads(program: Program, cache_bytes: int, placement: Placement) -> dict[int, Preload]:
    """By the number of each stage's last layer. The hardware takes one block at a time."""
    found = {}
    for now, coming in pairwise(stage for stage in program.plan.stages if stage.calls):
        blocks = list(_constants(program, coming, placement))
        if placement.arena == "psram":
            blocks += _older_tensors(program, now, coming)
        in_use = sum(block.size for block in _constants(program, now, placement))
        largest = max(blocks, default=Preload(0, ""))
        size = min(largest.size, cache_bytes // 2, cache_bytes - in_use)
        layer = program.layers[now.nodes[-1]]
        if size >= _FEWEST_BYTES and not layer.can_fail:  # It would return before the end.
            found[layer.index] = largest._replace(size=size)
    return found
