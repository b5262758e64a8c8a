"""A .tflite file as plain data. What it states is checked before anything is allocated."""

import inspect
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx.limits import MOST_FILE_BYTES, MOST_NODES, check_shape
from onnx2mcu.ir.types import INT8, Array, DType, Quant, Shape, limits

_VERSION = 3
_MOST_ENTRIES = 8 * MOST_NODES
"""Tensors, operators and their operands together. Tables may share a vector, so few bytes can
claim very many."""
_MOST_NAME_BYTES = 1000
_NUMBERS = {
    "FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32",
    "UINT64", "BOOL",
}  # fmt: skip
_OVERRUNS = (struct.error, IndexError, ValueError, TypeError, OverflowError, AttributeError)
"""What the schema's accessors raise when an offset leads nowhere."""


def _names(enumeration: Any) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_TYPES, _OPERATORS = _names(tflite.TensorType), _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    shape: Shape
    kind: str
    """The schema's name for its type, or SPARSE."""
    quant: Quant | None
    data: Array | None
    is_variable: bool
    is_open: bool
    """A dimension other than the batch is left to run time."""

    @property
    def dtype(self) -> DType:
        require(self.kind in _NUMBERS, f"tensors of type {self.kind} are not supported")
        return np.dtype(self.kind.lower())

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class FileOperator:
    name: str
    """A builtin operator's, or the custom code."""
    is_custom: bool
    inputs: Sequence[FileTensor | None]
    outputs: Sequence[FileTensor]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Subgraph:
    inputs: Sequence[FileTensor]
    outputs: Sequence[FileTensor]
    operators: Sequence[FileOperator]


class Damaged(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the file starts like TensorFlow Lite (.tflite), but is truncated or damaged "
            f"({cause}). Convert or download it again"
        )


def _intact(holds: object, cause: str) -> None:
    if not holds:
        raise Damaged(cause)


def _text(data: bytes | None) -> str:
    return (data or b"")[:_MOST_NAME_BYTES].decode("utf-8", "replace")


def _vector(values: Array | int) -> Array:
    """The schema gives 0 for one that is absent."""
    return np.empty(0, np.int64) if isinstance(values, int) else values


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data, 0)
        self._entries = self._bytes = 0

    def _counted(self, count: int) -> range:
        self._entries += count
        _intact(count <= len(self._data), "a list is longer than the file")
        require(
            self._entries <= _MOST_ENTRIES, f"it has over {_MOST_ENTRIES:,} tensors and operands"
        )
        return range(count)

    def subgraphs(self) -> list[Subgraph]:
        version = self._model.Version()
        _intact(version == _VERSION, f"its schema has version {version}, not {_VERSION}")
        _intact(self._model.SubgraphsLength(), "it holds no graph")
        numbers = self._counted(self._model.SubgraphsLength())
        return [self._subgraph(self._model.Subgraphs(number)) for number in numbers]

    def _subgraph(self, graph: Any) -> Subgraph:
        tensors = [self._tensor(graph.Tensors(i)) for i in self._counted(graph.TensorsLength())]

        def picked(numbers: Array | int, least: int = 0) -> list[Any]:
            self._counted(len(own := _vector(numbers)))
            _intact(np.all((own >= least) & (own < len(tensors))), "a tensor's number is too large")
            return [tensors[number] if number >= 0 else None for number in own]

        operators = []
        for stored in map(graph.Operators, self._counted(graph.OperatorsLength())):
            ends = picked(stored.InputsAsNumpy(), -1), picked(stored.OutputsAsNumpy())
            operators.append(FileOperator(*self._code(stored), *ends, _options(stored)))
        return Subgraph(picked(graph.InputsAsNumpy()), picked(graph.OutputsAsNumpy()), operators)

    def _code(self, operator: Any) -> tuple[str, bool]:
        _intact(
            operator.OpcodeIndex() < self._model.OperatorCodesLength(), "an operator has no code"
        )
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return _text(code.CustomCode()), True
        return _OPERATORS.get(number, f"number {number}"), False

    def _buffer(self, number: int) -> Array:
        _intact(number < max(self._model.BuffersLength(), 1), "a tensor has no buffer")
        if not number:
            return np.empty(0, np.uint8)
        buffer = self._model.Buffers(number)
        if buffer.Offset() > 1:  # Large files keep their weights behind the flatbuffer.
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer.DataAsNumpy())

    def _tensor(self, tensor: Any) -> FileTensor:
        self._counted(tensor.ShapeLength() + tensor.ShapeSignatureLength())
        name, shape = _text(tensor.Name()), tuple(_vector(tensor.ShapeAsNumpy()).tolist())
        check_shape(shape)
        kind = "SPARSE" if tensor.Sparsity() else _TYPES.get(tensor.Type(), f"{tensor.Type()}")
        raw, data = self._buffer(tensor.Buffer()), None
        self._bytes += raw.size
        require(
            self._bytes <= MOST_FILE_BYTES, f"its constants take over {MOST_FILE_BYTES:,} bytes"
        )
        if kind == "INT4" and raw.size:
            nibbles = np.stack([raw << 4, raw], 1).view(INT8) >> 4
            kind, raw = "INT8", nibbles.ravel()[: math.prod(shape)]
        if kind in _NUMBERS and (raw.size or 0 in shape):
            dtype = np.dtype(kind.lower())
            fits = raw.size == math.prod(shape) * dtype.itemsize
            _intact(fits, f"a tensor of shape {list(shape)} has {raw.size} bytes")
            data = raw != 0 if kind == "BOOL" else np.frombuffer(raw.tobytes(), dtype)
            data = data.reshape(shape)
        is_open = bool(np.any(_vector(tensor.ShapeSignatureAsNumpy())[1:] < 0))
        quant = self._quant(tensor.Quantization(), shape, kind) if "INT" in kind else None
        return FileTensor(name, shape, kind, quant, data, bool(tensor.IsVariable()), is_open)

    def _quant(self, stated: Any, shape: Shape, kind: str) -> Quant | None:
        if stated is None or not stated.ScaleLength():
            return None
        scales, zeros = stated.ScaleAsNumpy(), _vector(stated.ZeroPointAsNumpy())
        # Old converters give a bias the axis of its weights.
        axis = 0 if len(shape) == 1 else stated.QuantizedDimension()
        fits = len(scales) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scales))
        _intact(
            fits and len(zeros) in (0, 1, len(scales)), "a tensor's scales do not fit its shape"
        )
        self._bytes += scales.nbytes + zeros.nbytes
        _intact(np.all(np.isfinite(scales) & (scales >= 0)), "a scale is negative or no number")
        if kind in _NUMBERS:
            least, most = limits(np.dtype(kind.lower()))
            _intact(np.all((zeros >= least) & (zeros <= most)), "a zero point is outside its type")
        # A scale of 0 says that there is none, or that a channel's weights are all zero.
        if not scales.any():
            return None
        return Quant.of(
            np.where(scales > 0, scales, scales.max()), zeros if len(zeros) else 0, axis
        )


def _options(operator: Any) -> dict[str, Any]:
    """Each number and text of the operator's table, by the schema's name."""
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or not hasattr(tflite, kind):
        return {}
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    fields = vars(type(options)).items()
    getters = {
        name: x for name, x in fields if inspect.isfunction(x) and x.__code__.co_argcount == 1
    }
    return {name: getter(options) for name, getter in getters.items()}


def read_subgraphs(data: bytes) -> list[Subgraph]:
    try:
        return _Reader(data).subgraphs()
    except _OVERRUNS as error:
        raise Damaged("a table points outside it") from error
