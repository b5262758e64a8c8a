import numpy as np
import pytest

from onnx2mcu.data import Dataset
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.model import State
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.quantize import quantize
from onnx2mcu.samples import samples_for_all_ports
from quantize.quantizing import Net, normal, sqnr, weakest


def cells(read):
    """Of 32 leaky sums, the first never forgets, and counts up by 40 a step."""
    net = Net()
    frame, state = net.floats(1, 1, 1, 4), net.floats(1, 1, 1, 32)
    keeps, drift = np.full(32, 0.9), np.zeros(32)
    keeps[0], drift[0] = 1, 40
    gated = net.call("mul", state, net.call("max", constant(keeps, FLOAT), net.call("tanh", state)))
    news = net.call(
        "add", net.call("tanh", net.layer(frame, 32, gains=0.1)), constant(drift, FLOAT)
    )
    following = net.call("add", gated, news)
    return net.model(net.layer(read(net, following), 4), following, states=[State(1, 1)])


@pytest.fixture(autouse=True)
def short_replays(monkeypatch):
    monkeypatch.setattr("onnx2mcu.samples._MOST_NODE_RUNS", 4000)


def played(model):
    frames = [sample[:1] for sample in normal(model, 128)]
    return samples_for_all_ports(model, Dataset(model.inputs[:1], frames, None, ()))


def quantized(model):
    result = quantize(model, played(model), "int16")
    quant = result.model.inputs[1].quant
    reach = np.inf if quant is None else quant.scale.max() * 2**15
    return result, reach, sqnr(model, result.model, [row[:1] for row in normal(model, 128, seed=1)])


def test_a_counter_behind_tanh_saturates_and_leaves_the_other_cells_their_bits():
    result, reach, measured = quantized(model := cells(lambda net, x: net.call("tanh", x)))
    assert reach < 128 * 40 / 16
    assert measured > 40
    frames = [row[:1] for row in played(model)]
    assert result.verdict.sqnr == pytest.approx(weakest(model, result.model, frames), abs=1)


def test_a_counter_that_is_read_keeps_its_range():
    _, reach, measured = quantized(cells(lambda _, x: x))
    assert reach > 128 * 40
    assert measured > 45
