"""ONNX Runtime on the original model: the one check that shares no code with the compiler."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx2mcu.data.frames import input_of
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import INT32, INT64, Array
from onnx2mcu.text import printable
from onnx2mcu.verify.unsigned_weights import with_unsigned_weights

_FATAL_ONLY = 4


class OracleUnavailable(Exception):
    """ONNX Runtime cannot load or run the model."""


class Oracle:
    """Keeps its own states and a stream's window from call to call, as the C does."""

    def __init__(self, folder: Folder, session: Any = None) -> None:
        """`session` is another runtime with ONNX Runtime's `run`."""
        self._model = model = folder.model
        try:
            self._session = session or _session(with_unsigned_weights(folder.onnx) or folder.onnx)
        except OracleUnavailable:
            self._session = _session(folder.onnx)
        names = next((port.classes for port in model.outputs if port.classes), ())
        self._classes = {name: index for index, name in enumerate(names)}
        self._feeds = {
            port.name: _to_onnx_order(_start(port), port)
            for port in (model.inputs[state.input] for state in model.own_states)
        }
        self._windows = dict(zip(model.public_inputs, map(_start, model.sample_ports), strict=True))

    def pass_by(self, sample: Sequence[Array]) -> None:
        """A call whose outputs nobody wants."""
        if self._model.own_states:
            self(sample)
        else:
            self._slide(sample)

    def _slide(self, sample: Sequence[Array]) -> None:
        given = dict(zip(self._model.public_inputs, sample, strict=True))
        for stream in self._model.streams:
            joined = np.concatenate([self._windows[stream.input], given[stream.input]], stream.axis)
            given[stream.input] = np.split(joined, [stream.step], stream.axis)[1]
        self._windows = given

    def __call__(self, sample: Sequence[Array]) -> list[Array]:
        """The public outputs, with their axes in the ports' order. Counted rows may be more."""
        model = self._model
        self._slide(sample)
        for index, value in self._windows.items():
            self._feeds[model.inputs[index].name] = _to_onnx_order(value, model.inputs[index])
        try:
            outputs = [_as_array(y, self._classes) for y in self._session.run(None, self._feeds)]
        except Exception as error:
            raise OracleUnavailable(f"cannot run the model ({printable(str(error))})") from error
        outputs = _as_the_model_ends(model, outputs)
        for state in model.own_states:
            name = model.inputs[state.input].name
            self._feeds[name] = outputs[state.output].reshape(self._feeds[name].shape)
        return [
            np.moveaxis(outputs[index], 1, -1)
            if model.outputs[index].channels_last
            else outputs[index]
            for index in model.public_outputs
        ]


def _as_the_model_ends(model: Model, outputs: list[Array]) -> list[Array]:
    """With what the compile added behind them."""
    if (ending := model.ending) is not None:
        pairs = zip(outputs, ending.inputs, strict=True)
        return run_graph(ending, [value.astype(x.dtype) for value, x in pairs])
    counts = {
        port.rows.count: value.size // math.prod(port.shape[port.rows.axis + 1 :])
        for port, value in zip(model.outputs, outputs, strict=False)
        if port.rows
    }
    return [*outputs, *(np.array([counts[index]], INT32) for index in sorted(counts))]


def _session(model: bytes) -> Any:
    import onnxruntime as ort  # Slow to import, and only `verify` needs it.

    options = ort.SessionOptions()
    # Its rewrites change the results of quantized models, from one processor to the next.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    try:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # Its errors have no closer common base.
        raise OracleUnavailable(f"cannot load the model ({printable(str(error))})") from error


def _start(port: Port) -> Array:
    if port.start is not None:
        return port.start
    zeros = np.zeros(port.shape, port.dtype)
    if port.quant is None or port.dtype.kind == "f":
        return zeros
    return port.quant.quantize(zeros, port.dtype)


def _to_onnx_order(value: Array, port: Port) -> Array:
    if port.frame:
        value, port = input_of(port.frame, value), port.frame.source
    return np.array(np.moveaxis(value, -1, 1) if port.channels_last else value, order="C")


def _as_array(output: Any, classes: Mapping[str, int]) -> Array:
    """A ZipMap gives a dictionary of scores for each row, sorted by label. Strings are indices."""
    if isinstance(output, list) and all(isinstance(row, dict) for row in output):
        rows = [
            [row[x] for x in (classes if row.keys() == classes.keys() else row)] for row in output
        ]
        return np.array(rows, np.float32)
    if np.asarray(output).dtype == object:
        return np.asarray(np.vectorize(lambda name: classes.get(name, -1), [INT64])(output))
    return np.asarray(output)
