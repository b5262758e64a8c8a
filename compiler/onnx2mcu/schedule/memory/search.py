"""Chooses which runs of layers to stream, and each layer's kernel, for a limit on RAM.

Each candidate run starts with a cheap, hopeful estimate of its tensors' RAM, and what the limit
leaves over goes to its kernels' scratch. Dynamic programming picks the best partition, its runs
are laid out for their true RAM, and that repeats until nothing changes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import State
from onnx2mcu.ir.ops import Reshape
from onnx2mcu.ir.rows import height, row_bytes, window_of, work_rows
from onnx2mcu.schedule.memory.arrangement import StageChoice, tensor_bytes
from onnx2mcu.schedule.memory.views import origin_of
from onnx2mcu.schedule.offers import Menu, Offer, Offers, crowd_each_other, uncrowded

_LONGEST_RUN = 48
_ROWS_PER_CALL = (1, 2, 4, 16)
_ROUNDS = 120
_RING_COST = 1.01
"""Finding rows in a ring costs a little even at full speed."""


class Proposal(NamedTuple):
    groups: tuple[StageChoice, ...]
    cycles: float
    peak: int
    """The RAM of its largest stage. Gaps between buffers can make the arena larger."""
    runs: tuple["_Run", ...]


@dataclass(eq=False)
class _Run:
    start: int
    stop: int
    menus: tuple[Menu, ...]
    ram: int
    """Without scratch, which its layers share."""
    least_scratch: int
    measured: bool = False


_Score = tuple[float, float]
"""Of a run, or of all runs up to some node: the bytes over the limit, and the cycles."""


def _least_ring(node: Node, step: int) -> int:
    """The ring under a window that keeps rows from one call to the next."""
    window, x = window_of(node), node.inputs[0]
    if window is None or window.span[0] <= window.strides[0]:
        return 0
    return min((step - 1) * window.strides[0] + window.span[0], height(x)) * row_bytes(x)


class Search:
    """It knows single layers at first. `allow_streaming` adds the longer runs."""

    def __init__(self, graph: Graph, states: Sequence[State], offers: Offers) -> None:
        self.graph, self.nodes, self.offers = graph, graph.nodes, offers
        count = len(self.nodes)
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.last_use = {origin_of(x): i for i, node in enumerate(self.nodes) for x in node.inputs}
        for tensor in (*graph.outputs, *(graph.inputs[state.input] for state in states)):
            self.last_use[origin_of(tensor)] = count
        change = [0] * (count + 2)
        for tensor, last in self.last_use.items():
            if tensor.data is None:
                change[self._birth(tensor) + 1] += tensor.arena_bytes
                change[last + 1] -= tensor.arena_bytes
        self.live_before = list(accumulate(change))
        self.ending_at = [
            [_Run(i, i + 1, (menu,), 0, menu[-1].scratch) for menu in offers.alone(node)]
            for i, node in enumerate(self.nodes)
        ]
        for runs in self.ending_at:
            for run in runs:
                self._measure(run)

    def _birth(self, tensor: Tensor) -> int:
        return self.position[tensor.producer] if tensor.producer else -1

    def allow_streaming(self, ceiling: int) -> None:
        """No run that needs `ceiling` bytes or more is of interest."""
        for stop, runs in enumerate(self.ending_at, 1):
            found = (r for rows in _ROWS_PER_CALL for r in self._streams(stop, rows, ceiling))
            runs += {tuple(map(id, run.menus)): run for run in found}.values()

    def _streams(self, stop: int, most_rows: int, ceiling: int) -> list[_Run]:
        runs: list[_Run] = []
        menus: tuple[Menu, ...] = ()
        rings, inside, scratch = dict[Tensor, int](), 0, 0
        for start in range(stop - 1, max(stop - _LONGEST_RUN, 0) - 1, -1):
            node = self.nodes[start]
            if work_rows(node) == 1 or inside >= ceiling:
                break
            menu = self.offers.streamed(node, most_rows)
            menus, scratch = (menu, *menus), max(scratch, menu[-1].scratch)
            if self.last_use[node.output] < stop:
                inside += rings.get(node.output, 0)
            rings[node.inputs[0]] = _least_ring(node, menu[0].step)
            ram = inside + max(self.live_before[start], self.live_before[stop])
            if start < stop - 1 and ram < ceiling:
                runs.append(_Run(start, stop, menus, ram, scratch))
        return runs

    def _group(self, run: _Run, limit: float, granted: int = 0) -> StageChoice:
        """The fastest kernels whose scratch fits, or adds nothing to what must be."""
        room = max(limit - run.ram, run.least_scratch, granted)
        menus = [[offer for offer in menu if offer.scratch <= room] for menu in run.menus]
        chosen = [menu[0] for menu in menus]
        if leaner := uncrowded(menus, self.offers.target):
            chosen = min(chosen, leaner, key=self._cycles)
        return StageChoice(self.nodes[run.start : run.stop], tuple(chosen))

    def _cycles(self, offers: Sequence[Offer]) -> float:
        if len(offers) == 1:
            return offers[0].cycles
        crowded = crowd_each_other(offers, self.offers.target)
        return _RING_COST * sum(o.crowded_cycles if crowded else o.cycles for o in offers)

    def _measure(self, run: _Run) -> None:
        """Lays the run out as a graph of its own, beside whatever just waits for it to end."""
        group, run.measured = self._group(run, 0), True
        if isinstance(group.nodes[0].op, Reshape):
            run.ram = self.live_before[run.start]
            return
        used = dict.fromkeys(
            x for n in group.nodes for x in (*n.inputs, *n.outputs) if x.data is None
        )
        inputs = tuple(x for x in used if self._birth(x) < run.start)
        outputs = tuple(x for x in used if self.last_use.get(origin_of(x), -1) >= run.stop)
        waiting = self.live_before[run.start] - sum(
            x.arena_bytes for x in set(map(origin_of, inputs))
        )
        run.ram = waiting + tensor_bytes(Graph(inputs, group.nodes, outputs), group)

    def _partition(self, score_of: Callable[[_Run], _Score], only_measured: bool) -> list[_Run]:
        scores: list[_Score] = [(0, 0)]
        chosen: list[_Run] = []
        for runs in self.ending_at:
            best, least = runs[0], (math.inf, math.inf)
            for run in runs:
                if run.measured or not only_measured:
                    (over, cycles), (own_over, own_cycles) = scores[run.start], score_of(run)
                    if (score := (max(over, own_over), cycles + own_cycles)) < least:
                        best, least = run, score
            chosen.append(best)
            scores.append(least)
        partition = chosen[-1:]
        while partition and partition[-1].start:
            partition.append(chosen[partition[-1].start - 1])
        return partition[::-1]

    def fastest_within(self, limit: float) -> Proposal:
        """Where nothing meets the limit, it goes over by as little as it can."""
        known: dict[_Run, _Score] = {}

        def score_of(run: _Run) -> _Score:
            if run not in known:
                over = max(run.ram + run.least_scratch - limit, 0)
                known[run] = over, self._cycles(self._group(run, limit).offers)
            return known[run]

        for _ in range(_ROUNDS):
            hopes = [run for run in self._partition(score_of, False) if not run.measured]
            if not hopes:
                break
            for run in hopes:
                self._measure(run)
                del known[run]
        return self._proposal(self._partition(score_of, True), limit)

    def with_more_scratch(self, proposal: Proposal) -> Iterator[Proposal]:
        """The same runs, ever faster. Scratch often fits for nothing where a ring is idle."""
        sizes = {offer.scratch for run in proposal.runs for menu in run.menus for offer in menu}
        limit, cycles = proposal.peak, proposal.cycles
        for granted in sorted(sizes):
            if (faster := self._proposal(proposal.runs, limit, granted)).cycles < cycles:
                cycles = faster.cycles
                yield faster

    def _proposal(self, runs: Sequence[_Run], limit: float, granted: int = 0) -> Proposal:
        groups = {run: self._group(run, limit, granted) for run in runs}
        sizes = (run.ram + max(o.scratch for o in g.offers) for run, g in groups.items())
        cycles = sum(self._cycles(group.offers) for group in groups.values())
        return Proposal(tuple(groups.values()), cycles, max(sizes, default=0), tuple(runs))
