"""Reads the leaves of ONNX's protobuf messages: text, element types and tensors."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.ir.types import DTYPES, FLOAT, INT8, UINT8, Array, DType
from onnx2mcu.text import printable

_EXACT: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES}
OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
"""Computed in float32."""
FOUR_BITS: dict[int, DType] = {TensorProto.INT4: INT8, TensorProto.UINT4: UINT8}
"""Widened, which is right only for DequantizeLinear."""


def text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def quoted(name: str | bytes) -> str:
    return f"'{printable(text(name))}'"


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def type_name(code: int) -> str:
    names: dict[int, str] = {number: name.lower() for name, number in TensorProto.DataType.items()}
    names |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
    return names.get(code, f"number {code}")


def computed_type(code: int) -> DType:
    """The type in which we compute tensors of an ONNX element type."""
    if code in OTHER_FLOATS:
        return FLOAT
    require(code != TensorProto.STRING, "strings are supported only as class labels: use numbers")
    if code not in _EXACT:
        raise InputError(
            f"element type {type_name(code)} is not supported: use floats, bool, "
            "or integers of 8 to 64 bits"
        )
    return _EXACT[code]


def to_float32(values: Array) -> Array:
    """Finite values stay finite: a mask of float64's lowest number must not become a NaN later."""
    if values.dtype.itemsize <= FLOAT.itemsize:
        return values.astype(FLOAT, copy=False)
    most = float(np.finfo(FLOAT).max)
    return np.where(np.isfinite(values), np.clip(values, -most, most), values).astype(FLOAT)


def stored_array(tensor: TensorProto) -> Array:
    """In the file's own type."""
    check_shape(tensor.dims)
    require(tensor.data_location != TensorProto.EXTERNAL, "its external data is not loaded")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"the stored data does not fit shape {list(tensor.dims)} of "
            f"{type_name(tensor.data_type)}: the file is damaged, so export it again"
        ) from error


def dense_array(tensor: TensorProto) -> Array:
    code = tensor.data_type
    dtype = FOUR_BITS[code] if code in FOUR_BITS else computed_type(code)
    values = stored_array(tensor)
    return to_float32(values) if dtype == FLOAT else values.astype(dtype, copy=False)


def sparse_array(tensor: onnx.SparseTensorProto) -> Array:
    shape = tuple(tensor.dims)
    check_shape(shape)
    values, indices = dense_array(tensor.values), dense_array(tensor.indices)
    bounds = np.array(shape if indices.ndim == 2 else math.prod(shape))
    require(
        values.ndim == 1
        and indices.dtype.kind == "i"
        and indices.shape == values.shape + bounds.shape
        and np.all((indices >= 0) & (indices < bounds)),
        f"the indices of a sparse tensor do not fit its values or its shape {list(shape)}",
    )
    dense = np.zeros(shape, values.dtype)
    dense.flat[np.ravel_multi_index(tuple(indices.T), shape) if bounds.ndim else indices] = values
    return dense


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of their subgraphs, whose depth protobuf's parser bounds."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def stored_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Every tensor in the file."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    nodes = [node for body in bodies for node in nested_nodes(body)]
    sparse = []
    for graph in [model.graph, *(graph for node in nodes for graph in subgraphs(node))]:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
