"""Builds small ONNX models for tests, and runs them in ONNX Runtime.

g = OnnxGraph()
y = g.Relu(g.Conv(g.input(1, 3, 8, 8), g.weights(4, 3, 3, 3), pads=[1, 1, 1, 1]))
path = g.save(tmp_path / "model.onnx", y)
expected = run_onnx(path, g.samples(4))
"""

import functools
import math

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class OnnxGraph:
    """Any capitalised method adds that operator. Its operands are names, None, or constants."""

    def __init__(self, opset=17, seed=0):
        self.opsets = {"": opset}
        self.rng = np.random.default_rng(seed)
        self.nodes, self.initializers, self.functions = [], [], []
        self.inputs = {}

    def input(self, *shape, dtype=np.float32, low=-1, high=1, name=None):
        """Its samples are uniform from `low` to `high`, both included for integers."""
        name = name or f"input{len(self.inputs)}"
        self.inputs[name] = shape, np.dtype(dtype), low, high
        return name

    def constant(self, value, dtype=None, name=None):
        """float64 becomes float32 unless `dtype` asks for it."""
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        name = name or f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape):
        return self.constant(self.rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]) or 1))

    def node(self, op, *operands, name=None, outputs=1, domain="", **attributes):
        """The output's name, or a list of them. The first output is named like the node."""
        name = name or f"{op.lower()}{len(self.nodes)}"
        results = [name, *(f"{name}_{index}" for index in range(1, outputs))]
        names = [self._name_of(operand) for operand in operands]
        self.opsets.setdefault(domain, 1)
        self.nodes.append(helper.make_node(op, names, results, name, domain=domain, **attributes))
        return name if outputs == 1 else results

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def _name_of(self, operand):
        if operand is None:
            return ""
        return operand if isinstance(operand, str) else self.constant(operand)

    def proto(self, *outputs):
        """The outputs get their element types, where ONNX can infer them, and no shapes."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype, _, _) in self.inputs.items()
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "test", inputs, [], self.initializers),
            opset_imports=[helper.make_opsetid(*pair) for pair in self.opsets.items()],
            functions=self.functions,
            ir_version=10,
        )
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        types = {value.name: value.type.tensor_type.elem_type for value in [*inferred, *inputs]}
        for name in outputs:
            if types.get(name):
                model.graph.output.append(helper.make_tensor_value_info(name, types[name], None))
            else:
                model.graph.output.add(name=name)
        return model

    def save(self, path, *outputs):
        onnx.save(self.proto(*outputs), path)
        return path

    def samples(self, count=4, seed=1):
        """For each sample, one array for each input."""
        rng = np.random.default_rng(seed)

        def draw(shape, dtype, low, high):
            if dtype.kind == "f":
                return np.asarray(rng.uniform(low, high, shape), dtype)
            if dtype.kind == "b":
                return np.asarray(rng.random(shape) < 0.5)
            return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)

        return [[draw(*spec) for spec in self.inputs.values()] for _ in range(count)]

    def save_samples(self, path, count=16, seed=1):
        """An .npz for --calibration or --data."""
        columns = zip(*self.samples(count, seed), strict=True)
        np.savez(path, **dict(zip(self.inputs, map(np.stack, columns), strict=True)))
        return path


def run_onnx(model, samples):
    """ONNX Runtime's outputs for each sample, with its rewrites off. `model` is a path or bytes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options)
    names = [value.name for value in session.get_inputs()]
    rows = [session.run(None, dict(zip(names, sample, strict=True))) for sample in samples]
    return [[_tensor_of(output) for output in row] for row in rows]


def _tensor_of(output):
    """A ZipMap gives a dictionary for each row."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return np.asarray(output)
