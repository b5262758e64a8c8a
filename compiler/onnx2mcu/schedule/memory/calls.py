"""The kernel calls of a stage, and which rows are alive at each of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.plan import Call
from onnx2mcu.ir.rows import (
    accumulates,
    bytes_passed,
    height,
    reads_in_one_piece,
    row_bytes,
    rows_read,
    rows_written,
    work_rows,
)


def interleave(steps: Mapping[Node, int], kept: Collection[Tensor]) -> list[Call]:
    """Calls that make each row just before it is first needed. `kept` tensors get all rows."""
    done = dict.fromkeys(steps, 0)
    calls: list[Call] = []

    def rows_ready(node: Node) -> int:
        return 0 if accumulates(node) and done[node] < work_rows(node) else done[node]

    def advance(node: Node) -> None:
        first, last = done[node], min(done[node] + steps[node], work_rows(node))
        for position, tensor in enumerate(node.inputs):
            needed = rows_read(node, position, first, last).stop
            while tensor.producer in done and rows_ready(tensor.producer) < needed:
                advance(tensor.producer)
        calls.append(Call(node, first, last))
        done[node] = last

    read = {tensor for node in steps for tensor in node.inputs}
    ends = [node for node in steps if read.isdisjoint(node.outputs)]
    for nodes in (ends, [node for node in steps if node.outputs[0] in kept]):
        while unfinished := [node for node in nodes if done[node] < work_rows(node)]:
            advance(min(unfinished, key=lambda node: done[node] / work_rows(node)))
    return calls


def _still_needed(calls: Sequence[Call], tensor: Tensor) -> list[range]:
    """For each call, the rows that it and all later calls read, with any gaps between them."""
    needed, hull = [], range(0)
    for node, first, last in reversed(calls):
        for position, operand in enumerate(node.inputs):
            if operand is tensor and (rows := rows_read(node, position, first, last)):
                hull = (
                    range(min(hull.start, rows.start), max(hull.stop, rows.stop)) if hull else rows
                )
        needed.append(hull)
    return needed[::-1]


def _passed(calls: Sequence[Call], tensor: Tensor) -> list[int]:
    """For each call, the bytes at the tensor's start that it and all later readers pass over."""
    passed = [
        bytes_passed(call.node, call.first) if tensor in call.node.inputs else tensor.nbytes
        for call in reversed(calls)
    ]
    return list(accumulate(passed, min))[::-1]


def _written_so_far(calls: Sequence[Call], tensor: Tensor) -> Iterator[range]:
    hull = range(0)
    for node, first, last in calls:
        if node is tensor.producer:
            rows = rows_written(node, tensor, first, last)
            hull = range(min(hull.start, rows.start), max(hull.stop, rows.stop)) if hull else rows
        yield hull


def ring_of(calls: Sequence[Call], tensor: Tensor, step: int) -> tuple[int, int]:
    """The rows that a tensor made and used up by `calls` must hold, and a bit for each such call.

    The ring is a whole number of its producer's steps, so no call wraps while it writes.
    """
    rows, busy = step, 0
    alive = zip(calls, _still_needed(calls, tensor), _written_so_far(calls, tensor), strict=True)
    for index, (call, needed, written) in enumerate(alive):
        held = written.stop - needed.start if needed else 0
        if held > 0 or call.node is tensor.producer:
            rows, busy = max(rows, held), busy | 1 << index
    return min(-(-rows // step) * step, height(tensor)), busy


def unsafe_distances(calls: Sequence[Call], old: Tensor, new: Tensor) -> tuple[int, int]:
    """The open range of (new's address - old's) at which `calls` destroy a row that they need."""
    low, high = old.nbytes, -new.nbytes
    alive = zip(
        _still_needed(calls, old), _passed(calls, old), _written_so_far(calls, new), strict=True
    )
    for needed, passed, written in alive:
        if needed and written:
            start = max(needed.start * row_bytes(old), passed)
            low = min(low, start - written.stop * row_bytes(new))
            high = max(high, needed.stop * row_bytes(old) - written.start * row_bytes(new))
    return low, high


def cut_at_wraps(calls: Sequence[Call], rings: Mapping[Tensor, int]) -> Iterator[Call]:
    for node, first, last in calls:
        sizes = [
            rings[x]
            for i, x in enumerate(node.inputs)
            if x in rings and reads_in_one_piece(node, i)
        ]
        cuts = [row for row in range(first + 1, last) if any(row % size == 0 for size in sizes)]
        yield from (Call(node, start, stop) for start, stop in pairwise([first, *cuts, last]))
