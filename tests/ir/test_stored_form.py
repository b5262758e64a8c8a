"""The stored form of the IR stands apart from the code's names, and the IR cannot be changed."""

from dataclasses import FrozenInstanceError, dataclass, replace

import numpy as np
import pytest

from onnx2mcu import passes
from onnx2mcu.ir import expr, serial
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Origin
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.tags import BY_CLASS, BY_TAG, stored_as
from onnx2mcu.ir.types import INT8, Quant
from quantize.quantizing import classifier
from support.random_graphs import integer_network, random_inputs

# Folders in users' hands hold these words. Add to them, and change none.
STORED = {
    "ArgReduce": "axis largest last",
    "Concat": "axis",
    "Conv": "weights bias window groups low high weight_scale rescale pad_value dtype",
    "CumSum": "axis",
    "Dequantize": "quant",
    "Elementwise": "expr",
    "Expand": "shape",
    "Expr": "function dtype args value",
    "FixedSpectrum": "zero_point taper most_boost bin_offset bin_floor bands log_offset log_floor "
    "drop multipliers addends shift dtype",
    "Forest": "features limits nan_is_low children roots leaves firsts targets",
    "Frame": "pixels width height resize channel_order levels source",
    "FusedConv": "conv expr",
    "Gather": "axis",
    "Graph": "inputs nodes outputs",
    "Lift": "offset floor",
    "History": "input output cursors cursor start",
    "MatMul": "dtype zero_points",
    "MaxPool": "window",
    "MeanPool": "window divisors rescale zero_point dtype",
    "Model": "graph inputs outputs states notices ending streams",
    "Node": "op inputs outputs origin",
    "Normalize": "axes epsilon center",
    "Origin": "name onnx_nodes positions",
    "Pad": "before after value",
    "Port": "name shape dtype quant channels_last frame rows is_count start classes",
    "Quant": "scale zero_point axis",
    "Quantize": "quant dtype",
    "Recall": "axis start step count cursor",
    "Reduce": "kind axes dtype",
    "Resample": "axis indices weights shift",
    "Rescale": "multiplier shift zero_point",
    "Reshape": "shape",
    "Rows": "count axis box is_centred",
    "Scan": "body carried reverse",
    "Slice": "starts steps shape",
    "Softmax": "axis log",
    "Spectrum": "window taper length picks gains start is_complex measure bin_lift bands log_lift "
    "bias fixed",
    "State": "input output",
    "Suppress": "rows per_class overlap threshold",
    "Stream": "input axis step length",
    "Tensor": "shape dtype data quant by_address",
    "TopK": "axis count largest",
    "Transpose": "perm",
    "Window": "size strides dilations before after",
}
FUNCTIONS = (
    "abs acos acosh add and asin asinh atan bit_length ceil cos div equal erf exp expm1 floor fmod "
    "isqrt less less_equal log log1p max min mod mul neg not or pow round shl shr sigmoid sign sin "
    "sqrt sub tanh xor"
)


def test_the_tags_and_keys_are_pinned():
    own = [stored for stored in BY_TAG.values() if stored.cls.__module__.startswith("onnx2mcu.")]
    assert {stored.tag: " ".join(stored.fields) for stored in own} == STORED
    assert " ".join(sorted(expr.FUNCTIONS)) == FUNCTIONS


def test_a_class_and_its_fields_can_be_renamed(monkeypatch):
    before = serial.to_arrays(classifier())
    monkeypatch.delitem(BY_TAG, "Origin")

    @stored_as("Origin", "name onnx_nodes positions", name="title")
    @dataclass(frozen=True)
    class Source:
        onnx_nodes: tuple
        title: str
        positions: str = ""

    monkeypatch.setitem(BY_CLASS, Source, BY_CLASS.pop(Source))
    model = serial.from_arrays(before)
    assert model.graph.nodes[0].origin == Source(("stem",), "stem")
    assert np.array_equal(serial.to_arrays(model)["objects"], before["objects"])


def test_a_field_without_a_key_is_an_error():
    with pytest.raises(TypeError, match="has the fields"):
        stored_as("Other", "name")(Origin)


def test_tensors_and_nodes_are_frozen():
    node = classifier().graph.nodes[0]
    with pytest.raises(FrozenInstanceError):
        node.origin = Origin("other")
    with pytest.raises(FrozenInstanceError):
        node.output.quant = Quant.of(1)


def test_a_rewrite_labels_a_copy_of_what_a_rule_gives():
    builder = Builder()
    x = builder.input((2,), INT8)
    graph = builder.graph(builder.map(lambda v: expr.call("add", v, 0), x, quant=Quant.of(4)))
    result = rewrite(graph, lambda builder, node, inputs: inputs[0])
    assert result.outputs[0].quant.scale == 4 and result.inputs == result.outputs


@pytest.mark.parametrize("seed", range(5))
def test_no_result_depends_on_what_integers_stand_for(seed):
    graph, builder = integer_network(seed), Builder()
    new = {x: builder.input(x.shape, x.dtype, Quant.of(3, 5)) for x in graph.inputs}
    for node in graph.nodes:
        inputs = [new.get(x) or replace(x, quant=Quant.of(3, 5)) for x in node.inputs]
        results = builder.add_all(node.op, *inputs, quants=[Quant.of(7, 1)] * len(node.outputs))
        new.update(zip(node.outputs, results, strict=True))
    mislabelled = passes.finish(builder.graph(*(new[x] for x in graph.outputs)))
    (sample,) = random_inputs(graph, seed, 1)
    np.testing.assert_equal(run_graph(mislabelled, sample), run_graph(graph, sample))
