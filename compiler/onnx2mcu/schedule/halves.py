"""Kernels whose every call is shared by two cores, by rows or by output channels.

To the planner such a kernel is one more offer: faster, with the scratch of both halves, and with
so many rows in a call that the hand-over pays.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.plan import ARENA_ALIGN, Halving, Needs
from onnx2mcu.ir.rows import accumulates, work_rows
from onnx2mcu.targets import Target, Work, computing

HAND_OVER = 6000
"""Cycles to wake the other core and be woken by it: two interrupts and two task switches."""
_BANDS = (1, 2, 4, 8)
"""The calls that a layer is offered in. With more, its output reaches further into its input."""
_CHANNEL_MULTIPLES = (16, 4, 1)
_MOST_SHARE = 0.6
"""Of the channels, that the first core may get so that the cut falls on a whole tile."""

Ask = Callable[[Request], Sequence[Kernel]]


def _joined(first: Needs, second: Needs, channel: int | None) -> Needs:
    align = max(first.align, second.align)
    unit = max(align, ARENA_ALIGN)
    start = -(-(first.scratch + first.overread) // unit) * unit if second.scratch else 0
    return Needs(
        max(first.scratch, start + second.scratch),
        max(first.rows, second.rows),
        align,
        math.lcm(first.channel_multiple, second.channel_multiple),
        max(first.overread, second.overread),
        Halving(channel, (range(first.scratch), range(start, start + second.scratch))),
    )


def _by_rows(request: Request, ask: Ask) -> Iterator[Kernel]:
    cache = request.target.cache
    for half in ask(replace(request, rows=-(-request.rows // 2))):
        if not half.can_fail:
            # With a cache each, the cores take as long as if one had to fetch everything again.
            work = replace(half.work, evictions=int(cache is not None and cache.per_core))
            needs, name = _joined(half.needs, half.needs, None), f"{half.label}, rows on two cores"
            yield Kernel("halves", work=work, needs=needs, name=name, halves=(half,))


def _channel_cut(conv: Conv) -> int | None:
    """The second core's first channel. The first core has no fewer."""
    channels = len(conv.weights)
    is_grouped = conv.groups > 1 and not conv.is_depthwise
    for multiple in (channels // conv.groups,) if is_grouped else _CHANNEL_MULTIPLES:
        if (cut := -(-channels // (2 * multiple)) * multiple) <= _MOST_SHARE * channels:
            return cut
    return None


def _by_channels(request: Request, ask: Ask) -> Iterator[Kernel]:
    if not isinstance(request.op, Conv) or (cut := _channel_cut(request.op)) is None:
        return
    firsts, seconds = (
        [half for half in ask(replace(request, channels=span)) if half.channels == span]
        for span in (range(cut), range(cut, request.y.shape[-1]))
    )
    seconds.sort(key=lambda half: computing(half.work, request.target))
    for first in firsts:
        alike = (
            half
            for half in seconds
            if half.needs.scratch <= first.needs.scratch and half.needs.rows <= first.needs.rows
        )
        if second := next(alike, None):
            yield Kernel(
                "halves",
                work=first.work + second.work,
                needs=_joined(first.needs, second.needs, cut),
                name=f"{first.label}, channels on two cores",
                halves=(first, second),
            )


def halved(node: Node, request: Request, ask: Ask) -> Iterator[Kernel]:
    """`ask` gives the kernels for one core."""
    rows = min(request.rows, work_rows(node))
    steps = {-(-rows // bands) for bands in _BANDS}
    if rows > 1 and not accumulates(node):
        for kernel in _by_rows(request, ask):
            least = min(2 * kernel.needs.rows, rows)
            yield from _in_steps(kernel, {min(step + step % 2, rows) for step in steps}, least)
    for kernel in _by_channels(request, ask):
        yield from _in_steps(kernel, steps, min(kernel.needs.rows, rows))


def _in_steps(kernel: Kernel, steps: set[int], least: int) -> Iterator[Kernel]:
    for step in sorted({max(step, least) for step in steps}):
        yield replace(kernel, needs=kernel.needs._replace(rows=step))


def side_by_side(work: Work, kernel: Kernel, rows: int, step: int, chip: Target) -> Work:
    """`work` is that of both halves, for a layer of `rows` in calls of `step`."""
    calls, rest = divmod(rows, step)
    if len(kernel.halves) == 1:
        shorter = (calls * (step // 2) + rest // 2) / rows
    else:
        each = [computing(half.work, chip) for half in kernel.halves]
        shorter = min(each) / sum(each)
    saved = shorter * computing(work, chip) - (calls + (rest > 0)) * HAND_OVER
    return replace(work, overlapped=saved)
