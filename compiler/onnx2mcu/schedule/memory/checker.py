"""Proves that a plan overwrites no live byte, by playing it through.

It shares nothing with the planner but the kernels' promises. Every byte that a node computes gets
a number of its own. The checker tracks which numbers lie where in the arena, and every read must
find the numbers that the graph says it reads.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import Concat, Conv, Elementwise, FusedConv, Reshape, Slice
from onnx2mcu.ir.plan import ARENA_ALIGN, WORD, Call, Halving, Needs, Plan, Stage
from onnx2mcu.ir.rows import (
    accumulates,
    bytes_passed,
    reads_in_one_piece,
    row_bytes,
    rows_read,
    rows_written,
    work_rows,
)

_Pieces = list[tuple[int, int]]
"""Runs of bytes, each as its first number and its length."""


class UnsafePlan(Exception):
    """A fault in the planner. No code is written for such a plan."""


def _prove(holds: object, claim: str) -> None:
    if not holds:
        raise UnsafePlan(f"the memory plan is unsafe: {claim}")


def _part(pieces: _Pieces, start: int, length: int) -> Iterator[tuple[int, int]]:
    for number, size in pieces:
        taken = min(size, start + length) - max(start, 0)
        if taken > 0:
            yield number + max(start, 0), taken
        start -= size


def _apart(these: list[range], those: list[range]) -> bool:
    return all(max(a.start, b.start) >= min(a.stop, b.stop) for a in these for b in those)


class _Arena:
    """Consecutive ranges. In each, a byte's number is its address plus the range's shift."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.starts = [0]
        self.shifts: list[int | None] = [None]

    def write(self, address: int, length: int, number: int | None) -> None:
        end = address + length
        _prove(address >= 0 and end <= self.size, "a write leaves the arena")
        left, right = bisect_left(self.starts, address), bisect_right(self.starts, end)
        shift = None if number is None else number - address
        self.shifts[left:right] = [shift, self.shifts[right - 1]]
        self.starts[left:right] = [address, end]

    def holds(self, address: int, length: int, number: int) -> bool:
        left = bisect_right(self.starts, address) - 1
        right = bisect_left(self.starts, address + length)
        return address >= 0 and set(self.shifts[left:right]) == {number - address}


