import re

import numpy as np
import pytest

from onnx2mcu.errors import InputError
from onnx2mcu.ir import ops
from onnx2mcu.ir.types import FLOAT, INT8, INT16
from onnx2mcu.quantize import float_islands, quantize
from quantize.quantizing import (
    Net,
    classifier,
    last_named,
    layers,
    normal,
    recurrent,
    sqnr,
    weakest,
)


def weight_bytes(result):
    return sum(node.op.weights.nbytes for node in layers(result.model))


def test_auto_pays_for_no_more_than_its_goal():
    model = classifier()
    samples = normal(model, 32)
    narrow, wide = (quantize(model, samples, mode) for mode in ("int8", "int16"))
    goals = [narrow.verdict.sqnr - 15, narrow.verdict.sqnr + 8, wide.verdict.sqnr - 3]
    easy, middle, hard = results = [quantize(model, samples, "auto", min_sqnr=x) for x in goals]
    for goal, result in zip(goals, results, strict=True):
        assert weakest(model, result.model, samples) >= goal - 0.5
        assert weakest(model, result.model, normal(model, 32, seed=1)) > goal - 3
    assert weight_bytes(easy) == weight_bytes(narrow)
    assert easy.verdict.sqnr == narrow.verdict.sqnr
    assert weight_bytes(middle) < weight_bytes(hard) <= weight_bytes(wide)


def test_auto_names_the_best_that_it_found():
    model = classifier()
    with pytest.raises(InputError, match=r"reaches 150 dB: at best, output 'y0' has \d\d\.\d dB"):
        quantize(model, normal(model, 8), "auto", min_sqnr=150)


@pytest.mark.parametrize("goal", [None, float("nan")])
def test_auto_needs_a_goal(goal):
    model = classifier()
    with pytest.raises(InputError, match="--min-sqnr"):
        quantize(model, normal(model, 8), "auto", min_sqnr=goal)


def test_samples_are_needed():
    with pytest.raises(InputError, match="at least one calibration sample"):
        quantize(classifier(), [], "int8")


@pytest.mark.parametrize("mode", ["int8", "int16", "auto"])
@pytest.mark.parametrize(
    ("pin", "activations", "weights"),
    [
        ("int8", INT8, INT8),
        ("int16x8", INT16, INT8),
        ("int16", INT16, INT16),
        ("float", FLOAT, FLOAT),
    ],
)
def test_a_pin_sets_a_layers_types(mode, pin, activations, weights):
    model = classifier()
    result = quantize(model, normal(model, 16), mode, min_sqnr=25, pins={"mix": pin}).model
    (node,) = (node for node in layers(result) if node.origin.name == "mix")
    assert node.inputs[0].dtype == node.output.dtype == activations
    assert node.op.weights.dtype == weights
    assert bool(float_islands(result)) == (pin == "float")
    assert sqnr(model, result, normal(model, 8, seed=1)) > 24


def test_float_pins_at_the_ends_leave_float_ports():
    model = classifier()
    pins = {"stem": "float", "logits": "float", "scores": "float"}
    result = quantize(model, normal(model, 16), "int8", pins=pins).model
    assert result.graph.inputs[0].dtype == result.graph.outputs[0].dtype == FLOAT
    kinds = [type(node.op) for node in result.graph.nodes]
    assert (kinds.count(ops.Quantize), kinds.count(ops.Dequantize)) == (1, 1)
    assert sqnr(model, result, normal(model, 8, seed=1)) > 30


def test_a_pin_on_a_recurrence_holds_for_its_body():
    model = recurrent()
    result = quantize(model, normal(model, 8), "int8", pins={"loop": "int16"}).model
    assert {node.op.weights.dtype for node in layers(result)} == {INT16}
    result = quantize(model, normal(model, 8), "int8", pins={"loop": "float"}).model
    assert last_named(result, "loop").op.body.inputs[0].dtype == FLOAT
    assert sqnr(model, result, normal(model, 8, seed=1)) > 30


def test_a_float_pin_inside_a_recurrence_is_an_island():
    model = recurrent()
    result = quantize(model, normal(model, 8), "int16", pins={"cell": "float"}).model
    assert "'cell'" in float_islands(result)[0]
    assert sqnr(model, result, normal(model, 8, seed=1)) > 60


@pytest.mark.parametrize(
    ("pins", "message"),
    [({"logit": "int16"}, "nearest names are 'logits'"), ({"mix": "int4"}, "int8, int16x8, int16")],
)
def test_bad_pins_are_refused(pins, message):
    model = classifier()
    with pytest.raises(InputError, match=message):
        quantize(model, normal(model, 2), "int8", pins=pins)


@pytest.mark.parametrize(("depth", "is_short"), [(4, True), (4000, False)])
def test_int16_sums_fit_32_bits_where_that_costs_no_accuracy(depth, is_short):
    net = Net()
    model = net.model(net.layer(net.floats(1, 1, 1, depth), 4))
    result = quantize(model, normal(model, 16), "int16").model
    least, most = layers(result)[0].op.sum_range(INT16)
    assert (max(-least.min(), most.max()) < 2**31) == is_short
    assert sqnr(model, result, normal(model, 8, seed=1)) > 65


def magnitudes():
    """Quiet and loud frames: their squares span more than 16 bits, and the quiet ones matter."""
    net = Net()
    a, b = net.floats(1, 1, 1, 16), net.floats(1, 1, 1, 16)
    power = net.call("add", net.named("a").call("mul", a, a), net.named("b").call("mul", b, b))
    level = net.named("root").call("sqrt", power)
    model = net.model(net.named("squash").call("tanh", net.matrix(level, 3 * np.eye(16))))
    return model, normal(model, 30, spread=0.1) + normal(model, 2, 1, spread=10)


def test_what_16_bits_cannot_hold_stays_in_float_and_is_named():
    model, samples = magnitudes()
    result = quantize(model, samples, "int16")
    assert result.verdict.sqnr > 40
    assert "float for 'a', 'b'" in result.model.notices[-1]
    assert "'root'" in float_islands(result.model)[0]


def test_pins_forbid_islands_and_the_advice_works():
    model, samples = magnitudes()
    pins = dict.fromkeys(["a", "b", "root"], "int16")
    with pytest.raises(InputError, match="Remove the pins") as refusal:
        quantize(model, samples, "int16", pins=pins)
    accepted = float(re.search(r"--min-sqnr (-?\d+)", str(refusal.value))[1])
    result = quantize(model, samples, "int16", pins=pins, min_sqnr=accepted)
    assert "'root'" not in "".join(float_islands(result.model))


def test_int8_widens_a_vector_that_would_ruin_the_result():
    net = Net()
    model = net.model(net.call("tanh", net.layer(net.floats(1, 1, 1, 300), 300)))
    samples = normal(model, 30) + normal(model, 1, 1, spread=100)
    result = quantize(model, samples, "int8")
    assert result.model.graph.inputs[0].dtype == INT16
    assert layers(result.model)[0].op.weights.dtype == INT8
    assert "int16 for 'x0'" in result.model.notices[-1] and result.verdict.sqnr > 25
