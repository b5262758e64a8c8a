"""Keeps ONNX Runtime exact on quantized operators.

On x86 processors without VNNI, its uint8 x int8 kernels saturate partial sums at 16 bits. Its
uint8 x uint8 kernels do not, and adding 128 to weights and their zero point changes no result.
"""

from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper


class _Positions(NamedTuple):
    weights: int
    weights_zero: int
    input_zero: int | None = None


_OPERATORS = {
    "QLinearConv": _Positions(3, 5, 2),
    "QLinearMatMul": _Positions(3, 5, 2),
    "QGemm": _Positions(3, 5, 2),
    "ConvInteger": _Positions(1, 3, 2),
    "MatMulInteger": _Positions(1, 3, 2),
    "MatMulIntegerToFloat": _Positions(1, 5, 4),
    "DynamicQuantizeMatMul": _Positions(1, 3),
}


def with_unsigned_weights(content: bytes) -> bytes | None:
    """The same model with uint8 weights where inputs are uint8. None if nothing changes."""
    try:
        model = onnx.load_from_string(content)
    except DecodeError:
        return None
    graph = model.graph
    signed = {x.name: x for x in graph.initializer if x.data_type == onnx.TensorProto.INT8}
    added: dict[str, onnx.TensorProto] = {}

    def unsigned(name: str) -> str:
        """An absent zero point is 0."""
        values = numpy_helper.to_array(signed[name]) if name else np.zeros((), np.int8)
        shifted = np.asarray(values.astype(np.int16) + 128, np.uint8)
        added[name] = numpy_helper.from_array(shifted, f"{name}/onnx2mcu/uint8")
        return added[name].name

    for node in (node for node in graph.node if node.op_type in _OPERATORS):
        at, given = _OPERATORS[node.op_type], dict[int | None, str](enumerate(node.input))
        weights, zero = given.get(at.weights, ""), given.get(at.weights_zero, "")
        input_is_signed = given.get(at.input_zero) in signed
        if weights in signed and (zero in signed or not zero) and not input_is_signed:
            node.input.extend([""] * (at.weights_zero + 1 - len(node.input)))
            node.input[at.weights], node.input[at.weights_zero] = unsigned(weights), unsigned(zero)
    graph.initializer.extend(added.values())
    return model.SerializeToString() if added else None
