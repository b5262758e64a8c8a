"""The graph's inputs and outputs: their types, and the sizes of open dimensions."""

from collections.abc import Mapping, Sequence

import onnx

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import FLOAT, DType, Shape
from onnx2mcu.text import printable

Dimension = int | str
"""A size, or the name of an open dimension."""
_UNNAMED = "?"


def true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the initializers as inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in stored]


def dimensions(value: onnx.ValueInfoProto) -> list[Dimension] | None:
    """None where even the rank is open."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else protos.text(dim.dim_param) or _UNNAMED
        for dim in value.type.tensor_type.shape.dim
    ]


def named_sizes(
    inputs: Sequence[onnx.ValueInfoProto], given: Mapping[str, Shape]
) -> dict[str, int]:
    """A dimension's name stands for one size: the user's, or 1 if it is some input's first."""
    sizes: dict[str, int] = {}
    for value in inputs:
        dims = dimensions(value) or []
        sizes |= {dim: 1 for dim in dims[:1] if isinstance(dim, str)}
    for value in inputs:
        pairs = zip(dimensions(value) or [], given.get(protos.text(value.name), ()), strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    sizes.pop(_UNNAMED, None)
    return sizes


def input_port(value: onnx.ValueInfoProto, given: Shape | None, sizes: Mapping[str, int]) -> Port:
    name, dims = protos.text(value.name), dimensions(value)
    require(value.type.HasField("tensor_type"), "it must be a tensor, not a sequence or a map")
    dtype = _port_type(value.type.tensor_type.elem_type)
    shape = _default_shape(name, dims, sizes) if given is None else _given_shape(given, dims)
    check_shape(shape)
    return Port(name, shape, dtype)


def _shown(dims: Sequence[Dimension]) -> str:
    return printable(f"[{', '.join(map(str, dims))}]")


def _default_shape(name: str, dims: list[Dimension] | None, sizes: Mapping[str, int]) -> Shape:
    option = f"--input-shape {printable(name)}="
    if dims is None:
        raise InputError(f"the file gives no shape. Give it with {option}SIZE,SIZE,...")
    filled = [
        dim if isinstance(dim, int) else sizes.get(dim, None if axis else 1)
        for axis, dim in enumerate(dims)
    ]
    example = ",".join("SIZE" if size is None else str(size) for size in filled)
    require(
        None not in filled,
        f"shape {_shown(dims)} has an open dimension. Fix it with {option}{example}",
    )
    return tuple(size for size in filled if size is not None)


def _given_shape(given: Shape, dims: list[Dimension] | None) -> Shape:
    shape = tuple(map(int, given))
    require(min(shape, default=1) >= 1, f"--input-shape {list(shape)} needs sizes of at least 1")
    if dims is not None:
        pairs = zip(dims, shape, strict=False)
        require(
            len(dims) == len(shape)
            and all(isinstance(dim, str) or dim in (0, size) for dim, size in pairs),
            f"--input-shape {list(shape)} does not fit the model's {_shown(dims)}: "
            "it must give every dimension, and can change only open ones",
        )
    return shape


def _port_type(code: int) -> DType:
    protos.computed_type(code)
    require(code != onnx.TensorProto.BFLOAT16, "bfloat16 is not supported here: cast it to float32")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def output_port(value: onnx.ValueInfoProto, tensor: Tensor) -> Port:
    require(tensor.size, f"it is empty, with shape {list(tensor.shape)}")
    declared = value.type.tensor_type.elem_type
    is_converted = tensor.dtype == FLOAT and declared in protos.OTHER_FLOATS
    dtype = _port_type(declared) if is_converted else tensor.dtype
    return Port(protos.text(value.name), tensor.shape, dtype)
