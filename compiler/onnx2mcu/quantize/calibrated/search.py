"""Finds the cheapest mix of int8 and int16 that reaches a goal."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx2mcu.quantize.calibrated.precision import Planner, Precision, Upgrade
from onnx2mcu.quantize.calibrated.trial import Trial

_CLOSE_ENOUGH = 3.0
"""How many dB above its goal the search may stop."""


def _trimmed(
    trial: Trial, taken: Sequence[Upgrade], goal: float, attempt: Callable[[Precision], Trial]
) -> Trial:
    """One large upgrade may pass the goal by so much that smaller ones before it are not needed."""
    planner, kept = trial.planner, list(taken)
    room = 10 ** (-goal / 10) - 10 ** (-trial.sqnr / 10)
    for upgrade in reversed(taken[len(planner.cheap) :]):
        if upgrade.noise <= room:
            room -= upgrade.noise
            kept.remove(upgrade)
    leaner = attempt(planner.widened(kept))
    return leaner if leaner.sqnr >= goal else trial


def search(
    planner: Planner, goal: float, trials: int, attempt: Callable[[Precision], Trial]
) -> Trial:
    """Takes upgrades in the order of their value, and finds how few of them reach the goal.

    It starts from what int8 gives. The estimates say where to look, and each trial corrects them.
    If none reaches the goal, the result is the one with every upgrade.
    """
    upgrades = list(dict.fromkeys(planner.cheap + planner.upgrades))
    noise_left = np.append(np.cumsum([x.noise for x in reversed(upgrades)])[::-1], 0)
    allowed = 10 ** (-(goal + _CLOSE_ENOUGH / 2) / 10)
    failed, passed = len(planner.cheap) - 1, len(upgrades) + 1
    best, correction, number = None, 1.0, 0
    while True:
        number += 1
        count = int(np.argmax(noise_left * correction <= allowed))
        if best is None and number >= max(trials - 1, 2):
            count = len(upgrades)
        elif number > 1 and not failed < count < passed:
            count = (failed + passed + 1) // 2 if best else failed + 1
        count = min(max(count, failed + 1), passed - 1)
        trial = attempt(planner.widened(upgrades[:count]))
        excess = trial.sqnr - goal
        if excess >= 0:
            passed, best = count, trial
        else:
            failed = count
        is_settled = number >= trials or 0 <= excess <= _CLOSE_ENOUGH
        if passed == failed + 1 or (best is not None and is_settled):
            break
        if noise_left[count]:
            correction = 10 ** (-trial.sqnr / 10) / noise_left[count]
    if best is None or trials == 1:
        return best or trial
    return _trimmed(best, upgrades[:passed], goal, attempt)
