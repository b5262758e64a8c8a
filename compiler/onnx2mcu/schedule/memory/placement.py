"""Gives buffers their offsets. It sees only sizes, lifetimes and allowed overlaps."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.plan import ARENA_ALIGN


@dataclass(eq=False)
class Buffer:
    owner: Tensor | Node
    kind: str
    size: int
    align: int
    first: int
    last: int
    busy: int = -1
    """A bit for each call at which it is in use, if it lives within one stage."""
    overread: int = 0
    """So many bytes after it must lie in the arena too. They may hold anything."""


Overlaps = Mapping[tuple[Buffer, Buffer], tuple[int, int]]
"""For (older, newer), the open range of newer's offset - older's that is still forbidden."""

Offsets = dict[Buffer, int]
_Conflicts = Mapping[Buffer, list[tuple[Buffer, int, int]]]
_SEARCH_ROUNDS = 10
_MOST_NEIGHBOURS = 100


def _conflicts(buffers: Sequence[Buffer], overlaps: Overlaps) -> _Conflicts:
    found: dict[Buffer, list[tuple[Buffer, int, int]]] = {buffer: [] for buffer in buffers}
    alive: list[Buffer] = []
    for new in sorted(buffers, key=lambda buffer: buffer.first):
        alive = [old for old in alive if old.last >= new.first]
        for old in alive:
            low, high = overlaps.get((old, new), (-new.size, old.size))
            if old.busy & new.busy and low < high:
                found[new].append((old, low, high))
                found[old].append((new, -high, -low))
        alive.append(new)
    return found


def _first_free(start: int, align: int, forbidden: Sequence[tuple[int, int]]) -> int:
    offset = -(-start // align) * align
    for low, high in sorted(forbidden):
        if low < offset < high:
            offset = -(-high // align) * align
    return offset


def _fit(order: Sequence[Buffer], conflicts: _Conflicts, capacity: int | None = None) -> Offsets:
    """Each buffer goes as low as it can or, given a capacity, to the nearer end of that."""
    offsets: Offsets = {}
    for buffer in order:
        forbidden = [
            (offsets[other] + low, offsets[other] + high)
            for other, low, high in conflicts[buffer]
            if other in offsets
        ]
        offset = _first_free(0, buffer.align, forbidden)
        if capacity is not None and offset:
            top = capacity - buffer.size - buffer.overread
            highest = -_first_free(-top, buffer.align, [(-high, -low) for low, high in forbidden])
            if highest >= 0 and top - highest < offset:
                offset = highest
        offsets[buffer] = offset
    return offsets


def arena_align(buffers: Iterable[Buffer]) -> int:
    return max([ARENA_ALIGN, *(buffer.align for buffer in buffers)])


def arena_size(offsets: Offsets) -> int:
    end = max((offset + b.size + b.overread for b, offset in offsets.items()), default=0)
    return max(1, -(-end // ARENA_ALIGN)) * ARENA_ALIGN


_ORDERS: tuple[Callable[[Buffer], tuple[int, int]], ...] = (
    lambda buffer: (-buffer.size, buffer.first),
    lambda buffer: (buffer.first, -buffer.size),
    lambda buffer: (buffer.first - buffer.last, -buffer.size),
)


def _is_crowded(buffers: Sequence[Buffer]) -> bool:
    """So many live at once that work for each pair of them would be quadratic."""
    lasts = sorted(buffer.last for buffer in buffers)
    firsts = enumerate(sorted(buffer.first for buffer in buffers))
    pairs = sum(earlier - bisect_left(lasts, first) for earlier, first in firsts)
    return pairs > _MOST_NEIGHBOURS * len(buffers)


def _recycle(buffers: Sequence[Buffer]) -> Offsets:
    """Each buffer takes the smallest dead one's place that holds it, or else new bytes."""
    offsets: Offsets = {}
    taken: list[tuple[int, int, int]] = []
    free: list[tuple[int, int]] = []
    end, align = 0, arena_align(buffers)
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        while taken and taken[0][0] < buffer.first:
            insort(free, heappop(taken)[1:])
        size = -(-buffer.size // align) * align
        index = bisect_left(free, (size, 0))
        size, offsets[buffer] = free.pop(index) if index < len(free) else (size, end)
        end = max(end, offsets[buffer] + size)
        heappush(taken, (buffer.last, size, offsets[buffer]))
    return offsets


def place(buffers: Sequence[Buffer], overlaps: Overlaps) -> Offsets:
    """The smallest of several greedy placements."""
    if _is_crowded(buffers):
        return _recycle(buffers)
    conflicts = _conflicts(buffers, overlaps)
    orders = [sorted(buffers, key=key) for key in _ORDERS]
    best = min((_fit(order, conflicts) for order in orders), key=arena_size)
    too_small = max((buffer.size for buffer in buffers), default=0) - 1
    for _ in range(_SEARCH_ROUNDS):
        capacity = (too_small + arena_size(best)) // 2 // ARENA_ALIGN * ARENA_ALIGN
        if capacity <= too_small:
            break
        best = min([best, *(_fit(order, conflicts, capacity) for order in orders)], key=arena_size)
        if arena_size(best) > capacity:
            too_small = capacity
    return best
