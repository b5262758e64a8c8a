"""Makes the IR's Scan of a loop's body, which is lowered among the nodes around it.

Work that is the same in each turn moves before the loop. Counters are worked out at compile time,
and what they pick from a tensor becomes a sequence. What remains is a cell like an LSTM's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx import limits
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.node import NotConstant
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Gather, Scan
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, UINT8, Array


def _reached(nodes: Sequence[Node], sources: Sequence[Tensor]) -> set[Tensor]:
    """The sources, and all that depends on any of them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


@dataclass(frozen=True)
class Turn:
    """The nodes of a body. They read tensors of the graph around it as they are."""

    nodes: Sequence[Node]
    before: Sequence[Tensor]
    """Each state as the turn finds it. One that never changes is its first value."""
    after: Sequence[Tensor]

    def counted(
        self, numbers: Sequence[Tensor], starts: Sequence[Tensor]
    ) -> tuple[list[int], set[Tensor]]:
        """The states that count, and all tensors that follow from them and `numbers` alone."""
        counters = [i for i, x in enumerate(starts) if x.data is not None and x.dtype != FLOAT]
        while True:
            known = {*numbers, *(self.before[i] for i in counters)}
            for node in self.nodes:
                if all(x in known or x.data is not None for x in node.inputs):
                    known.update(node.outputs)
            kept = [i for i in counters if self.after[i] in known or self.after[i].data is not None]
            if kept == counters:
                return counters, known
            counters = kept

    def values(
        self,
        starts: Sequence[Tensor],
        counters: Sequence[int],
        numbers: Mapping[Tensor, Sequence[Array] | Array],
        wanted: Sequence[Tensor],
    ) -> Iterator[list[Array]]:
        """Those of the `wanted` tensors, turn after turn."""
        inputs = [*numbers, *(self.before[i] for i in counters)]
        graph = Graph.of(inputs, self.nodes, [*(self.after[i] for i in counters), *wanted])
        held = [np.asarray(starts[i].data) for i in counters]
        for step in range(limits.MOST_TURNS + 1):
            limits.check_turns(step + 1)
            results = run_graph(graph, [np.asarray(x[step]) for x in numbers.values()] + held)
            held = results[: len(held)]
            yield results[len(held) :]

    def count(
        self, number: Tensor, starts: Sequence[Tensor], again: Tensor, most: int | None
    ) -> int:
        """The turns of a loop that goes on while `again` holds."""
        counters, known = self.counted([number], starts)
        if again.data is None and again not in known:
            raise NotConstant("when it stops depends on the model's input values")
        flags = self.values(starts, counters, {number: np.arange(limits.MOST_TURNS)}, [again])
        count = 0
        while most is None or count < most:
            count += 1
            if not next(flags)[0].all():
                break
        return count


class _Cell:
    """A Scan's body in the making."""

    def __init__(self, outer: OnnxBuilder) -> None:
        self.outer, self.builder = outer, outer.for_body()
        self.inner: dict[Tensor, Tensor] = {}
        self.riders: dict[Tensor, Tensor] = {}
        """A body sees nothing outside itself, so these ride along as unchanging states."""
        self.sequences: dict[Tensor, Tensor] = {}
        """The outer tensor behind each input that gets one step of it."""

    def feed(self, old: Tensor, sequence: Tensor) -> None:
        self.inner[old] = Tensor(*old.type)
        self.sequences[self.inner[old]] = sequence

    def read(self, old: Tensor) -> Tensor:
        if old.data is None and old not in self.inner:
            self.inner[old] = self.riders[old] = Tensor(*old.type)
        return self.inner.get(old, old)

    def add(self, node: Node) -> None:
        self.builder.origin = node.origin
        results = self.builder.add_all(node.op, *map(self.read, node.inputs))
        self.inner.update(zip(node.outputs, results, strict=True))

    def run(
        self, states: Mapping[Tensor, tuple[Tensor, Tensor]], items: Sequence[Tensor], count: int
    ) -> list[Tensor]:
        """`states` has the start and the next value of each. Gives their last, then the stacks."""
        ends = [self.read(after) for _, after in states.values()]
        stacked = list(map(self.read, items))
        used = self.builder.graph(*ends, *stacked).readers()
        sequences = {x: y for x, y in self.sequences.items() if x in used}
        sequences = sequences or {Tensor((), UINT8): self.outer.filled((count,), 0, UINT8)}
        held = [*map(self.read, states), *self.riders.values()]
        outputs = [*ends, *self.riders.values(), *stacked]
        body = Graph.of([*held, *sequences], self.builder.nodes, outputs)
        starts = [start for start, _ in states.values()]
        scan = Scan(body, len(held))
        results = self.outer.add_all(scan, *starts, *self.riders, *sequences.values())
        return [*results[: len(states)], *results[len(held) :]]


def scan_of(
    builder: OnnxBuilder,
    turn: Turn,
    count: int,
    starts: Sequence[Tensor],
    sequences: Mapping[Tensor, Tensor],
    items: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, and each of `items` stacked. The body reads the keys of `sequences`."""
    require(
        not any(x in builder.ledger.counted for node in turn.nodes for x in node.inputs),
        "its body reads rows whose number depends on the data",
    )
    if not count:
        return list(starts), [builder.filled((0, *x.shape), 0, x.dtype) for x in items]
    changing = [i for i, x in enumerate(starts) if turn.before[i] is not x]
    varying = _reached(turn.nodes, [*sequences, *(turn.before[i] for i in changing)])
    builder.nodes += [node for node in turn.nodes if node.outputs[0] not in varying]

    numbers = {x: y.data for x, y in sequences.items() if y.data is not None and y.dtype != FLOAT}
    counters, known = turn.counted(list(numbers), starts)
    counters, known = [i for i in counters if i in changing], known & varying
    nodes = [node for node in turn.nodes if node.outputs[0] in varying - known]
    read = [*(x for node in nodes for x in node.inputs), *turn.after, *items]
    wanted = [x for x in dict.fromkeys(read) if x in known]
    builder.ledger.spend(count * sum(x.size for x in wanted))
    rows = zip(
        range(count if wanted else 0), turn.values(starts, counters, numbers, wanted), strict=False
    )
    columns = zip(*(row for _, row in rows), strict=True)
    tables = dict(zip(wanted, map(np.stack, columns), strict=True))

    cell = _Cell(builder)
    for old, sequence in {**sequences, **{x: constant(y) for x, y in tables.items()}}.items():
        cell.feed(old, sequence)
    states = {turn.before[i]: (starts[i], turn.after[i]) for i in changing if i not in counters}
    cell.inner.update({x: Tensor(*x.type) for x in states})
    for node in nodes:
        data, *indices = node.inputs
        if isinstance(node.op, Gather) and data not in varying and indices[0] in tables:
            picked = builder.take(data, node.op.axis, tables[indices[0]])
            cell.feed(node.output, builder.move_axis(picked, node.op.axis, 0))
        else:
            cell.add(node)
    results = cell.run(states, items, count)

    last = dict(zip(states, results, strict=False))
    for i in counters:
        end = turn.after[i]
        last[turn.before[i]] = constant(tables[end][-1]) if end in tables else end
    return [last.get(x, x) for x in turn.before], results[len(states) :]
