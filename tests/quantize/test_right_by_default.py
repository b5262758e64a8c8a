"""With no option, every part of every output is right, or the compile is refused for its cause."""

import numpy as np
import pytest

from onnx2mcu import samples as sequences
from onnx2mcu.data import Dataset
from onnx2mcu.errors import InputError
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.model import State
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT8, INT32
from onnx2mcu.passes import prepare
from onnx2mcu.quantize import float_islands, quantize
from quantize.quantizing import Net, as_model, classifier, layers, normal

MODES = pytest.mark.parametrize("mode", ["int8", "int16"])


def mlp(net, x, outputs=3):
    return net.layer(net.layer(x, 24, low=0), outputs)


def vector(values):
    return constant(np.reshape(values, (1, 1, 1, -1)), FLOAT)


def rows(values, shape=None):
    return [[np.reshape(row, shape or (1, 1, 1, -1)).astype(FLOAT)] for row in values]


def draws(count, *shape, seed=0):
    return np.random.default_rng([7, seed]).normal(size=(count, *shape))


def quantized(net, outputs, calibration, mode, **options):
    model = as_model(prepare(net.graph(*outputs)))
    return model, quantize(model, calibration, mode, **options).model


def stacks(model, samples):
    return [np.stack(column) for column in zip(*run_model(model, samples), strict=True)]


def assert_right(models, samples):
    """Each last index has 20 dB about its own mean, and labels agree 97 times in 100."""
    for want, got in zip(*(stacks(model, samples) for model in models), strict=True):
        if want.dtype != FLOAT:
            assert np.mean(want == got) >= 0.97
            continue
        signal, noise = (
            np.square(x, dtype=float).reshape(-1, want.shape[-1]).sum(0)
            for x in (want - want.mean(0, float), got - want)
        )
        assert np.all(signal > 100 * noise), 10 * np.log10(signal / noise)


def test_scores_beside_boxes_get_their_own_scale_in_int8():
    net = Net()
    x = net.layer(net.floats(1, 24, 24, 3), 8, low=0)
    boxes = net.call("add", net.layer(x, 4, gains=90), 320.0)
    y = net.add(ops.Concat(3), boxes, net.call("sigmoid", net.layer(x, 3)))
    model, result = quantized(net, [y], rows(draws(12, 1728), (1, 24, 24, 3)), "int8")
    assert_right((model, result), rows(draws(8, 1728, seed=1), (1, 24, 24, 3)))
    assert result.outputs[0].quant.axis == 3 and not float_islands(result)
    assert {node.op.weights.dtype for node in layers(result)} == {INT8}
    assert "[:, :, :, 4:7]" in result.notices[-1] and "for each part" in result.notices[-1]


@MODES
@pytest.mark.parametrize("count", [4, 40])
def test_targets_in_unlike_units_far_from_zero(mode, count):
    net, units = Net(), np.geomspace(1e4, 1e-3, count)
    y = net.call("mul", mlp(net, net.floats(1, 1, 1, 8), count), vector(units))
    y = net.call("add", y, vector(units * 500))
    assert_right(quantized(net, [y], rows(draws(150, 8)), mode), rows(draws(100, 8, seed=1)))


@MODES
@pytest.mark.parametrize("way", ["scaler", "own mean", "added back"])
def test_a_signal_far_from_zero(mode, way):
    net = Net()
    x = net.floats(1, 1, 1, 16)
    centre = net.add(ops.Reduce("mean", (3,)), x) if way == "own mean" else 101325.0
    y = mlp(net, net.call("div", net.call("sub", x, centre), 10.0), 16)
    y = net.call("add", y, x) if way == "added back" else y
    calibration, test = (rows(101325 + 10 * draws(100, 16, seed=seed)) for seed in (0, 1))
    assert_right(quantized(net, [y], calibration, mode), test)


