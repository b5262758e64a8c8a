"""How types and numbers are spelled in C."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx2mcu.backend.index import Index
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, Array, DType, limits
from onnx2mcu.resources import environment

_OTHER_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bool": "uint8_t"}


def c_type(dtype: DType) -> str:
    return _OTHER_TYPES.get(dtype.name, f"{dtype.name}_t")


def c_number(value: float, dtype: DType = FLOAT) -> str:
    """A constant expression that reads back as exactly this value."""
    if dtype == FLOAT:
        if math.isnan(value):
            return "NAN"
        with np.errstate(over="ignore"):
            single = np.float32(value)
        return str(single).replace("inf", "INFINITY") if np.isinf(single) else f"{single!s}f"
    whole = int(value)
    if dtype == BOOL or abs(whole) <= limits(INT32)[1]:
        return str(whole)
    if whole == limits(dtype)[0]:
        return f"{dtype.name.upper()}_MIN"
    return f"{dtype.name.upper()}_C({whole})"


def c_rows(array: Array) -> Iterator[str]:
    """The elements of an initializer, a line at a time."""
    flat, small = array.ravel(), array.dtype.kind in "iu" and array.dtype.itemsize <= 2
    width = {1: 20, 2: 12}.get(array.dtype.itemsize, 6)
    for start in range(0, flat.size, width):
        values = flat[start : start + width].tolist()
        yield ", ".join(map(str, values) if small else (c_number(v, array.dtype) for v in values))


def narrowest(values: Array) -> Array:
    """Integers in the smallest signed type that holds them."""
    for dtype in (np.int8, np.int16, np.int32):
        if np.array_equal(values.astype(dtype), values):
            return values.astype(dtype)
    return values.astype(np.int64)


environment().filters.update(
    c_type=c_type, c_number=c_number, c_int=partial(c_number, dtype=INT32), c_rows=c_rows
)
environment().globals.update(index=Index.of)
