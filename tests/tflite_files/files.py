"""Writes small .tflite files, and runs them in LiteRT and through the compiler's reference."""

from dataclasses import replace

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema

from onnx2mcu import frontend, passes, quantize
from onnx2mcu.ir.reference import run_model

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)


class File:
    """`numbers` is float32, int8, uint8 or int16: the type of every tensor that names none."""

    def __init__(self, numbers="float32"):
        self.numbers, self.rng = np.dtype(numbers), np.random.default_rng(0)
        self.model = schema.ModelT()
        self.model.version, self.model.operatorCodes = 3, []
        self.model.buffers, self.model.subgraphs = [schema.BufferT()], []
        self.is_integer = self.numbers.kind != "f"
        self.new_graph()

    def new_graph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.model.subgraphs.append(self.graph)

    def raw(self, shape, dtype, scale=None, zero=0, axis=0, data=None, variable=False):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, str(dtype).upper())
        tensor.isVariable = variable
        if scale is not None:
            tensor.quantization = quant = schema.QuantizationParametersT()
            quant.scale, quant.quantizedDimension = np.ravel(scale).tolist(), axis
            quant.zeroPoint = [zero] * len(quant.scale)
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def tensor(self, *shape, low=-3.0, high=4.0, **fields):
        """It holds the real values from `low` to `high`."""
        if not self.is_integer:
            return self.raw(shape, self.numbers, **fields)
        if self.numbers == np.int16:
            return self.raw(shape, self.numbers, max(-low, high) / 32768, **fields)
        scale = (high - low) / 256
        zero = min(round(-low / scale), 255) + np.iinfo(self.numbers).min
        return self.raw(shape, self.numbers, scale, int(zero), **fields)

    def input(self, *shape, dtype=None, **limits):
        self.graph.inputs.append(self.raw(shape, dtype) if dtype else self.tensor(*shape, **limits))
        return self.graph.inputs[-1]

    def integers(self, values):
        return self.raw(np.shape(values), "int32", data=values)

    def scale_of(self, tensor):
        return np.array(self.graph.tensors[tensor].quantization.scale)

    def weights(self, *shape, axis=None, dtype=None):
        """Per channel along `axis`, where the type allows that."""
        real = self.rng.normal(0, 1.5 * (np.prod(shape) / shape[axis or 0]) ** -0.5, shape)
        dtype = np.dtype(dtype or ("int8" if self.numbers == np.int16 else self.numbers))
        if dtype.kind == "f":
            return self.raw(shape, dtype, data=real)
        axis = None if dtype == np.uint8 else axis
        others = tuple(other for other in range(len(shape)) if other != axis)
        scale = np.abs(real).max(others, keepdims=True) / (120 << 8 * (dtype.itemsize - 1))
        zero = 130 if dtype == np.uint8 else 0
        return self.raw(shape, dtype, scale, zero, axis or 0, np.rint(real / scale) + zero)

    def bias(self, count, x, weights):
        real = self.rng.normal(0, 0.3, count)
        if not self.is_integer:
            return self.raw([count], "float32", data=real)
        scale = self.scale_of(x) * self.scale_of(weights)
        dtype = "int64" if self.numbers == np.int16 else "int32"
        return self.raw([count], dtype, scale, data=np.rint(real / scale))

    def op(self, name, inputs, outputs, options=None, intermediates=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.customCode = name if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), inputs
        operator.outputs, operator.intermediates = np.ravel(outputs).tolist(), intermediates
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for field, value in fields.items():
                assert hasattr(operator.builtinOptions, field), field
                setattr(operator.builtinOptions, field, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def save(self, folder, outputs):
        self.model.subgraphs[0].outputs = np.ravel(outputs).tolist()
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path = folder / "model.tflite"
        path.write_bytes(builder.Output())
        return path


def litert(path, samples):
    """Its reference kernels, with no reset between samples."""
    kernels = interpreter.OpResolverType.BUILTIN_REF
    runner = interpreter.Interpreter(str(path), experimental_op_resolver_type=kernels)
    runner.allocate_tensors()
    for sample in samples:
        for port, value in zip(runner.get_input_details(), sample, strict=True):
            runner.set_tensor(port["index"], value)
        runner.invoke()
        yield [runner.get_tensor(port["index"]) for port in runner.get_output_details()]


def compiled(path):
    model = frontend.load(path, {}).model
    model = quantize.import_quantized(replace(model, graph=passes.prepare(model.graph)))
    return replace(model, graph=passes.finish(model.graph))


def random_samples(model, count=6, positive=False):
    rng = np.random.default_rng(1)

    def values(port):
        if port.dtype.kind == "f":
            return rng.uniform(0.1 if positive else -3, 4, port.shape).astype(port.dtype)
        if port.dtype.itemsize > 2 or port.dtype == bool:
            return rng.integers(0, 2, port.shape).astype(port.dtype)
        kind = np.iinfo(port.dtype)
        least = (kind.min + kind.max) // 2 + 8 if positive else kind.min
        return rng.integers(least, kind.max, port.shape, port.dtype, endpoint=True)

    return [[values(model.inputs[index]) for index in model.public_inputs] for _ in range(count)]


def assert_follows_litert(path, steps=1, positive=False):
    """Floats to rounding, and integers to so many steps of a byte, in integers alone."""
    model = compiled(path)
    samples = random_samples(model, positive=positive)
    for wanted, got in zip(litert(path, samples), run_model(model, samples), strict=True):
        for want, have in zip(wanted, got, strict=True):
            assert (have.shape, have.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(have, want, rtol=2e-5, atol=2e-5)
            else:
                allowed = {"int8": steps, "uint8": steps, "int16": 16 * steps}.get(
                    want.dtype.name, 0
                )
                assert np.abs(have.astype(int) - want).max() <= allowed
    assert not quantize.float_islands(model) or model.inputs[0].dtype.kind == "f"
