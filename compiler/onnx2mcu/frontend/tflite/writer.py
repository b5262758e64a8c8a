"""Builds the ONNX graph. A quantized tensor of the file has a stored form and a real one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.contents import FileTensor
from onnx2mcu.ir.types import FLOAT, INT64, Array, DType, Quant, Shape, along
from onnx2mcu.text import printable

_PLUMBING = {"Transpose", "Reshape", "QuantizeLinear", "DequantizeLinear", "Identity"}


@dataclass(frozen=True, eq=False)
class Variable:
    """What lasts from one call to the next, by the names of its two ends."""

    input: str
    output: str
    start: Array


def declared(name: str, shape: Shape, dtype: DType) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._layer, self._is_named = "", False
        self._uses: dict[str, int] = {}
        self._stored: dict[FileTensor, str] = {}
        self._known: dict[FileTensor, FileTensor] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name

    def begin_layer(self, name: str) -> None:
        self._layer, self._is_named = name, False

    def nodes_of(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """The first node that computes something takes the layer's name."""
        is_main = op not in _PLUMBING and not self._is_named
        self._is_named |= is_main
        name = self.fresh(f"{self._layer}#" if is_main else f"{self._layer}/{op}#")
        outputs = [f"{name}{place}" for place in range(count)]
        self.nodes.append(
            helper.make_node(op, inputs, outputs, name.replace("#", ""), **attributes)
        )
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes_of(op, inputs, 1, **attributes)[0]

    def constant(self, values: ArrayLike, dtype: DType = INT64) -> str:
        name = self.fresh("#constant")
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def number(self, value: float) -> str:
        return self.constant(value, FLOAT)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.constant(shape), allowzero=1)

    def transpose(self, x: str, *perm: int) -> str:
        return self.node("Transpose", x, perm=perm)

    def sliced(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.node("Slice", x, *(self.constant([n]) for n in (start, stop, axis)))

    def _conversion(self, op: str, x: str, quant: Quant, dtype: DType) -> str:
        terms = self.constant(quant.scale, FLOAT), self.constant(quant.zero_point, dtype)
        return self.node(op, x, *terms, axis=quant.axis or 0)

    def quantized(self, x: str, like: FileTensor) -> str:
        if like.quant is None:
            return x
        require(
            like.dtype.itemsize <= 2, f"results that are quantized to {like.kind} are not supported"
        )
        return self._conversion("QuantizeLinear", x, like.quant, like.dtype)

    def dequantized(self, x: str, like: FileTensor) -> str:
        if like.quant is None:
            return x
        return self._conversion("DequantizeLinear", x, like.quant, like.dtype)

    def fixed(self, tensor: FileTensor) -> FileTensor | None:
        """The constant that it is, or that it is converted from."""
        found = self._known.get(tensor, tensor)
        return None if found.data is None or tensor in self._stored else found

    def stored(self, tensor: FileTensor) -> str:
        if (constant := self.fixed(tensor)) is not None:
            assert constant.data is not None
            return self.constant(constant.data, constant.dtype)
        require(tensor in self._stored, f"nothing computes its input '{printable(tensor.name)}'")
        return self._stored[tensor]

    def real(self, tensor: FileTensor) -> str:
        constant = self.fixed(tensor)
        if constant is None:
            return self.dequantized(self.stored(tensor), tensor)
        if constant.dtype == np.float16 or (constant.quant and constant.dtype.itemsize > 2):
            return self.constant(real_values(constant), FLOAT)
        return self.dequantized(self.stored(constant), constant)

    def weights(self, tensor: FileTensor, *perm: int) -> str:
        """Real values with their axes in another order. Quantized ones stay integers."""
        constant = self.fixed(tensor)
        if constant is None:
            return self.transpose(self.real(tensor), *perm)
        assert constant.data is not None
        data, quant = constant.data.transpose(perm), constant.quant
        if quant is not None and quant.axis is not None:
            quant = replace(quant, axis=perm.index(quant.axis))
        return self.real(replace(constant, shape=data.shape, data=data, quant=quant))

    def has(self, tensor: FileTensor) -> bool:
        return tensor in self._stored

    def put_stored(self, tensor: FileTensor, name: str) -> None:
        self._stored[tensor] = name

    def put_real(self, tensor: FileTensor, name: str) -> None:
        self.put_stored(tensor, self.quantized(name, tensor))

    def put_constant(self, tensor: FileTensor, constant: FileTensor) -> None:
        self._known[tensor] = constant


def real_values(constant: FileTensor) -> Array:
    assert constant.data is not None
    if (quant := constant.quant) is None:
        return constant.data.astype(FLOAT)
    scale, zero = (along(x, quant.axis, constant.rank) for x in (quant.scale, quant.zero_point))
    with np.errstate(over="ignore"):
        return np.asarray((constant.data - zero) * scale, FLOAT)


def zeros_of(tensor: FileTensor) -> Array:
    """0.0, as the tensor stores it."""
    zeros = np.zeros(tensor.shape, FLOAT)
    if tensor.quant is None:
        return zeros.astype(tensor.dtype)
    return tensor.quant.quantize(zeros, tensor.dtype)
