"""--quantize auto: the cheapest mix of int8 and int16 that reaches a goal."""

import numpy as np

from onnx2mcu.progress import Progress
from onnx2mcu.quantize.calibrated.precision import Planner
from onnx2mcu.quantize.calibrated.trial import Trial, run_trial

_TRIALS = 4
_CLOSE_ENOUGH = 2.0
"""How many dB above its goal the search may stop."""


def search(planner: Planner, goal: float, progress: Progress) -> Trial:
    """Takes upgrades in the order of their value, and finds how few of them reach the goal.

    It starts from what int8 gives. The estimates say where to look, and each trial corrects them.
    If none reaches the goal with room to spare, the result is the one with every upgrade.
    """
    every = planner.upgrades()
    cheap = planner.cheap(every)
    upgrades = list(dict.fromkeys(cheap + every))
    noise_left = np.append(np.cumsum([x.noise for x in reversed(upgrades)])[::-1], 0)
    allowed = 10 ** (-(goal + _CLOSE_ENOUGH / 2) / 10)
    failed, passed = len(cheap) - 1, len(upgrades) + 1
    best, correction, number = None, 1.0, 0
    while True:
        number += 1
        count = int(np.argmax(noise_left * correction <= allowed))
        count = min(max(count, failed + 1), passed - 1)
        if best is None and number >= _TRIALS:
            count = max(count, (failed + passed + 1) // 2)
        precision = planner.widened(upgrades[:count])
        trial = run_trial(planner, precision, f"Quantizing, trial {number}", progress)
        excess = trial.cautious_sqnr - goal
        if excess >= 0:
            passed, best = count, trial
        else:
            failed = count
        is_settled = number >= _TRIALS or 0 <= excess <= _CLOSE_ENOUGH
        if passed == failed + 1 or (best is not None and is_settled):
            return best or trial
        if noise_left[count]:
            correction = 10 ** (-trial.cautious_sqnr / 10) / noise_left[count]
