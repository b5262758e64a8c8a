"""Widens what must be widened, the cheapest remedy first, until the judge is content."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from onnx2mcu.ir.graph import Node
from onnx2mcu.judge import RIGHT, Verdict
from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated import float_choices as choices
from onnx2mcu.quantize.calibrated.calibration import Policy, calibrate
from onnx2mcu.quantize.calibrated.evidence import Evidence
from onnx2mcu.quantize.calibrated.precision import Planner, Precision
from onnx2mcu.quantize.calibrated.search import search
from onnx2mcu.quantize.calibrated.states import harmless_limits
from onnx2mcu.quantize.calibrated.trial import Trial, run_trial
from onnx2mcu.quantize.calibrated.unseen import unseen_verdict
from onnx2mcu.quantize.calibrated.workload import is_slow
from onnx2mcu.quantize.stacks import all_nodes

Mode = Literal["int8", "int16", "auto"]

_INT16_AIM = 35.0
"""Under this many dB, int16 is worth the remedies that cost little."""
_STATE_AIM = 50.0
_SPARE = 3.0
"""A widened model aims this many dB above the default goal, and half as far above a user's."""
_HELPS, _CLEARLY_HELPS = 1.0, 6.0
"""The dB that a remedy must gain where one is needed, and where the result is merely poor."""
_UNSEEN_SLACK = 2.0
"""The figure for unseen samples errs low, as it comes from a fit to fewer of them."""
_SMALL_LOSS = 6.0
"""Up to this many dB, a loss on unseen samples is met with more bits rather than more room."""
_HEADROOM = 8.0
_MARGIN = 1.5
_ROUNDS = 3
_SEARCH_TRIALS = 4
_FLOAT_SHARE, _FLOAT_MACS = 0.5, 1 << 20
"""Past both, so much would be in float that the model is not quantized in any useful sense."""


def _gain(before: Trial, after: Trial) -> float:
    """In dB. Of two bad parts, mending one counts."""
    common = min(len(before.verdict.findings), len(after.verdict.findings))
    old, new = (Verdict(trial.verdict.findings[:common]).overall for trial in (before, after))
    return new - old


