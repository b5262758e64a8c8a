"""What exporters put around the operators."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx2mcu import frontend
from onnx2mcu.frontend.onnx import simplify
from onnx2mcu.ir.reference import run_model
from support.onnx_graphs import OnnxGraph
from support.shared import shared_model


def branch(*nodes):
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [output])


def function(g, name, inputs, nodes, **options):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    g.functions.append(helper.make_function("own", name, inputs, ["y"], nodes, opsets, **options))


def test_unsorted_nodes_and_all_that_is_unused(front):
    g = OnnxGraph()
    x, _ = g.input(1, 4), g.input(3, dtype=np.int32)
    proto = g.proto(g.Tanh(g.MatMul(g.Relu(x), g.weights(4, 2))))
    proto.graph.node.reverse()
    proto.graph.input.append(helper.make_tensor_value_info("constant0", TensorProto.FLOAT, [4, 2]))
    proto.opset_import.add(domain="com.unheard.of", version=3)
    proto.graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"a"]))
    model = front.matches_on(proto, g.samples())
    assert [port.name for port in model.inputs] == ["input0", "input1"]


def test_a_node_that_no_output_needs_may_be_anything(front):
    g = OnnxGraph()
    x = g.input(2)
    g.Frobnicate(x)
    assert len(front.load(g, g.Relu(x)).graph.nodes) == 1


def test_shape_arithmetic_leaves_nothing_behind(front):
    g = OnnxGraph()
    x = g.input(2, 6, 2)
    half = g.Div(g.Gather(g.Shape(g.Exp(x)), 1), 2)
    model = front.matches(g, g.Reshape(x, g.Concat(g.Unsqueeze(half, [0]), [-1], axis=0)))
    assert [node.op.label for node in model.graph.nodes] == ["Reshape"]
    assert [layer.op for layer in frontend.inspect(front.path, {}).layers] == ["Reshape"]


def test_if_takes_one_branch_and_sees_outer_names(front):
    g = OnnxGraph()
    x = g.input(3, 2)
    outer, is_three = g.Exp(x), g.Equal(g.Gather(g.Shape(x), 0), 3)
    taken = branch(helper.make_node("Mul", [outer, x], ["a"]))
    y = g.If(
        is_three,
        then_branch=taken,
        else_branch=branch(helper.make_node("RandomNormalLike", [x], ["b"])),
    )
    front.matches(g, y)


def test_functions_nest_and_pass_attributes_and_missing_inputs(front):
    g = OnnxGraph()
    leaky = helper.make_node("LeakyRelu", ["x"], ["t"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    body = [leaky, helper.make_node("Clip", ["t", "low"], ["y"])]
    function(g, "Inner", ["x", "low"], body, attribute_protos=[helper.make_attribute("slope", 0.5)])
    function(g, "Outer", ["x"], [helper.make_node("Inner", ["x"], ["y"], domain="own", slope=3.0)])
    x = g.input(8)
    model = front.matches(g, g.Outer(x, domain="own"), g.Inner(x, -0.2, domain="own"))
    assert [node.origin.name for node in model.graph.nodes][:2] == ["outer0/y/t", "inner1/t"]


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_are_computed_in_float32(front, dtype):
    g = OnnxGraph()
    mask = g.constant([0, np.finfo(dtype).min, 0], dtype)
    halves = g.constant([0.5] * 3, dtype)
    x = g.MatMul(g.input(1, 2, dtype=dtype), g.constant(g.rng.normal(size=(2, 3)), dtype))
    model = front.matches(g, g.Softmax(g.Add(x, g.Mul(mask, halves))), tolerance=2e-3)
    assert model.inputs[0].dtype == model.outputs[0].dtype == dtype
    assert model.graph.inputs[0].dtype == np.float32
    assert model.notices == (f"the model's {np.dtype(dtype).name} is computed in float32",)


def test_sparse_initializer(front):
    g = OnnxGraph()
    proto = g.proto(g.Add(g.input(2, 2), "sparse"))
    values = numpy_helper.from_array(np.float32([5, 7]), "sparse")
    places = numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    model = frontend.load(front.write(proto), {}).model
    ((y,),) = run_model(model, [[np.ones((2, 2), np.float32)]])
    assert y.tolist() == [[1, 6], [8, 1]]


def test_zip_map_is_dropped(front):
    g = OnnxGraph()
    y = g.ZipMap(g.Softmax(g.input(1, 2)), classlabels_strings=["no", "yes"], domain="ai.onnx.ml")
    assert front.matches(g, y).outputs[0].name == y


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        ({"a": (4, 5)}, [(4, 5), (2, 4, 5)]),
        ({"b": (2, 3, 7)}, [(3, 7), (2, 3, 7)]),
    ],
)
def test_a_named_dimension_has_one_size(front, given, shapes):
    g = OnnxGraph()
    y = g.Add(g.input("batch", "time", name="a"), g.input(2, "batch", "time", name="b"))
    model = frontend.load(g.save(front.path, y), given).model
    assert [port.shape for port in model.inputs] == shapes


def test_an_open_batch_is_one_wherever_it_stands(front):
    g = OnnxGraph()
    y = g.Sum(g.input("batch", 3), g.input(2, "batch", 3), g.input(None, 3), g.input(-1, 3))
    assert front.load(g, y).outputs[0].shape == (2, 1, 3)


def test_layer_names_are_unique(front):
    g = OnnxGraph()
    proto = g.proto(g.Sin(g.Cos(g.Exp(g.input(2)))))
    for node, name in zip(proto.graph.node, ["a", "a", "a_2"], strict=True):
        node.name = name
    nodes = frontend.load(front.write(proto), {}).model.graph.nodes
    assert len({node.origin.name for node in nodes}) == 3


def test_a_deep_graph_needs_no_recursion(front):
    g = OnnxGraph()
    x = g.input(2)
    for _ in range(4000):
        x = g.Tanh(x)
    g.nodes.reverse()
    assert len(front.load(g, x).graph.nodes) == 4000


def unknown_on_constants():
    g = OnnxGraph()
    x = g.input(4)
    positions = g.Cast(g.NonZero(g.Expand([1.0], g.Shape(x))), to=TensorProto.FLOAT)
    return g, g.Add(x, g.Atan(positions))


def test_onnxsim_folds_unknown_operators_of_constants(front, monkeypatch):
    monkeypatch.setattr(simplify, "_SECONDS", 120)
    front.matches(*unknown_on_constants())


@pytest.mark.parametrize("fault", ["import os; os._exit(9)", "import time; time.sleep(600)"])
def test_a_failure_of_onnxsim_leaves_the_plain_refusal(front, monkeypatch, fault):
    monkeypatch.setattr(simplify, "_COMMAND", (sys.executable, "-c", fault))
    monkeypatch.setattr(simplify, "_SECONDS", 0.3)
    g, y = unknown_on_constants()
    assert "operator NonZero is not supported" in front.refusal(g.proto(y))


def test_an_ordinary_model_loads_neither_onnxsim_nor_onnxruntime(front):
    g = OnnxGraph()
    script = (
        "import sys, pathlib, onnx2mcu.frontend as f; f.load(pathlib.Path(sys.argv[1]), {}); "
        "sys.exit('onnxsim' in sys.modules or 'onnxruntime' in sys.modules)"
    )
    path = g.save(front.path, g.Relu(g.input(2)))
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0


def test_inspect_counts_work_and_shared_weights(front):
    g = OnnxGraph()
    x = g.Conv(g.input(1, 3, 5, 5), g.weights(2, 3, 3, 3), g.weights(2), name="stem")
    square = g.weights(3, 3)
    found = frontend.inspect(g.save(front.path, g.MatMul(g.MatMul(x, square), square)), {})
    assert dataclasses.astuple(found.layers[0]) == (
        "stem",
        "Conv",
        [1, 2, 3, 3],
        "float32",
        486,
        56,
    )
    assert (found.macs, found.parameters, found.unsupported) == (486 + 2 * 54, 56 + 9, [])
    assert json.loads(json.dumps(dataclasses.asdict(found)))["outputs"][0]["shape"] == [1, 2, 3, 3]


def test_inspect_lists_everything_at_once(front):
    g = OnnxGraph()
    function(g, "Block", ["x"], [helper.make_node("Twiddle", ["x"], ["y"])])
    image, opened = g.input(1, 3, 4, 4), g.input(1, "frames", name="signal")
    typed = g.Frobnicate(g.Frobnicate(image), name="typed")
    proto = g.proto(
        g.Block(opened, domain="own"),
        g.Conv(image, g.weights(2, 5, 1, 1), name="stem"),
        g.Softmax(typed, axis=7, name="behind"),
        g.Reshape(image, g.Cast(typed, to=TensorProto.INT64)),
    )
    proto.graph.value_info.append(helper.make_tensor_value_info(typed, TensorProto.FLOAT, [2]))
    found = frontend.inspect(front.write(proto), {})
    words = ["Frobnicate", "Twiddle", "--input-shape signal=1,SIZE", "'stem'", "'behind'"]
    assert len(found.unsupported) == len(words)
    assert all(word in " ".join(found.unsupported) for word in words)
    assert all(problem in front.refusal() for problem in found.unsupported)
    assert found.inputs[1].shape == [1, "frames"]


@pytest.mark.parametrize(
    "name",
    [
        "mnist_cntk", "mnist_keras", "dtln_stage1", "silero_vad", "gru_state_dynamo", "skl_mlp",
        "lstm_legacy", "shufflenet_legacy", "tcn_legacy", "transformer_dynamo", "unet_dynamo",
    ],
)  # fmt: skip
def test_real_exports(front, name):
    folder = shared_model(name)
    loaded = frontend.load(folder / "model.onnx", {})
    with np.load(folder / "test.npz") as data:
        sample = [data[p.name][0].astype(p.dtype).reshape(p.shape) for p in loaded.model.inputs]
    front.matches_on(onnx.load_from_string(loaded.onnx), [sample])
