"""Orders independent branches for the lowest peak of live bytes, by a beam search."""

from bisect import insort
from dataclasses import dataclass, replace

from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.ops import Reshape
from onnx2mcu.schedule.memory.views import origin_of

# Both bound the work for each node, so the search stays linear in the graph.
_BEAM = 12
_CHOICES = 6


@dataclass(frozen=True)
class _Prefix:
    peak: int
    detours: int
    """How far it strays from the given order, which keeps chains together for streaming."""
    live: int
    done: int
    """A bit for each node."""
    ready: list[int]
    last: int = -1
    before: "_Prefix | None" = None


class _Search:
    def __init__(self, graph: Graph) -> None:
        nodes = graph.nodes
        number = {node: index for index, node in enumerate(nodes)}
        self.needs = [{number[x.producer] for x in n.inputs if x.producer} for n in nodes]
        self.followers: list[list[int]] = [[] for _ in nodes]
        self.reads = [{origin_of(x) for x in n.inputs if x.data is None} for n in nodes]
        self.writes = [
            0 if isinstance(n.op, Reshape) else sum(y.nbytes for y in n.outputs) for n in nodes
        ]
        # No order ever sets the bit of an output.
        self.readers: dict[Tensor, int] = {origin_of(y): 1 << len(nodes) for y in graph.outputs}
        for index in range(len(nodes)):
            for earlier in self.needs[index]:
                self.followers[earlier].append(index)
            for tensor in self.reads[index]:
                self.readers[tensor] = self.readers.get(tensor, 0) | 1 << index
        ready = [index for index, needs in enumerate(self.needs) if not needs]
        self.start = _Prefix(0, 0, sum(x.arena_bytes for x in graph.inputs), 0, ready)

    def extend(self, prefix: _Prefix, choice: int) -> _Prefix:
        ready = prefix.ready.copy()
        index = ready.pop(choice)
        done, live = prefix.done | 1 << index, prefix.live + self.writes[index]
        for follower in self.followers[index]:
            if all(done >> earlier & 1 for earlier in self.needs[follower]):
                insort(ready, follower)
        freed = sum(x.arena_bytes for x in self.reads[index] if not self.readers[x] & ~done)
        peak = max(prefix.peak, live)
        return _Prefix(peak, prefix.detours + choice, live - freed, done, ready, index, prefix)

    def best(self, choices: int) -> _Prefix:
        beam = [self.start]
        for _ in self.needs:
            longer = [self.extend(p, c) for p in beam for c in range(min(choices, len(p.ready)))]
            longer.sort(key=lambda prefix: (prefix.peak, prefix.detours))
            distinct: dict[int, _Prefix] = {}
            for prefix in longer:
                distinct.setdefault(prefix.done, prefix)
            beam = sorted(distinct.values(), key=lambda p: (p.peak, p.live))[:_BEAM]
        return beam[0]


def lowest_peak_order(graph: Graph) -> Graph:
    """The graph itself, unless another order is better."""
    search = _Search(graph)
    prefix = search.best(_CHOICES)
    if prefix.peak >= search.best(1).peak:
        return graph
    nodes = []
    while prefix.before is not None:
        nodes.append(graph.nodes[prefix.last])
        prefix = prefix.before
    return replace(graph, nodes=tuple(reversed(nodes)))