@MODES
@pytest.mark.parametrize("in_samples", [False, True])
@pytest.mark.parametrize(
    ("mark", "is_missing"),
    [
        (np.nan, lambda x: ex.call("not", ex.call("equal", x, x))),
        (np.inf, lambda x: ex.call("equal", ex.call("abs", x), np.inf)),
        (-1, lambda x: ex.call("equal", x, -1)),
        (-9999, lambda x: ex.call("less", x, -9000)),
    ],
)
def test_missing_values_are_filled(mode, in_samples, mark, is_missing):
    net, means, spreads = Net(), np.array([900, 20, 0.5, 40]), np.array([30, 3, 0.01, 5])
    x = net.floats(1, 1, 1, 4)
    filled = net.map(ex.where, net.map(is_missing, x), vector(means - 8 * spreads), x)
    y = mlp(net, net.call("div", net.call("sub", filled, vector(means)), vector(spreads)))
    calibration, test = means + spreads * draws(2, 100, 4)
    test[::3, 2] = test[1::3, 0] = mark
    calibration[::9, 1] = mark if in_samples else 20
    assert_right(quantized(net, [y], rows(calibration), mode), rows(test))


@MODES
def test_whole_numbers_that_arrive_as_floats_pick_their_own_rows(mode):
    net = Net()
    numbers = net.map(lambda x: ex.cast(x, INT32), net.call("sub", net.floats(1, 1, 1), 70000.0))
    y = mlp(net, net.add(ops.Gather(0), constant(net.random(3000, 8)), numbers))
    tokens = np.random.default_rng(0).integers(70000, 73000, (2, 100, 1))
    calibration, test = (rows(own, (1, 1, 1)) for own in tokens)
    assert_right(quantized(net, [y], calibration, mode), test)


@MODES
@pytest.mark.parametrize(("count", "place"), [(40, 3), (1000, 501)])
def test_a_glitch_is_named(mode, count, place):
    net, values = Net(), draws(count, 8)
    values[place, 5] = -327680
    with pytest.raises(InputError, match=rf"sample {place + 1} has -327680 at \[0, 0, 0, 5\]"):
        quantized(net, [mlp(net, net.floats(1, 1, 1, 8))], rows(values), mode)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_samples_are_refused_or_enough(count, seed):
    net = Net()
    y = mlp(net, net.floats(1, 1, 1, 8))
    try:
        models = quantized(net, [y], rows(draws(count, 8, seed=seed + 2)), "int8")
    except InputError as refusal:
        assert "more samples" in str(refusal) and count < 5
    else:
        assert_right(models, rows(draws(100, 8, seed=1)))


@pytest.mark.parametrize(("mode", "width", "seed"), [("int8", 3, 10), ("int16", 8, 9)])
@pytest.mark.parametrize("copies", [1, 40])
def test_a_few_rows_that_foresee_each_other_by_luck(mode, width, seed, copies):
    net = Net()
    net.rng = np.random.default_rng(seed)
    y = mlp(net, net.floats(1, 1, 1, width))
    models = quantized(net, [y], rows(draws(6, width, seed=seed + 2)) * copies, mode)
    assert_right(models, rows(draws(100, width, seed=1)))
    assert "The 6 different calibration samples" in models[1].notices[-1]


def test_a_glitch_behind_copies_is_named_by_its_own_number():
    net, values = Net(), np.repeat(draws(40, 8), 3, axis=0)
    values[100, 3] = 65535
    with pytest.raises(InputError, match="sample 101 has 65535"):
        quantized(net, [mlp(net, net.floats(1, 1, 1, 8))], rows(values), "int8")


def test_a_few_large_images_are_enough_for_int8():
    net = Net()
    y = net.layer(net.layer(net.floats(1, 48, 48, 3), 8, low=0), 3)
    model, result = quantized(net, [y], rows(draws(3, 6912), (1, 48, 48, 3)), "int8")
    assert_right((model, result), rows(draws(4, 6912, seed=1), (1, 48, 48, 3)))
    assert not result.notices


@MODES
@pytest.mark.parametrize("rest", [0, 1])
def test_a_flag_that_never_moves_in_the_samples(mode, rest):
    net, spreads = Net(), np.array([0.01, 0.02, 0.01, 0.2])
    y = mlp(net, net.call("div", net.floats(1, 1, 1, 4), vector(spreads)))
    calibration, test = draws(2, 100, 4) * spreads
    calibration[:, 3], test[:, 3] = rest, 1 - rest
    assert_right(quantized(net, [y], rows(calibration), mode), rows(test))


