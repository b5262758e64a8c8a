"""Bad arguments and limits. A message names the node, the values and the rule."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnx2mcu.frontend.onnx import limits
from support.onnx_graphs import OnnxGraph

NAN, INF, HUGE = float("nan"), float("inf"), 1 << 40
KERNEL, CHANNELS = np.ones((2, 4, 3, 3)), np.ones(4)

# The first operand is always an input of shape [1, 4, 6, 6].
BAD_ARGUMENTS = [
    ("Conv", [np.ones((2, 5, 3, 3))], {}, "4 channels, but weights of shape [2, 5, 3, 3]"),
    ("Conv", [np.ones((0, 4, 3, 3))], {}, "zero channels"),
    ("Conv", [np.ones((2, 4, 0, 3))], {}, "kernel [0, 3]"),
    ("Conv", [np.ones((2, 4, 7, 3))], {}, "spans [7, 3]"),
    ("Conv", [np.ones((2, 4, 3))], {}, "as many axes"),
    ("Conv", [np.ones((3, 2, 3, 3))], {"group": 2}, "group 2 must divide the 3"),
    ("Conv", [KERNEL], {"group": 0}, "group is 0"),
    ("Conv", [KERNEL], {"strides": [1, 0]}, "strides [1, 0]"),
    ("Conv", [KERNEL], {"strides": [1]}, "must have 2 values"),
    ("Conv", [KERNEL], {"strides": 2}, "strides must be of type ints"),
    ("Conv", [KERNEL], {"dilations": [-1, 1]}, "dilations [-1, 1]"),
    ("Conv", [KERNEL], {"pads": [0, -1, 0, 0]}, "pads [0, -1, 0, 0]"),
    ("Conv", [KERNEL], {"pads": [1] * 4, "auto_pad": "VALID"}, "exclude each other"),
    ("Conv", [KERNEL], {"kernel_shape": [2, 2]}, "kernel_shape [2, 2]"),
    ("Conv", [KERNEL], {"flavour": 1}, "attribute 'flavour' does not exist"),
    ("Conv", [KERNEL, CHANNELS], {}, "bias has shape [4]"),
    ("Conv", [KERNEL * NAN], {}, "NaN in the weights"),
    ("Conv", [KERNEL, [0, INF]], {}, "infinity in the bias at [1]"),
    ("Conv", [], {}, "(W) is missing"),
    ("ConvTranspose", [KERNEL], {}, "4 channels"),
    ("ConvTranspose", [np.ones((4, 1, 2, 2))], {"output_padding": [1, 0]}, "output_padding"),
    ("ConvTranspose", [np.ones((4, 1, 2, 2))], {"output_shape": [9, 7]}, "at most 7"),
    ("MaxPool", [], {"kernel_shape": [7, 1]}, "spans [7, 1]"),
    ("MaxPool", [], {"kernel_shape": [2, 2], "pads": [2, 0, 0, 0]}, "nothing but padding"),
    ("AveragePool", [], {}, "kernel_shape is missing"),
    ("MatMul", [np.ones((5, 2))], {}, "are 6 and 5"),
    ("MatMul", [np.ones((6, 0))], {}, "size of zero"),
    ("MatMul", [np.ones((3, 6, 2))], {}, "broadcast"),
    ("Gemm", [np.ones((6, 2))], {}, "must be matrices"),
    ("Einsum", [np.ones((5, 2))], {"equation": "...i,ij"}, "sizes 6 and 5"),
    ("Add", [np.ones(5)], {}, "broadcast"),
    ("Add", [np.ones(6, np.int64)], {}, "float32 and int64"),
    ("Mul", [NAN], {}, "NaN"),
    ("Not", [], {}, "has type float32"),
    ("LeakyRelu", [], {"alpha": NAN}, "alpha is nan, but must be a finite"),
    ("HardSigmoid", [], {"beta": INF}, "beta is inf"),
    ("Clip", [NAN], {}, "min is NaN"),
    ("PRelu", [CHANNELS], {}, "does not broadcast"),
    ("Softmax", [], {"axis": 4}, "axis 4 is out of range"),
    ("BatchNormalization", [CHANNELS] * 3 + [-CHANNELS], {}, "variance -1.0"),
    ("BatchNormalization", [np.ones(3)] * 4, {}, "each channel"),
    ("BatchNormalization", [CHANNELS] * 4, {"training_mode": 1, "epsilon": -1.0}, "model.eval()"),
    ("GroupNormalization", [CHANNELS] * 2, {"num_groups": 3}, "num_groups 3"),
    ("Reshape", [[5, -1]], {}, "144 elements"),
    ("Reshape", [[-1, -1]], {}, "only one"),
    ("Transpose", [], {"perm": [0, 1, 1, 2]}, "perm [0, 1, 1, 2]"),
    ("Squeeze", [[1]], {}, "must have size 1"),
    ("Unsqueeze", [[1, 1]], {}, "twice"),
    ("Expand", [[5]], {}, "broadcast"),
    ("Concat", [np.ones((1, 4, 5, 6))], {"axis": 1}, "[1, 4, 5, 6]"),
    ("Split", [[3]], {"axis": 1}, "sum is 4"),
    ("Slice", [[0], [2], [1], [0]], {}, "steps [0]"),
    ("Pad", [[0, 0, 6, 0, 0, 0, 0, 0]], {"mode": "reflect"}, "less than 6"),
    ("Gather", [[4]], {"axis": 1}, "indices [4] are out of range"),
    ("TopK", [[7]], {"outputs": 2}, "k is 7"),
    ("DepthToSpace", [], {"blocksize": 3}, "blocksize 3"),
    ("Resize", [None, [1, 1, 0.0, 1]], {}, "positive"),
    ("Resize", [None, [1, 1, 2.0, 2]], {"mode": "lanczos"}, "'lanczos' must be one of"),
    ("QuantizeLinear", [0.0], {}, "scale must not be zero"),
    ("QuantizeLinear", [NAN], {}, "scale must be finite"),
    ("QuantizeLinear", [np.ones(3)], {}, "needs [4]"),
    ("LSTM", [np.ones((1, 8, 6)), np.ones((1, 8, 2))], {}, "3 axes"),
    ("Cast", [], {"to": TensorProto.STRING}, "strings"),
]
TOO_LARGE = [
    ("Expand", [[HUGE, 1, 1, 1]], {}),
    ("Tile", [[HUGE, HUGE, 1, 1]], {}),
    ("Pad", [[0, 0, HUGE, 0, 0, 0, 0, 0]], {"mode": "edge"}),
    ("Resize", [None, [1, 1, 1e30, 1]], {"mode": "linear"}),
    ("Conv", [KERNEL], {"pads": [HUGE] * 4, "strides": [HUGE] * 2}),
    ("ConvTranspose", [np.ones((4, 1, 2, 2))], {"strides": [HUGE, 1]}),
    ("AveragePool", [], {"kernel_shape": [HUGE, 1], "pads": [HUGE - 1, 0] * 2}),
    ("LRN", [], {"size": HUGE}),
    ("Unsqueeze", [list(range(70))], {}),
]


def one_node(op, operands, attributes):
    g = OnnxGraph(opset=21)
    g.node(op, g.input(1, 4, 6, 6), *operands, name="culprit", **attributes)
    return g.proto("culprit")


@pytest.mark.parametrize(("op", "operands", "attributes", "words"), BAD_ARGUMENTS)
def test_bad_arguments(front, op, operands, attributes, words):
    message = front.refusal(one_node(op, operands, attributes))
    assert f"node 'culprit' ({op})" in message and words in message


def refusal_in_little_memory(front, proto):
    tracemalloc.start()
    try:
        message = front.refusal(proto)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    return message


@pytest.mark.parametrize(("op", "operands", "attributes"), TOO_LARGE)
def test_a_huge_result_is_refused_before_it_is_made(front, op, operands, attributes):
    assert "limit" in refusal_in_little_memory(front, one_node(op, operands, attributes))


def square(g):
    return g.ConstantOfShape([4096, 4096])


@pytest.mark.parametrize(
    "make",
    [
        lambda g: g.ConstantOfShape([1 << 20, 1 << 20]),
        lambda g: g.Range(0.0, 1e12, 1.0),
        lambda g: g.Add(g.ConstantOfShape([1 << 16, 1]), g.ConstantOfShape([1 << 16])),
        lambda g: g.Einsum(
            g.ConstantOfShape([1 << 14]), g.ConstantOfShape([1 << 14]), equation="i,j"
        ),
        lambda g: g.Concat(*(square(g) for _ in range(40)), axis=0),
    ],
)
def test_a_huge_constant_is_refused_before_it_is_folded(front, make):
    g = OnnxGraph()
    assert "limit" in refusal_in_little_memory(front, g.proto(g.Add(g.input(1), make(g))))


def test_folding_has_a_budget_of_work(front):
    g = OnnxGraph()
    assert "operations" in front.refusal(g.proto(g.MatMul(square(g), square(g))))


@pytest.mark.parametrize(
    ("dims", "words"), [([HUGE], "limit"), ([3], "damaged"), ([-1], "negative")]
)
def test_an_initializer_that_lies_about_its_shape(front, dims, words):
    g = OnnxGraph()
    proto = g.proto(g.Add(g.input(1), g.constant([1.0, 2.0], name="w")))
    proto.graph.initializer[0].dims[:] = dims
    assert words in front.refusal(proto) and "'w'" in front.refusal()


def calling(levels, calls, innermost):
    """Each function calls the next one `calls` times."""
    g = OnnxGraph()
    proto = g.proto(g.F0(g.input(1), domain="own"))
    for level in range(levels):
        op, domain = (f"F{level + 1}", "own") if level + 1 < levels else innermost
        nodes = [
            helper.make_node(op, [f"t{i}"], [f"t{i + 1}"], domain=domain) for i in range(calls)
        ]
        proto.functions.append(
            helper.make_function("own", f"F{level}", ["t0"], [f"t{calls}"], nodes, [])
        )
    return proto


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (calling(12, 10, ("Neg", "")), f"limit of {limits.MOST_NODES:,}"),
        (calling(2000, 1, ("Neg", "")), "nested deeper"),
        (calling(2, 1, ("F0", "own")), "calls itself"),
    ],
)
def test_functions_cannot_blow_up(front, proto, words):
    assert words in refusal_in_little_memory(front, proto)


@pytest.mark.parametrize("depth", [limits.MOST_NESTING + 2, 200])
def test_subgraphs_nest_only_so_deep(front, depth):
    g = OnnxGraph()
    proto = g.proto(g.Relu(g.input(1)))
    graph = proto.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    assert "nested deeper" in front.refusal(proto)


def test_what_must_be_constant(front):
    g = OnnxGraph()
    x, empty = g.input(4), onnx.GraphProto()
    decided = g.If(g.input(dtype=bool), then_branch=empty, else_branch=empty)
    message = front.refusal(g.proto(g.Reshape(x, g.input(2, dtype=np.int64)), decided))
    assert message.count("known at compile time") == 2


def test_broken_wiring(front):
    g = OnnxGraph()
    x = g.input(2)
    assert "'nowhere' is not defined" in front.refusal(g.proto(g.Add(x, "nowhere")))
    assert "no outputs" in front.refusal(g.proto())
    assert "cycle" in front.refusal(g.proto(g.Relu(g.Add(x, "back"), name="back")))
    assert "a second time" in front.refusal(g.proto(g.Relu(x, name="back")))


def test_opsets_outside_the_range(front):
    g = OnnxGraph(opset=6)
    y = g.Add(g.input(2), 1.0)
    assert "opset 6 is too old" in front.refusal(g.proto(y))
    g.opsets[""] = limits.NEWEST_OPSET + 1
    assert "newer than this release" in front.load(g, y).notices[0]


@pytest.mark.parametrize(
    ("shape", "given", "words"),
    [
        ((1, "frames"), {}, "--input-shape x=1,SIZE"),
        ((1, "frames"), {"x": (1, 2, 3)}, "does not fit"),
        ((1, "frames"), {"x": (2, 2)}, "only open ones"),
        ((1, "frames"), {"x": (1, 0)}, "at least 1"),
        ((1, "frames"), {"x": (1, HUGE)}, "limit"),
        ((1, 2), {"y": (1, 2)}, "the model's inputs are 'x'"),
        ((1, 0), {}, "size of zero"),
    ],
)
def test_input_shapes(front, shape, given, words):
    g = OnnxGraph()
    assert words in front.refusal(g.proto(g.Relu(g.input(*shape, name="x"))), given)


def test_text_from_the_model_cannot_steer_a_terminal(front):
    g, nasty = OnnxGraph(), "\x1b[2J\r\n\u202e"
    unknown = g.node(nasty, g.input(1, nasty, name=nasty), name=f"{nasty}!", domain=nasty)
    message = front.refusal(g.proto(unknown, g.Pad(g.input(2), [0, 0], mode=nasty)))
    assert message.count("\n") == 3 and message.replace("\n", "").isprintable()
