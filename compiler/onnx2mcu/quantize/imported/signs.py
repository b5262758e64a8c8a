"""Unsigned tensors as signed ones: the values and the zero point move down by half the range."""

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import DType, Quant, limits
from onnx2mcu.lowering.formats import Format


def signed_type(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def distance(source: DType, target: DType) -> int:
    """What is added to a stored value of one type to give the same place in the other's range."""
    return limits(target)[0] - limits(source)[0]


def recast(held: Format, dtype: DType) -> Format:
    """The same real values in a type of the same size."""
    quant = held.quant
    zeros = np.asarray(quant.zero_point + distance(held.dtype, dtype))
    return Format(dtype, Quant(quant.scale, zeros, quant.axis))


def flipped(builder: Builder, x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    quant = None if x.quant is None else recast(Format.of(x), dtype).quant
    top_bit = limits(x.dtype)[0] or -limits(dtype)[0]
    return builder.map(lambda value: ex.cast(ex.call("xor", value, top_bit), dtype), x, quant=quant)
