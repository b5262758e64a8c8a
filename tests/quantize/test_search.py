"""The search for a mix, on upgrades whose noise simply adds up."""

import math
from types import SimpleNamespace

import pytest

from onnx2mcu.quantize.calibrated.precision import Upgrade
from onnx2mcu.quantize.calibrated.search import search

SMALL, LARGE, REST = (
    Upgrade(("small",), 1e-4, 0.001),
    Upgrade(("large",), 1e-1, 1.5),
    Upgrade(("rest",), 1e-4, 1.0),
)


@pytest.mark.parametrize(("underrated", "taken"), [(1, {LARGE}), (20, {SMALL, LARGE})])
def test_a_small_upgrade_is_taken_back_only_if_the_goal_holds_without_it(underrated, taken):
    planner = SimpleNamespace(cheap=[], upgrades=[SMALL, LARGE, REST], widened=frozenset)
    noise = {SMALL: SMALL.noise * underrated, LARGE: LARGE.noise, REST: REST.noise}

    def attempt(precision):
        left = sum(share for upgrade, share in noise.items() if upgrade not in precision)
        return SimpleNamespace(planner=planner, precision=precision, sqnr=-10 * math.log10(left))

    assert search(planner, 36.0, 4, attempt).precision == taken
