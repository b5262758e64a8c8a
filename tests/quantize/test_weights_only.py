import numpy as np
import pytest

from onnx2mcu.ir.types import FLOAT, INT8, INT16
from onnx2mcu.quantize import quantize_weights
from quantize.quantizing import Net, classifier, layers, normal, recurrent, sqnr


@pytest.mark.parametrize("make", [classifier, recurrent])
@pytest.mark.parametrize(("dtype", "floor"), [(INT8, 33), (INT16, 80)])
def test_every_layer_gets_integer_weights_with_exponents(make, dtype, floor):
    model = make()
    result = quantize_weights(model, dtype)
    for node in layers(result):
        assert (node.op.weights.dtype, node.output.dtype) == (dtype, FLOAT)
        assert np.all(np.frexp(node.op.weight_scale)[0] == 0.5)
    assert sqnr(model, result, normal(model, 8)) > floor


def test_each_row_keeps_its_sum_and_dead_rows_vanish():
    net = Net()
    rows = [[100, *[0.4] * 10], [1e-12] * 11, [0] * 11, [100] * 11]
    model = net.model(net.matrix(net.floats(1, 1, 1, 11), rows))
    weights = layers(quantize_weights(model, INT8))[0].op.weights
    assert np.abs(weights).sum(axis=(1, 2, 3)).tolist() == [104, 0, 0, 1100]


def test_nothing_to_narrow_draws_a_notice():
    once = quantize_weights(classifier(), INT8)
    twice = quantize_weights(once, INT16)
    assert twice.graph is once.graph and "changes nothing" in twice.notices[0]
