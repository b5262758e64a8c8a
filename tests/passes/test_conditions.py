"""Passes keep their word, and a wrong order is refused."""

import pytest

from onnx2mcu import passes
from onnx2mcu.passes.conditions import BARE_CONVS, in_order
from support.random_graphs import float_graph


@pytest.mark.parametrize("seed", range(40))
def test_what_is_said_to_hold_after_each_pass_does(seed):
    graph, held = float_graph(seed), {BARE_CONVS}
    for each in (*passes.PREPARE, *passes.FINISH):
        graph, held = each(graph), each.after(held)
        assert [condition.text for condition in held if not condition.holds(graph)] == [], each.run


def test_a_pass_cannot_come_before_what_it_requires():
    with pytest.raises(TypeError, match="requires that no Transpose undoes another"):
        in_order([BARE_CONVS], *reversed(passes.PREPARE))