class Remedies:
    def __init__(
        self,
        evidence: Evidence,
        mode: Mode,
        pins: Mapping[Node, str],
        goal: float,
        progress: Progress,
    ) -> None:
        self._evidence, self._pins, self._progress = evidence, pins, progress
        self.is_wary = evidence.is_thin and goal >= RIGHT.sqnr
        """Everything starts in int16, with more headroom."""
        self.mode = "int16" if self.is_wary else mode
        self._goal = goal
        self._planners: list[Planner] = []
        self._trials: dict[tuple[Planner, Precision], Trial] = {}
        floats = {node for node, kind in pins.items() if kind == "float"}
        limits = harmless_limits(evidence)
        needed = {*evidence.decisions.nodes, *choices.around_slow_states(evidence, limits)}
        floats |= needed - pins.keys()
        headroom = _HEADROOM if self.is_wary else 1
        self.plain = self._as_asked(Policy(frozenset(floats), headroom=headroom, limits=limits))
        """The mode's own result, with no remedy."""
        self.lacking = self.plain.verdict
        """The verdict on it that called for the remedies."""

    def _planner(self, policy: Policy) -> Planner:
        for planner in self._planners:
            if planner.known.policy == policy:
                return planner
        sensitivity = self._planners[0].known.sensitivity if self._planners else None
        known = calibrate(self._evidence, policy, sensitivity, self._progress)
        self._planners.append(Planner(known, self._pins))
        return self._planners[-1]

    def _attempt(self, planner: Planner, precision: Precision) -> Trial:
        if (planner, precision) not in self._trials:
            task = f"Quantizing, trial {len(self._trials) + 1}" if self._trials else "Quantizing"
            self._trials[planner, precision] = run_trial(
                planner, precision, self._goal, task, self._progress
            )
        return self._trials[planner, precision]

    def _as_asked(self, policy: Policy) -> Trial:
        planner = self._planner(policy)
        return self._attempt(planner, planner.widest if self.mode == "int16" else planner.usual)

    def _widest(self, policy: Policy) -> Trial:
        planner = self._planner(policy)
        return self._attempt(planner, planner.widest)

    def _cheapest(self, policy: Policy, aim: float) -> Trial:
        planner = self._planner(policy)
        if self.mode == "int16" or planner.too_coarse(aim):
            widest = self._widest(policy)
            if self.mode == "int16" or widest.sqnr < aim:
                return widest
        trials = 1 if is_slow(self._evidence.model.graph) else _SEARCH_TRIALS
        return search(planner, aim, trials, partial(self._attempt, planner))

    def _tailored(self, trial: Trial, enough: float, attempt: Callable[[Policy], Trial]) -> Trial:
        known = trial.planner.known
        if trial.sqnr >= enough or known.policy.is_tailored or not known.can_be_tailored:
            return trial
        tailored = attempt(replace(known.policy, is_tailored=True))
        return tailored if _gain(trial, tailored) >= _HELPS else trial

    def _with_floats(self, trial: Trial, nodes: Iterable[Node]) -> Trial:
        """With those nodes in float as well, if that is worth it."""
        policy, graph, goal = trial.policy, self._evidence.model.graph, self._goal
        nodes = list(nodes)
        inside = (x for node in nodes for body in node.op.subgraphs for x in all_nodes(body))
        floats = policy.floats | ({*nodes, *inside} - self._pins.keys())
        macs = sum(node.macs for node in graph.nodes if node in floats and node not in self._pins)
        if floats == policy.floats or macs > max(_FLOAT_SHARE * graph.macs, _FLOAT_MACS):
            return trial
        mended = self._widest(replace(policy, floats=floats))
        if trial.sqnr >= goal:
            return mended if _gain(trial, mended) >= _CLEARLY_HELPS else trial
        return mended if mended.sqnr >= goal or _gain(trial, mended) >= _HELPS else trial

    def _islands(self, trial: Trial, aim: float) -> Trial:
        """The goal must be reached, and `aim` is worth the first of these."""

        def light(nodes: Iterable[Node]) -> list[Node]:
            return [node for node in nodes if not choices.is_heavy(node)]

        trial = self._with_floats(trial, choices.around_coarse_tensors(trial, aim, False))
        model, worst = self._evidence.model, trial.verdict.worst
        if trial.sqnr < aim and worst and self._evidence.sequence and worst.setting:
            trial = self._with_floats(trial, light(choices.on_state_cycles(model, model.states)))
        # A higher goal is one for integers. With a glitch, float would only cover up the cause.
        if self._goal > RIGHT.sqnr or self._evidence.glitch:
            return trial
        costlier: list[Callable[[Trial], list[Node]]] = [
            lambda x: light(choices.with_feeders(choices.noisiest(x))),
            *[lambda x: choices.around_coarse_tensors(x, aim, True)] * _ROUNDS,
            lambda _: light(all_nodes(model.graph)),
            lambda _: choices.on_state_cycles(model, model.states),
            *[lambda x: choices.with_feeders(choices.noisiest(x))] * _ROUNDS,
            lambda _: list(all_nodes(model.graph)),
        ]
        for choose in costlier:
            if trial.sqnr < self._goal:
                trial = self._with_floats(trial, choose(trial))
        return trial

    def _by_estimate(self, aim: float) -> Trial:
        """Where trials are dear, the islands that the estimates ask for are tried first."""
        if not is_slow(self._evidence.model.graph):
            return self.plain
        nodes = set(choices.around_coarse_tensors(self.plain, aim, False)) - self._pins.keys()
        return self._cheapest(
            replace(self.plain.policy, floats=self.plain.policy.floats | nodes), aim
        )

    def reach(self, is_default: bool) -> Trial:
        """The cheapest result that reaches the goal, or else the best that was found."""
        goal = self._goal
        enough = _INT16_AIM if is_default and self.mode == "int16" else goal
        aim = max(enough, goal + (_SPARE if is_default else _SPARE / 2))
        if self.plain.sqnr < enough and (guess := self._by_estimate(aim)).sqnr >= enough:
            return guess
        # A state's cells differ widely and their errors add up, so own scales nearly always pay.
        is_eager = (
            is_default and self._evidence.sequence and not is_slow(self._evidence.model.graph)
        )
        trial = self._tailored(self.plain, _STATE_AIM if is_eager else enough, self._as_asked)
        if trial.sqnr < enough:
            # What tailoring gains may show only once the other noise is gone.
            margin = _MARGIN if goal > RIGHT.sqnr else 1
            trial = self._cheapest(replace(trial.policy, margin=margin), aim)
            if (tailored := self._tailored(trial, enough, self._widest)) is not trial:
                trial = self._cheapest(tailored.policy, aim)
        if trial.sqnr >= enough:
            return trial
        mended = self._islands(trial, aim)
        if mended is trial or mended.sqnr < aim:
            return mended
        return self._cheapest(mended.policy, aim)

    def for_unseen(self, trial: Trial, goal: float) -> tuple[Trial, Verdict]:
        """With more bits, and then more room, if samples that were left out need them."""
        verdict = unseen_verdict(trial, self._progress)
        self.lacking = self.lacking if trial is not self.plain else verdict
        loss, best = trial.sqnr - verdict.sqnr, (trial, verdict)
        steps = [partial(self._widest, replace(trial.policy, headroom=_HEADROOM))]
        if loss < _SMALL_LOSS:
            steps.insert(0, partial(self._cheapest, trial.policy, goal + loss))
        for step in steps:
            if not holds_unseen(best[1], goal) and (wider := step()) is not trial:
                verdict = unseen_verdict(wider, self._progress)
                best = max(best, (wider, verdict), key=lambda pair: pair[1].sqnr)
        return best


def holds_unseen(verdict: Verdict, goal: float) -> bool:
    return verdict.sqnr >= goal - _UNSEEN_SLACK
