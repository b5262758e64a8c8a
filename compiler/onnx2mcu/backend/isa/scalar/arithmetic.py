"""How plain C sums its products and turns each sum into an output. See arithmetic.j2."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.c_syntax import c_number
from onnx2mcu.backend.conv.epilogue import (
    ALWAYS_EXACT,
    FULL,
    HIGH,
    SHIFT,
    Form,
    Method,
    plan_epilogue,
)
from onnx2mcu.backend.conv.packer import Field, Packing
from onnx2mcu.backend.isa.scalar.compilers import (
    compiler_for,
    instructions,
    product_work,
    step_work,
)
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import FLOAT, INT16, INT32, Array, DType, limits
from onnx2mcu.targets import Target, Work

HEADERS = ("onnx2mcu_scalar.h",)

_MOST_LONG_TERMS = 60_000
"""The shortfall of a rough sum grows by up to 2^16 for each term, and must fit in 32 bits."""
_ROUGH_BITS = (16, 12, 8)
_SPLIT = tuple(
    Method("shift", 32 + bits, range(bits, 40), margin=_MOST_LONG_TERMS + 1 << bits)
    for bits in _ROUGH_BITS
)
"""A long sum whose rescale drops at least the bits that its rough word lacks."""
_METHODS = (SHIFT, HIGH, FULL, *_SPLIT, ALWAYS_EXACT)
_RESCALING = {"shift": 1, "high": 4, "full": 30}
"""Instructions."""


@dataclass(frozen=True)
class Arithmetic:
    """All that a routine must know of it, so that layers which agree here can share code."""

    form: Form | None
    """None for floats: the bias plus the products, or plus their sum times a scale."""
    x: DType
    weight: DType
    y: DType
    low: str
    high: str
    terms: tuple[str, ...]
    """The words that each channel has."""
    rough_bits: int = 0
    """Of a long sum, which is kept as its low word and roughly as a word without so many bits."""
    run: int = 1
    """Products that a long sum can add up in 32 bits before it takes them in."""

    @property
    def is_float(self) -> bool:
        return self.form is None

    @property
    def is_long(self) -> bool:
        return self.rough_bits > 0

    @property
    def value(self) -> DType:
        """Of factors and terms in registers."""
        return FLOAT if self.is_float else INT32

    def product_work(self, target: Target) -> Work:
        return product_work(target, self.x) + self.is_long * instructions(2 / self.run)

    def weight_work(self, target: Target) -> Work:
        load = compiler_for(target).load(self.weight)
        return load + step_work(target, FLOAT) if "scale" in self.terms else load

    def output_work(self, target: Target) -> Work:
        """From the start of a sum to its store, without the products."""
        if self.form is None:
            return instructions(3) + (1 + 2 * ("scale" in self.terms)) * step_work(target, FLOAT)
        return instructions(6 + _RESCALING[self.form] + 5 * self.is_long, branches=1)


@dataclass(frozen=True)
class Numbers:
    """A layer's arithmetic and its arrays, which all have the output channel as first axis."""

    arithmetic: Arithmetic
    weights: tuple[Field, ...]
    """With the shifts behind them in the same type, so that one pointer serves both."""
    terms: tuple[Field, ...]
    zero_point: int = 0

    def records(self, channels: int) -> dict[str, Packing]:
        return {
            "weights": Packing(self.weights, self.arithmetic.weight, channels),
            "terms": Packing(self.terms, self.arithmetic.value, channels),
        }


def _fields(terms: dict[str, Array], dtype: DType) -> tuple[Field, ...]:
    return tuple(Field(name, values.astype(dtype)) for name, values in terms.items())


def _float_numbers(conv: Conv) -> Numbers:
    terms = {"bias": conv.bias}
    if conv.weight_scale is not None:
        terms["scale"] = conv.weight_scale
    bounds = c_number(conv.low), c_number(conv.high)
    arithmetic = Arithmetic(None, FLOAT, conv.weights.dtype, FLOAT, *bounds, tuple(terms))
    return Numbers(arithmetic, (Field("weights", conv.weights, step=1),), _fields(terms, FLOAT))


def numbers_of(conv: Conv, dtype: DType) -> Numbers | None:
    """`dtype` is the input's type. None if the sums are too long for 32-bit registers."""
    if conv.rescale is None:
        return _float_numbers(conv)
    epilogue = plan_epilogue(conv, dtype, _METHODS)
    if epilogue is None or (epilogue.is_long and conv.weights[0].size > _MOST_LONG_TERMS):
        return None
    terms, shifts, rough_bits = {"bias": epilogue.bias}, epilogue.shift, 0
    if epilogue.method in _SPLIT:
        rough_bits = epilogue.method.shifts.start
        terms["rough_bias"], shifts = epilogue.bias >> rough_bits, shifts - rough_bits
    elif epilogue.is_long:
        terms["bias_top"], rough_bits = epilogue.bias >> 32, _ROUGH_BITS[0]
    if epilogue.form != "shift":
        terms["multiplier"] = epilogue.multiplier
    run = 2 if epilogue.is_long and np.min(epilogue.weights) > limits(INT16)[0] else 1
    types = dtype, conv.weights.dtype, conv.dtype
    bounds = c_number(epilogue.low, INT32), c_number(epilogue.high, INT32)
    return Numbers(
        Arithmetic(epilogue.form, *types, *bounds, tuple(terms), rough_bits, run),
        (Field("weights", epilogue.weights, step=1), *_fields({"shift": shifts}, types[1])),
        _fields(terms, INT32),
        epilogue.zero_point,
    )
