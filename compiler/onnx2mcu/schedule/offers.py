"""The ways to run a layer that are worth a look, each with its price in cycles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from onnx2mcu.backend import families
from onnx2mcu.backend.kernel import Family, Kernel, Request
from onnx2mcu.backend.plain import fused_map
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.ops import Elementwise, FusedConv, Reshape
from onnx2mcu.ir.plan import WORD
from onnx2mcu.ir.rows import window_of, work_rows
from onnx2mcu.schedule.halves import HAND_OVER, halved, side_by_side
from onnx2mcu.targets import Placement, Target, Work, computing, traffic, waiting

_MOST_CALLS = 256
"""For each layer: a streamed group's calls are a table in flash."""
_CALL = Work(instructions=30, loads=8, branches=3)
"""Into a layer's function and out again."""


@dataclass(frozen=True, eq=False)
class Offer:
    """A kernel, called for so many rows at a time."""

    kernel: Kernel
    step: int
    work: Work
    """The kernel's, with all that the backend puts around it."""
    cycles: float
    crowded_work: Work
    crowded_cycles: float
    """When other layers push its constants out of the cache between its calls."""

    @property
    def scratch(self) -> int:
        return self.kernel.needs.scratch


Menu = Sequence[Offer]
"""Offers of one step, fastest first. Each needs less scratch than the one before."""


def crowd_each_other(offers: Sequence[Offer], target: Target) -> bool:
    """Layers that take turns, and whose constants don't fit the cache together."""
    constants = sum(offer.work.flash_bytes for offer in offers)
    return len(offers) > 1 and target.cache is not None and constants > target.cache.size


def uncrowded(menus: Sequence[Menu], target: Target) -> list[Offer] | None:
    """Where the fastest offers crowd each other, slower ones with fewer constants that don't."""
    chosen = [menu[0] for menu in menus]
    if not crowd_each_other(chosen, target) or crowd_each_other(
        [min(menu, key=lambda offer: offer.work.flash_bytes) for menu in menus], target
    ):
        return None
    while crowd_each_other(chosen, target):
        swaps = (
            ((other.cycles - own.cycles) / saved, place, other)
            for place, (own, menu) in enumerate(zip(chosen, menus, strict=True))
            for other in menu
            if (saved := own.work.flash_bytes - other.work.flash_bytes) > 0
        )
        _, place, cheapest = min(swaps, key=lambda swap: swap[0])
        chosen[place] = cheapest
    return chosen


def _menu(offers: Iterable[Offer]) -> Menu:
    menu: list[Offer] = []
    for offer in sorted(offers, key=lambda offer: (offer.cycles, offer.scratch)):
        if not menu or offer.scratch < menu[-1].scratch:
            menu.append(offer)
    return menu