@MODES
def test_an_event_at_another_time_is_not_clipped(mode):
    net = Net()
    y = mlp(net, net.floats(1, 1, 1, 48))
    windows = 0.01 * draws(200, 48)
    windows[:, 10:14] += 2 * draws(200, 4, seed=1)
    _, result = quantized(net, [y], rows(windows), mode)
    port, later = result.inputs[0], np.roll(windows, 20, 1)[:, None, None]
    stored = port.to_stored(later, result.graph.inputs[0].dtype)
    assert np.square(port.from_stored(stored) - later).sum() < 1e-3 * np.square(later).sum()


@MODES
@pytest.mark.parametrize(("function", "gain"), [("sigmoid", 5), ("tanh", 2.5)])
def test_a_label_behind_a_saturating_function(mode, function, gain):
    net = Net()
    scores = net.call(function, net.layer(net.floats(1, 1, 1, 8), 6, gains=gain))
    label = net.add(ops.ArgReduce(1), net.reshape(scores, (1, 6)))
    assert_right(quantized(net, [label], rows(draws(200, 8)), mode), rows(draws(300, 8, seed=1)))


@MODES
@pytest.mark.parametrize("anomaly", ["everywhere", "in one feature"])
def test_an_alarm_that_no_sample_raises_still_fires(mode, anomaly):
    net = Net()
    x = net.floats(1, 1, 1, 8)
    error = net.call("sub", x, mlp(net, x, 8))
    score = net.add(ops.Reduce("mean", (3,)), net.call("mul", error, error))
    test = draws(150, 8, seed=1) * (8 if anomaly == "everywhere" else 1 + 25 * np.eye(8)[2])
    models = quantized(net, [net.call("less", 60.0, score)], rows(draws(100, 8)), mode)
    assert 0.2 < stacks(models[0], rows(test))[0].mean() < 0.9
    assert_right(models, rows(test))


@MODES
def test_the_logarithm_of_a_power_spectrum(mode):
    net = Net()
    power = net.matrix(net.floats(1, 1, 1, 32), np.kron(np.eye(16), [0.5, 0.5]))
    y = mlp(net, net.call("log", net.call("add", power, 1e-9)))
    calibration, test = np.exp(-6 + 4 * draws(2, 100, 32))
    model, result = quantized(net, [y], rows(calibration), mode)
    assert_right((model, result), rows(test))
    assert layers(result)[-1].op.rescale is not None


def test_a_slow_state_follows_beyond_the_samples(monkeypatch):
    monkeypatch.setattr(sequences, "_MOST_NODE_RUNS", 4000)
    net, rate = Net(), 4e-3
    x, state = net.floats(1, 1, 1, 2), net.floats(1, 1, 1, 2)
    mean = net.call("add", net.call("mul", state, 1 - rate), net.call("mul", x, rate))
    model = net.model(net.call("sub", x, mean), mean, states=[State(1, 1)])
    log = Dataset(model.inputs[:1], rows(50 + draws(200, 2)), None, ())
    result = quantize(model, sequences.samples_for_all_ports(model, log), "int16").model
    want, got = (
        stacks(own, rows(50 + draws(2000, 2, seed=1)))[0][1500:] for own in (model, result)
    )
    assert np.abs(got - want).max() < 0.1


@MODES
def test_a_lower_goal_is_accepted_in_any_mode(mode):
    net = Net()
    y = mlp(net, net.call("log", net.floats(1, 1, 1, 16)))
    _, result = quantized(net, [y], rows(np.exp(4 * draws(50, 16))), mode, min_sqnr=-30)
    assert not float_islands(result) and not any("widened" in x for x in result.notices)


def test_a_model_that_is_right_in_int8_is_left_in_int8():
    model = classifier()
    result = quantize(model, normal(model, 32), "int8")
    assert result.model.notices == () and result.verdict.sqnr >= 22
