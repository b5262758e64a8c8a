"""ONNX's own node tests, through the numpy reference and through C."""

import collections
import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from onnx2mcu import frontend, passes
from onnx2mcu.frontend.onnx.ops import OPERATORS
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.reference import run_model, stored_inputs
from onnx2mcu.ir.types import DTYPES
from support.c import run_in_c

WITH_BODIES = ["Attention", "RotaryEmbedding", "MeanVarianceNormalization", "Shrink"]
# Every test of these has a sequence or an empty tensor for an input or an output.
WITHOUT_TESTS = ("Sequence", "CastLike")
# Their tests have opset 8, or conditions at run time. test_control_flow.py has others.
WITHOUT_TESTS += ("If", "Loop", "Scan")
NAMES = sorted(
    name for domain, name in OPERATORS if not domain and not any(w in name for w in WITHOUT_TESTS)
)
LEFT_OUT = (
    "training",
    # Its inputs are all -1 in float32.
    "log1p_near_negative_one_float64",
    # Signed shifts are refused by name, as are scatters that reduce.
    "bitshift_left_int",
    "bitshift_right_int",
    # It counts the overhang of ceil_mode in the divisor, which ONNX Runtime does not.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
# Operators whose inputs all arrive at run time. The others have constants after the first.
ALL_AT_RUN_TIME = ("Gather", "GatherElements", "GatherND", "Gemm", "MatMul", "Einsum", "Clip")
NONE_AT_RUN_TIME = ("Range", "ConstantOfShape")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_supported(value):
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return is_tensor and value.dtype in (*DTYPES, np.float64) and value.size


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    found = collections.defaultdict(list)
    for test in tests:
        node, *others = test.model.graph.node
        inputs, outputs = ([*map(as_array, side)] for side in test.data_sets[0])
        is_left_out = any(word in test.name for word in LEFT_OUT) or any(
            attribute.name == "reduction" for attribute in node.attribute
        )
        if not others and not is_left_out and all(map(is_supported, inputs + outputs)):
            arrays = ([*map(np.asarray, side)] for side in (inputs, outputs))
            found[node.op_type].append((test.name, test.model, *arrays))
    return found


def needs_constants(op):
    operator = OPERATORS.get(("", op))
    stored = "Conv" in op or "Linear" in op or op in ("LSTM", "GRU", "RNN", "Dropout")
    return op not in ALL_AT_RUN_TIME and (stored or (operator and "Constant" in operator.note))


def load(front, original, inputs):
    """The model with the inputs that exporters store made initializers, and the other inputs."""
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    op = proto.graph.node[0].op_type
    first = 0 if op in NONE_AT_RUN_TIME else 1 if needs_constants(op) else len(inputs)
    for value, array in list(zip(proto.graph.input, inputs, strict=True))[first:]:
        proto.graph.initializer.append(numpy_helper.from_array(array, value.name))
    return frontend.load(front.write(proto), {}).model, inputs[:first]


def in_fixed_room(model, outputs):
    """Rows whose number depends on the data are followed by zeros, and counted by more outputs."""
    padded, counts = [], []
    for port, y in zip(model.outputs, outputs, strict=False):
        spare = (
            [(0, room - size) for room, size in zip(port.shape, y.shape, strict=True)]
            if port.rows
            else None
        )
        padded.append(np.pad(y, spare) if spare else y)
        counts += [np.int32([len(y)])] if spare else []
    return padded + counts


@pytest.mark.parametrize("op", NAMES + WITH_BODIES)
def test_reference_passes(front, op):
    if not cases()[op]:
        pytest.skip(f"this release of onnx has no test of {op} in our element types")
    for name, proto, inputs, expected in cases()[op]:
        print(name)
        model, sample = load(front, proto, inputs)
        front.assert_close(next(run_model(model, [sample])), in_fixed_room(model, expected), 2e-4)


def side_by_side(graphs):
    """One graph that holds them all, so that gcc runs once."""
    builder = Builder()
    for graph in graphs:
        builder.inputs += graph.inputs
        builder.nodes += graph.nodes
    return builder.graph(*(output for graph in graphs for output in graph.outputs))


@pytest.mark.parametrize("part", range(4))
def test_c_passes_a_small_case_of_each_operator(front, part):
    graphs, sample, expected = [], [], []
    for op in NAMES[part::4]:
        small = [case for case in cases()[op] if sum(x.size for x in case[2]) <= 2000]
        for _, proto, inputs, outputs in small[-1:]:
            model, given = load(front, proto, inputs)
            graphs.append(passes.finish(passes.prepare(model.graph)))
            sample += stored_inputs(model, given)
            outputs = in_fixed_room(model, outputs)
            expected += [y.astype(np.float32) if y.dtype.kind == "f" else y for y in outputs]
    (got,) = run_in_c(side_by_side(graphs), [sample])
    front.assert_close(got, expected, 2e-4)