def _step(node: Node, wanted: int) -> int:
    rows = work_rows(node)
    return min(max(wanted, -(-rows // _MOST_CALLS)), rows)


def _suits(kernel: Kernel, request: Request) -> bool:
    multiple = kernel.needs.channel_multiple
    return multiple == 1 or not (request.x.shape[-1] % multiple or request.y.shape[-1] % multiple)


def _finished_by(finish: Kernel, kernel: Kernel) -> Kernel:
    needs = kernel.needs._replace(align=max(kernel.needs.align, finish.needs.align))
    return replace(kernel, finish=finish, needs=needs)


class Offers:
    """The planner asks about a node many times, so each answer is worked out once."""

    def __init__(
        self,
        target: Target,
        placement: Placement,
        family: Family = families.candidates,
        cores: int = 1,
        runs: int = 1,
    ) -> None:
        self.target, self.placement, self.family = target, placement, family
        self.cores, self.runs = cores, runs
        self._alone: dict[Node, list[Menu]] = {}
        self._fused = cache(lambda *asked: fused_map(*asked).work(target))
        self._streamed: dict[tuple[Node, int], Menu] = {}

    def repeated(self, runs: int) -> "Offers":
        """For layers that run so many times over while their constants stay in the cache."""
        return Offers(self.target, self.placement, self.family, self.cores, self.runs * runs)

    def _price(self, work: Work) -> float:
        return computing(work, self.target) + waiting(work, self.target, self.placement) / self.runs

    def alone(self, node: Node) -> list[Menu]:
        """For a layer that is a stage of its own. The fastest menu is the first.

        A shorter step lets the output reach further into the input.
        """
        if node not in self._alone:
            self.provide(node, self._kernels(node, work_rows(node)))
        return self._alone[node]

    def provide(self, node: Node, kernels: Iterable[Kernel]) -> None:
        by_step: dict[int, list[Offer]] = {}
        for kernel in kernels:
            for offer in self._short_and_whole(node, kernel):
                by_step.setdefault(offer.step, []).append(offer)
        menus = map(_menu, by_step.values())
        self._alone[node] = sorted(menus, key=lambda menu: menu[0].cycles)

    def streamed(self, node: Node, most_rows: int) -> Menu:
        """For a layer that takes turns with others. No turn is longer than full speed needs."""
        step = _step(node, min(most_rows, self.alone(node)[0][0].kernel.needs.rows))
        if (node, step) not in self._streamed:
            offers = (self._offer(node, kernel, step) for kernel in self._kernels(node, step))
            self._streamed[node, step] = _menu(offers)
        return self._streamed[node, step]

    def _short_and_whole(self, node: Node, kernel: Kernel) -> list[Offer]:
        """Its least step at full speed; and one call for all, if that spares the cache."""
        short = self._offer(node, kernel, _step(node, kernel.needs.rows))
        whole = self._offer(node, kernel, work_rows(node))
        drawn = [traffic(offer.work, self.target, self.placement) for offer in (short, whole)]
        return [short, whole] if drawn[1] < drawn[0] else [short]

    def _kernels(self, node: Node, rows: int) -> list[Kernel]:
        op, inputs = node.op, node.inputs
        if isinstance(op, Reshape):
            return [Kernel("view", work=Work())]
        if isinstance(op, FusedConv):
            op, inputs = op.conv, inputs[:1]
        if window_of(node) and work_rows(node) == 1:
            rows = node.output.shape[1]  # Each image of a batch is one call.
        request = Request(op, inputs, node.outputs, self.target, rows)
        ask = partial(self._for_one_core, node)
        kernels = ask(request)
        if self.cores == 2 and min(computing(k.work, self.target) for k in kernels) > HAND_OVER:
            kernels += halved(node, request, ask)
        return kernels

    def _for_one_core(self, node: Node, request: Request) -> list[Kernel]:
        kernels = [kernel for kernel in self.family(request) if _suits(kernel, request)]
        if finish := self._finish(node, request):
            return [_finished_by(finish, kernel) for kernel in kernels]
        return kernels

    def _finish(self, node: Node, request: Request) -> Kernel | None:
        """The best vector loop for a FusedConv's expression, if it beats the plain loop."""
        if not isinstance(node.op, FusedConv) or request.channels or node.output.shape[0] > 1:
            return None
        inputs = node.output, *node.inputs[1:]
        offered = self.family(replace(request, op=Elementwise(node.op.expr), inputs=inputs))
        # Vector loops are those that ask for alignment.
        simple = [k for k in offered if k.needs.align > WORD and not k.needs.scratch]
        best = min(simple, key=lambda kernel: self._price(kernel.work), default=None)
        return (
            best
            if best and self._price(best.work) < self._price(self._fused(node.op, node))
            else None
        )

    def _offer(self, node: Node, kernel: Kernel, step: int) -> Offer:
        images = node.output.shape[0] if window_of(node) else 1
        calls = -(-work_rows(node) // step)
        work = replace(images * kernel.work, sweeps=images * max(kernel.work.sweeps, calls))
        if isinstance(node.op, FusedConv):
            finish = (kernel.halves or (kernel,))[0].finish
            work += finish.work if finish else images * self._fused(node.op, node)
        work += calls * _CALL
        if kernel.halves:
            work = side_by_side(work, kernel, work_rows(node), step, self.target)
        crowded = replace(work, evictions=calls - 1)
        return Offer(kernel, step, work, self._price(work), crowded, self._price(crowded))