class _Replay:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.arena = plan, _Arena(plan.size)
        self.content: dict[Tensor, _Pieces] = {}
        self.numbered = 0
        self.accumulated: dict[Node, int] = {}

    def _number(self, tensor: Tensor) -> None:
        self.content[tensor] = [(self.numbered, tensor.nbytes)]
        self.numbered += tensor.nbytes

    def _spans(self, tensor: Tensor, rows: range | None) -> Iterator[tuple[int, int, int]]:
        """The address, length and first number of each run of bytes in some rows, or in all."""
        (offset, ring), size = self.plan.places[tensor], row_bytes(tensor)
        _prove(offset % max(WORD, tensor.dtype.itemsize) == 0, "a tensor is misaligned")
        if tensor.by_address:
            runs = [(offset, 0, tensor.arena_bytes)]
        elif rows is None:
            _prove(ring is None, "a ring is used as a whole tensor")
            runs = [(offset, 0, tensor.nbytes)]
        elif ring is None:
            runs = [(offset + rows.start * size, rows.start * size, len(rows) * size)]
        else:
            runs = [(offset + row % ring * size, row * size, size) for row in rows]
        for address, start, length in runs:
            for number, taken in _part(self.content[tensor], start, length):
                yield address, taken, number
                address += taken

    def _write(self, tensor: Tensor, rows: range | None = None) -> None:
        for span in self._spans(tensor, rows):
            self.arena.write(*span)

    def _expect(self, tensor: Tensor, rows: range | None, reader: str, passed: int = 0) -> None:
        """The first `passed` bytes of those rows are not read."""
        for address, length, number in self._spans(tensor, rows) if tensor.data is None else ():
            cut, passed = min(passed, length), max(passed - length, 0)
            intact = cut == length or self.arena.holds(address + cut, length - cut, number + cut)
            _prove(intact, f"{reader} would find its values overwritten")

    def _expect_one_piece(self, tensor: Tensor, rows: range) -> None:
        ring = self.plan.places[tensor].ring if tensor.data is None else None
        wraps = ring is not None and rows and rows[0] // ring != rows[-1] // ring
        _prove(not wraps, "a ring wraps inside a call")

    def _view(self, node: Node) -> _Pieces:
        op, x, y = node.op, node.inputs[0], node.output
        _prove(not x.by_address, "a view is of the caller's memory")
        if isinstance(op, Slice):
            strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.rank)]
            axes = list(zip(op.starts, op.steps, op.shape, strides, strict=True))
            first = sum(start * stride for start, _, _, stride in axes)
            reach = [(count - 1) * step * stride for _, step, count, stride in axes]
            _prove(min(reach) >= 0 and sum(reach) + 1 == y.size, "a Slice with gaps is a view")
            return list(_part(self.content[x], first * x.dtype.itemsize, y.nbytes))
        end_to_end = isinstance(op, Concat) and math.prod(y.shape[: op.axis]) == 1
        _prove(end_to_end or isinstance(op, Reshape), f"{op.label} is never run")
        return [piece for tensor in node.inputs for piece in self.content[tensor]]

    def _in_place(self, node: Node, x: Tensor) -> bool:
        """Each element is read just before the same bytes are written."""
        y = node.outputs[0]
        return (
            isinstance(node.op, Elementwise)
            and not x.by_address
            and self.plan.places.get(x) == self.plan.places[y]
            and (x.shape, x.nbytes) == (y.shape, y.nbytes)
        )

    def _call(self, call: Call, most_rows: int, needs: Needs) -> None:
        node, first, last = call
        name = f"layer {node.origin.name!r}"
        _prove(0 <= first < last <= min(work_rows(node), first + most_rows), f"{name} has bad rows")
        reads = [(x, rows_read(node, i, first, last)) for i, x in enumerate(node.inputs)]
        writes = [(y, rows_written(node, y, first, last)) for y in node.outputs]
        passed = bytes_passed(node, first)
        for position, (x, rows) in enumerate(reads):
            self._expect(x, rows, name, passed)
            self._expect_room(x, rows, needs)
            if reads_in_one_piece(node, position):
                self._expect_one_piece(x, rows)
        if accumulates(node):
            _prove(self.accumulated.get(node, 0) == first, f"{name} skips rows")
            self.accumulated[node] = last
            if first:
                self._expect(node.output, None, name)
        for y, rows in writes:
            self._expect_one_piece(y, rows)
            self._expect_room(y, rows, needs._replace(overread=0))
            self._write(y, rows)
        self._use_scratch(call, needs)
        if needs.halving:
            self._expect_no_race(call, needs.scratch, needs.halving, name)
        # A kernel may read and write in any order within a call.
        for x, rows in reads:
            if not self._in_place(node, x):
                self._expect(x, rows, name, passed)
        for y, rows in writes:
            self._expect(y, rows, name)

    def _bytes(self, tensors: Iterable[tuple[Tensor, range]]) -> list[range]:
        spans = (span for x, rows in tensors if x.data is None for span in self._spans(x, rows))
        return [range(address, address + length) for address, length, _ in spans]

    def _expect_no_race(self, call: Call, scratch: int, halving: Halving, name: str) -> None:
        """Neither core touches a byte that the other writes."""
        node, start = call.node, self.plan.scratch.get(call.node, 0)
        _prove(all(own.stop <= scratch for own in halving.scratch), f"{name} lacks scratch")
        _prove(not accumulates(node), f"both cores add to the output of {name}")
        reads, results, scratches = [], [], []
        for rows, own in zip(halving.rows(call.first, call.last), halving.scratch, strict=True):
            if not rows:
                return
            ends = rows.start, rows.stop
            inputs = enumerate(node.inputs)
            reads.append(self._bytes((x, rows_read(node, i, *ends)) for i, x in inputs))
            results.append(self._bytes((y, rows_written(node, y, *ends)) for y in node.outputs))
            scratches.append([range(start + own.start, start + own.stop)])
        if halving.channel is not None:
            is_cut = 0 < halving.channel < node.output.shape[-1]
            _prove(is_cut and isinstance(node.op, Conv | FusedConv), f"{name} has no such channels")
        for core, other in ((0, 1), (1, 0)):
            # Cut by channels, the cores write the same rows, but other bytes of each pixel.
            theirs = reads[other] + scratches[other] + results[other] * (halving.channel is None)
            _prove(_apart(results[core] + scratches[core], theirs), f"the cores race in {name}")

    def _expect_aligned(self, offset: int, align: int, what: str) -> None:
        _prove(offset % align == 0 and self.plan.align % align == 0, f"{what} is misaligned")

    def _expect_inside(self, end: int) -> None:
        _prove(end <= self.plan.size, "a kernel reads past the arena")

    def _expect_room(self, tensor: Tensor, rows: range, needs: Needs) -> None:
        if tensor.data is None:
            self._expect_aligned(self.plan.places[tensor].offset, needs.align, "an operand")
            for address, length, _ in self._spans(tensor, rows) if needs.overread else ():
                self._expect_inside(address + length + needs.overread)

    def _use_scratch(self, call: Call, needs: Needs) -> None:
        if body := self.plan.bodies.get(call.node):
            _prove(needs.scratch >= body.size and needs.align >= body.align, "a body lacks room")
        if needs.scratch:
            offset = self.plan.scratch.get(call.node, -1)
            _prove(offset >= 0, "a kernel has no scratch")
            self._expect_aligned(offset, max(ARENA_ALIGN, needs.align), "scratch")
            self._expect_inside(offset + needs.scratch + needs.overread)
            self.arena.write(offset, needs.scratch, None)

    def _stage(self, stage: Stage) -> None:
        for node in stage.nodes:
            if not stage.calls:
                self.content[node.output] = self._view(node)
                continue
            for tensor in node.outputs:
                self._number(tensor)
        for call in stage.calls:
            self._call(call, stage.most_rows[call.node], stage.needs[call.node])
        finished = (
            self.accumulated[n] == work_rows(n) for n in stage.nodes if n in self.accumulated
        )
        _prove(all(finished), "a sum is left unfinished")

    def run(self) -> None:
        graph = self.plan.graph
        for tensor in graph.inputs:
            self._number(tensor)
            self._write(tensor)
        for tensor in graph.inputs:
            self._expect(tensor, None, "the first layer")
        for stage in self.plan.stages:
            self._stage(stage)
        held = [graph.inputs[state.input] for state in self.plan.states]
        for tensor in held:
            self._expect(tensor, None, "a call after a failed one")
        for tensor in held:
            self.arena.write(self.plan.places[tensor].offset, tensor.nbytes, None)
        for tensor in graph.outputs:
            _prove(tensor.data is None or not tensor.size, "an output is not in the arena")
            self._expect(tensor, None, "the caller")


def check_plan(plan: Plan) -> None:
    _Replay(plan).run()
    for body in plan.bodies.values():
        check_plan(body)
