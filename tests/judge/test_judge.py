import numpy as np
import pytest

from onnx2mcu.ir.model import Port
from onnx2mcu.judge import RIGHT, USABLE, Collector, Yardstick


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def judged(want, got, standard=RIGHT, probabilities=None):
    port = Port("y", want.shape[1:], want.dtype)
    return Yardstick([port], [want], standard, probabilities).verdict([got])


def test_even_noise_gives_its_own_figure():
    want = normal(400, 1, 40)
    assert judged(want, want + normal(400, 1, 40, seed=1) / 100).sqnr == pytest.approx(40, abs=0.5)


def test_a_logit_near_zero_in_a_single_sample_is_no_probability():
    want = np.float32([[12, -9, 0.02, 4]])
    assert judged(want, want + 0.1, USABLE).sqnr > 35


def test_scores_that_became_zero_beside_boxes_are_named():
    want = np.concatenate([300 * normal(8, 1, 50, 4), 1 / (1 + np.exp(normal(8, 1, 50, 20)))], 3)
    verdict = judged(want, want * (np.arange(24) < 4))
    assert verdict.sqnr < 0
    assert verdict.worst.subject == "output 'y'[:, :, 4:24]"


@pytest.mark.parametrize("count", [3, 100])
def test_a_small_target_counts_as_much_as_a_large_one(count):
    want = normal(count, 3) * np.float32([1e4, 1e4, 2])
    verdict = judged(want, want * np.float32([1, 1, 0]))
    assert verdict.sqnr < 3 and verdict.worst.part == "[2]"


def test_an_offset_is_no_signal():
    want = 101325 + 30 * normal(50, 4)
    assert judged(want, np.full_like(want, 101325)).sqnr < 1


def test_a_glitch_does_not_hide_the_ordinary_samples():
    want = normal(200, 4)
    want[17] = 65535
    assert judged(want, np.where(want > 100, want, 0)).sqnr < 3


def test_a_class_that_never_occurs_has_no_range_of_its_own():
    logits = normal(100, 4) * np.float32([3, 3, 3, 0.1]) - np.float32([0, 0, 0, 15])
    want = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert judged(want, np.rint(want * 2**15) / 2**15).sqnr > 80


def test_a_unit_that_hardly_ever_fires_has_no_range_of_its_own():
    want = np.maximum(normal(100, 4) + np.float32([2, 2, 2, -9]), 0)
    want[5, 3] = 1e-3
    assert judged(want, np.rint(want * 32) / 32, RIGHT, [np.zeros(4, bool)]).sqnr > 30


@pytest.mark.parametrize(("wrong", "is_right"), [(0, True), (3, True), (12, False)])
def test_labels_are_judged_by_agreement(wrong, is_right):
    want = np.arange(200)[:, None] % 4
    verdict = judged(want, want + (np.arange(200)[:, None] < wrong))
    assert (verdict.sqnr >= RIGHT.sqnr) == is_right
    assert verdict.worst.agreement == 1 - wrong / 200


def test_a_rare_alarm_that_never_fires_is_ruined():
    want = np.arange(2000)[:, None] % 100 == 0
    assert judged(want, np.zeros_like(want), USABLE).sqnr < USABLE.sqnr


def test_a_few_sure_samples_of_one_class_are_usable():
    want = np.float32([0.999, 0.001]) + 1e-4 * normal(20, 1) * np.float32([1, -1])
    assert judged(want, np.rint(want * 256) / 256, USABLE).sqnr > USABLE.sqnr


def test_only_the_finite_values_of_the_reference_count():
    want = 5 * normal(50, 4)
    got, want[3, 1] = want.copy(), np.nan
    assert judged(want, got).sqnr == 200
    got[4, 1] = np.nan
    assert judged(want, got).sqnr == -200


def test_the_collector_samples_all_of_a_long_run(monkeypatch):
    monkeypatch.setattr("onnx2mcu.judge.collector._MOST_ELEMENTS", 1 << 16)
    collector = Collector([Port("y", (1 << 12,), np.dtype(np.float32))])
    row = 5 * normal(1 << 12)
    for index in range(40):
        want = np.roll(row, index)
        collector.add([want], [want * (index < 20)])
    assert 1 < collector.verdict(USABLE).sqnr < 7
