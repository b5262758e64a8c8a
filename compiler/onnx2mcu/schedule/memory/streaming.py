"""Chooses which runs of layers to stream.

Each candidate run starts with a cheap, hopeful estimate of its RAM. Dynamic programming picks the
best partition, its runs are laid out for their true RAM, and that repeats until nothing changes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.model import State
from onnx2mcu.ir.ops import Reshape
from onnx2mcu.ir.plan import NeedsOf
from onnx2mcu.ir.rows import height, row_bytes, window_of, work_rows
from onnx2mcu.schedule.memory.layout import Group, lay_out, streamed_step
from onnx2mcu.schedule.memory.views import origin_of

_LONGEST_RUN = 48
_ROWS_PER_CALL = (1, 2, 4, 16)
_ROUNDS = 120


@dataclass
class _Run:
    start: int
    stop: int
    most_rows: int
    slowdown: float
    ram: int
    measured: bool = False


_Score = tuple[float, float]
_Scorer = Callable[[_Score, _Run], _Score]


class StreamingSearch:
    def __init__(self, graph: Graph, states: Sequence[State], needs: NeedsOf, ceiling: int) -> None:
        """No run that needs `ceiling` bytes or more is of interest."""
        self.nodes, self.needs = graph.nodes, needs
        count = len(self.nodes)
        self.position = {node: index for index, node in enumerate(self.nodes)}
        self.last_use = {origin_of(x): i for i, node in enumerate(self.nodes) for x in node.inputs}
        for tensor in (*graph.outputs, *(graph.inputs[state.input] for state in states)):
            self.last_use[origin_of(tensor)] = count
        change = [0] * (count + 2)
        for tensor, last in self.last_use.items():
            if tensor.data is None:
                change[self._birth(tensor) + 1] += tensor.nbytes
                change[last + 1] -= tensor.nbytes
        self.live_before = list(accumulate(change))
        self.ending_at = [self._runs_ending_at(stop, ceiling) for stop in range(1, count + 1)]

    def _birth(self, tensor: Tensor) -> int:
        return self.position[tensor.producer] if tensor.producer else -1

    def _slowdown(self, node: Node, most_rows: int) -> float:
        """Short calls cost up to a quarter more, and a ring costs a little even at full speed."""
        full = self.needs(node, work_rows(node)).rows
        lost = max(0.0, 1 - streamed_step(node, most_rows, self.needs) / full)
        return (node.macs + node.output.size) * (0.01 + 0.25 * lost)

    def _least_ring(self, node: Node, most_rows: int) -> int:
        """The ring under a window that keeps rows from one call to the next."""
        window, x = window_of(node), node.inputs[0]
        if window is None or window.span[0] <= window.strides[0]:
            return 0
        step = streamed_step(node, most_rows, self.needs)
        return min((step - 1) * window.strides[0] + window.span[0], height(x)) * row_bytes(x)

    def _runs_ending_at(self, stop: int, ceiling: int) -> list[_Run]:
        runs = [_Run(stop - 1, stop, 1, 0, 0)]
        self._measure(runs[0])
        for most_rows in _ROWS_PER_CALL:
            slowdown, rings = 0.0, dict[Tensor, int]()
            inside = 0
            for start in range(stop - 1, max(stop - _LONGEST_RUN, 0) - 1, -1):
                node = self.nodes[start]
                if work_rows(node) == 1 or inside >= ceiling:
                    break
                slowdown += self._slowdown(node, most_rows)
                if self.last_use[node.output] < stop:
                    inside += rings.get(node.output, 0)
                rings[node.inputs[0]] = self._least_ring(node, most_rows)
                ram = inside + max(self.live_before[start], self.live_before[stop])
                if start < stop - 1 and ram < ceiling:
                    runs.append(_Run(start, stop, most_rows, slowdown, ram))
        return runs

    def _group(self, run: _Run) -> Group:
        return Group(self.nodes[run.start : run.stop], run.most_rows)

    def _measure(self, run: _Run) -> None:
        """Lays the run out as a graph of its own, beside whatever just waits for it to end."""
        group, run.measured = self._group(run), True
        if isinstance(group.nodes[0].op, Reshape):
            run.ram = self.live_before[run.start]
            return
        used = dict.fromkeys(
            x for n in group.nodes for x in (*n.inputs, *n.outputs) if x.data is None
        )
        inputs = tuple(x for x in used if self._birth(x) < run.start)
        outputs = tuple(x for x in used if self.last_use.get(origin_of(x), -1) >= run.stop)
        waiting = self.live_before[run.start] - sum(x.nbytes for x in set(map(origin_of, inputs)))
        alone = lay_out(Graph(inputs, group.nodes, outputs), (), [group], self.needs, views=True)
        run.ram = waiting + alone.size

    def _partition(self, extend: _Scorer, only_measured: bool) -> list[_Run]:
        scores: list[_Score] = [(0, 0)]
        chosen: list[_Run] = []
        for runs in self.ending_at:
            usable = (run for run in runs if run.measured or not only_measured)
            chosen.append(best := min(usable, key=lambda run: extend(scores[run.start], run)))
            scores.append(extend(scores[best.start], best))
        partition = chosen[-1:]
        while partition and partition[-1].start:
            partition.append(chosen[partition[-1].start - 1])
        return partition[::-1]

    def _best(self, extend: _Scorer) -> list[_Run]:
        for _ in range(_ROUNDS):
            hopes = [run for run in self._partition(extend, False) if not run.measured]
            if not hopes:
                break
            for run in hopes:
                self._measure(run)
        return self._partition(extend, True)

    def least_ram(self) -> int:
        """About the lowest peak that any partition has."""

        def peak(score: _Score, run: _Run) -> _Score:
            ram = run.ram if run.most_rows == 1 else math.inf
            return max(score[0], ram), score[1] + run.slowdown

        return max((run.ram for run in self._best(peak)), default=0)

    def fastest_within(self, limit: int) -> list[Group]:
        def cost(score: _Score, run: _Run) -> _Score:
            return max(score[0], run.ram - limit), score[1] + run.slowdown

        return [self._group(run) for run in self._best(cost)]
