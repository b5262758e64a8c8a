"""Integer expressions that know their bounds, and so take 64 bits only where 32 can overflow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Elementwise, Expand
from onnx2mcu.ir.types import (
    BOOL,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    Array,
    DType,
    Quant,
    Shape,
    limits,
)  # fmt: skip
from onnx2mcu.lowering.formats import NoIntegerForm

_REGISTERS = (INT32, INT64)
_STORAGE = (INT8, UINT8, INT16, UINT16, INT32, INT64)


def narrowest(low: int, high: int, choices: Sequence[DType] = _STORAGE) -> DType:
    for dtype in choices:
        if limits(dtype)[0] <= low and high <= limits(dtype)[1]:
            return dtype
    raise NoIntegerForm


def register_for(low: int, high: int) -> DType:
    return narrowest(low, high, _REGISTERS)


def read(x: Tensor) -> ex.Expr:
    """An arg that names its tensor. `numbered` gives it a position."""
    return ex.Expr("arg", x.dtype, value=x)


@dataclass(frozen=True, eq=False)
class Ranged:
    """An expression whose value lies in [low, high] for every input. No operation wraps."""

    expr: ex.Expr
    low: int
    high: int

    @staticmethod
    def of(value: "Integers | Tensor | ex.Expr") -> "Ranged":
        """Arrays hold whole numbers, and become constant tensors unless all are equal."""
        if isinstance(value, Ranged):
            return value
        if isinstance(value, Tensor):
            value = read(value)
        if isinstance(value, ex.Expr):
            return Ranged(value, *((0, 1) if value.dtype == BOOL else limits(value.dtype)))
        if not isinstance(value, int) and not np.all(np.isfinite(value)):
            raise NoIntegerForm
        low, high = (value, value) if isinstance(value, int) else map(int, _extremes(value))
        if low == high:
            return Ranged(ex.literal(low, register_for(low, high)), low, high)
        data = _without_repeats(np.asarray(value)).astype(narrowest(low, high))
        return Ranged(read(constant(data)), low, high)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def is_always(self, number: int) -> bool:
        return self.low == self.high == number

    def known(self, low: int, high: int) -> "Ranged":
        """With tighter bounds, which the caller has proved."""
        return Ranged(self.expr, max(low, self.low), min(high, self.high))

    def as_type(self, dtype: DType) -> ex.Expr:
        if self.low == self.high:
            return ex.literal(self.low, dtype)
        if self.expr.dtype == dtype == INT64 and register_for(self.low, self.high) == INT32:
            # Shows the C compiler that a product of two of these is 32 by 32 bits.
            return ex.cast(ex.cast(self.expr, INT32), INT64)
        return ex.cast(self.expr, dtype)

    def _call(self, name: str, other: "Ranged", results: Iterable[int]) -> "Ranged":
        low, *_, high = sorted([*results] * 2)
        if low == high:
            return Ranged.of(low)
        dtype = register_for(min(low, self.low, other.low), max(high, self.high, other.high))
        if name in ("shl", "shr") and other.high >= 32:
            dtype = INT64
        return Ranged(ex.call(name, self.as_type(dtype), other.as_type(dtype)), low, high)

    def _corners(self, other: "Ranged") -> list[tuple[int, int]]:
        return [(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]

    def __add__(self, operand: "Integers") -> "Ranged":
        other = Ranged.of(operand)
        if self.is_always(0) or other.is_always(0):
            return other if self.is_always(0) else self
        return self._call("add", other, (self.low + other.low, self.high + other.high))

    def __sub__(self, operand: "Integers") -> "Ranged":
        other = Ranged.of(operand)
        if other.is_always(0):
            return self
        return self._call("sub", other, (self.low - other.high, self.high - other.low))

    def __mul__(self, operand: "Integers") -> "Ranged":
        other = Ranged.of(operand)
        if self.is_always(1) or other.is_always(1):
            return other if self.is_always(1) else self
        product = self._call("mul", other, (a * b for a, b in self._corners(other)))
        return product.known(0, product.high) if other is self else product

    def __rshift__(self, operand: "Integers") -> "Ranged":
        count = Ranged.of(operand)
        assert count.low >= 0 and count.high < 64
        if count.is_always(0):
            return self
        return self._call("shr", count, (a >> b for a, b in self._corners(count)))

    def __lshift__(self, operand: "Integers") -> "Ranged":
        count = Ranged.of(operand)
        if count.low == count.high:
            return self * (1 << count.low)
        assert self.low >= 0 and count.low >= 0
        return self._call("shl", count, (a << b for a, b in self._corners(count)))

    def low_bits(self, count: int) -> "Ranged":
        mask = (1 << count) - 1
        return self._call("and", Ranged.of(mask), (0, mask))

    def rounded_shift(self, operand: "Integers") -> "Ranged":
        """Half up."""
        count = Ranged.of(operand)
        return (self + (Ranged.of(1) << count >> 1)) >> count

    def divided(self, operand: "Integers") -> "Ranged":
        """Truncates. A division by zero gives zero."""
        other = Ranged.of(operand)
        if other.low <= 0:
            return self._call("div", other, (-self.magnitude, self.magnitude))
        quotients = (abs(a) // b * (-1 if a < 0 else 1) for a, b in self._corners(other))
        return self._call("div", other, quotients)

    def at_least(self, operand: "Integers") -> "Ranged":
        other = Ranged.of(operand)
        if self.low >= other.high:
            return self
        return self._call("max", other, map(max, self._corners(other)))

    def at_most(self, operand: "Integers") -> "Ranged":
        other = Ranged.of(operand)
        if self.high <= other.low:
            return self
        return self._call("min", other, map(min, self._corners(other)))

    def clamp(self, low: "Integers", high: "Integers") -> "Ranged":
        return self.at_least(low).at_most(high)

    def compare(self, name: str, operand: "Integers") -> ex.Expr:
        other = Ranged.of(operand)
        dtype = register_for(min(self.low, other.low), max(self.high, other.high))
        return ex.call(name, self.as_type(dtype), other.as_type(dtype))

    def root(self) -> "Ranged":
        """The square root, rounded down."""
        low, high = (int(ex.FUNCTIONS["isqrt"].compute(end)) for end in (self.low, self.high))
        return Ranged(ex.call("isqrt", self.as_type(register_for(self.low, self.high))), low, high)

    def bit_length(self) -> "Ranged":
        assert self.low >= 0
        length = ex.call("bit_length", self.as_type(register_for(self.low, self.high)))
        return Ranged(length, self.low.bit_length(), self.high.bit_length())

    def look_up(self, table: Array) -> "Ranged":
        assert self.low >= 0 and self.high < len(table)
        low, high = map(int, _extremes(table))
        if low == high:
            return Ranged.of(low)
        entries = table.astype(narrowest(low, high))
        return Ranged(ex.lookup(entries, self.as_type(INT32)), low, high)

    def look_up_like(self, other: "Ranged") -> "Ranged":
        """Another entry of the table that `other` reads, which is then stored once."""
        assert self.low >= 0 and self.high < len(other.expr.value)
        return Ranged(ex.lookup(other.expr.value, self.as_type(INT32)), other.low, other.high)


Integers = Ranged | int | Array


def choose(condition: ex.Expr, if_true: Ranged, if_false: Ranged) -> Ranged:
    low, high = min(if_true.low, if_false.low), max(if_true.high, if_false.high)
    dtype = register_for(low, high)
    return Ranged(ex.where(condition, if_true.as_type(dtype), if_false.as_type(dtype)), low, high)


def _extremes(values: Array) -> tuple[float, float]:
    return np.min(values).item(), np.max(values).item()


def _without_repeats(values: Array) -> Array:
    """Axes along which nothing changes are left to broadcasting."""
    for axis in range(values.ndim):
        first = np.take(values, [0], axis)
        if np.all(values == first):
            values = first
    return values


def numbered(root: ex.Expr) -> tuple[ex.Expr, list[Tensor]]:
    """`root` with positions in its args, and the tensors that they stand for, constants last."""
    order = list(ex.walk(root))
    tensors = list(dict.fromkeys(expr.value for expr in order if expr.function == "arg"))
    tensors.sort(key=lambda tensor: tensor.data is not None)
    args = {tensor: ex.arg(position, tensor.dtype) for position, tensor in enumerate(tensors)}
    new: dict[ex.Expr, ex.Expr] = {}
    for expr in order:
        if expr.function == "arg":
            new[expr] = args[expr.value]
        else:
            operands = tuple(new[operand] for operand in expr.args)
            new[expr] = ex.Expr(expr.function, expr.dtype, operands, expr.value)
    return new[root], tensors


def emit(builder: Builder, root: ex.Expr, shape: Shape, quant: Quant | None = None) -> Tensor:
    """A new tensor of `shape` that holds `root`."""
    expr, tensors = numbered(root)
    if tensors:
        ranked = (builder.reshape(x, (1,) * (len(shape) - x.rank) + x.shape) for x in tensors)
        result = builder.add(Elementwise(expr), *ranked, quant=quant)
    else:
        result = constant(np.full(shape, ex.evaluate(expr, [])), quant=quant)
    return result if result.shape == shape else builder.add(Expand(shape), result, quant=quant)


def kept(builder: Builder, value: Ranged, shape: Shape) -> tuple[Tensor, Ranged]:
    """`value` computed once into a tensor of the narrowest type, and the way to read it back."""
    tensor = emit(builder, value.as_type(narrowest(value.low, value.high)), shape)
    return tensor, Ranged.of(tensor).known(value.low, value.high)
