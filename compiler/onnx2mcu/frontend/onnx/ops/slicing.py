"""Slices, whose size is known at compile time even where their start is not."""

from collections import Counter
from functools import cache

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import NotConstant, OnnxNode, checked_axes, require_shape
from onnx2mcu.frontend.onnx.ops.formulas import add, equal, less, sub
from onnx2mcu.frontend.onnx.ops.indexing import FAR_OUTSIDE, gather, guarded
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, where
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops.moving import move_along
from onnx2mcu.ir.types import INT32, INT64

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_MOST_TRACED = 32
"""Nodes back from a slice's start or end."""

Element = tuple[Tensor, int]
Terms = Counter[Element | None]
"""A sum: the factor of each unknown element, and under None the constant."""


def _scaled(terms: Terms, factor: int) -> Terms:
    return Counter({key: value * factor for key, value in terms.items()})


def _number(terms: Terms) -> int | None:
    return None if any(value for key, value in terms.items() if key) else terms[None]


def _sum(first: Terms, second: Terms, sign: int) -> Terms:
    return Counter({key: first[key] + sign * second[key] for key in (*first, *second)})


class _Tracer:
    """Follows integers back through moves and sums, to see that `start + 8` is 8 past `start`."""

    def __init__(self) -> None:
        self.terms = cache(self._terms)

    def _terms(self, x: Tensor, index: int, depth: int = 0) -> Terms:
        if x.data is not None:
            return Counter({None: int(x.data.flat[index])})
        node, found = x.producer, None
        if node is not None and depth < _MOST_TRACED and x.dtype in (INT32, INT64):
            if node.is_movement and not node.op.fills:
                found = self.terms(*_moved_from(node, index), depth + 1)
            elif node.op.formula is not None:
                found = self._of_formula(node.op.formula, node, index, depth + 1)
        return Counter({(x, index): 1}) if found is None else found

    def _of_formula(self, expr: Expr, node: Node, index: int, depth: int) -> Terms | None:
        if expr.dtype not in (INT32, INT64):
            return None
        if expr.function == "arg":
            x = node.inputs[expr.value]
            places = np.broadcast_to(np.arange(x.size).reshape(x.shape), node.output.shape)
            return self.terms(x, int(places.flat[index]), depth)
        if expr.function == "literal":
            return Counter({None: expr.value})
        if expr.function not in ("cast", "add", "sub", "mul"):
            return None
        a, b = (self._of_formula(x, node, index, depth) for x in (expr.args[0], expr.args[-1]))
        if a is None or b is None or expr.function == "cast":
            return a if b is not None else None
        if expr.function != "mul":
            return _sum(a, b, 1 if expr.function == "add" else -1)
        a, b = (b, a) if _number(b) is None else (a, b)
        return None if (factor := _number(b)) is None else _scaled(a, factor)


def _moved_from(node: Node, index: int) -> Element:
    starts = np.cumsum([0, *(x.size for x in node.operands)])
    pairs = zip(starts, node.operands, strict=False)
    numbers = [start + np.arange(x.size).reshape(x.shape) for start, x in pairs]
    number = move_along(node.op, node.inputs, numbers).flat[index]
    operand = int(np.searchsorted(starts, number, "right")) - 1
    return node.operands[operand], int(number - starts[operand])


def _bounds(node: OnnxNode, name: str, position: int) -> Tensor:
    if not node.has_input(position):
        return constant(node.ints(name, []), INT64)
    values = node.input(position)
    require(
        values.dtype.kind == "i" and values.rank <= 1,
        f"{name} must be a list of integers, not {values.dtype.name}{list(values.shape)}",
    )
    return node.builder.reshape(values, (values.size,))


@lowers("Slice", note="Constant axes, steps and size. A start out of range gives a status")
def _slice(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0)
    starts, ends = _bounds(node, "starts", 1), _bounds(node, "ends", 2)
    require(starts.size <= x.rank, f"it has {starts.size} starts for {x.rank} axes")
    axes = checked_axes(node.moved_ints("axes", 3) or range(starts.size), x.rank)
    steps = node.moved_ints("steps", 4) or [1] * starts.size
    require(
        starts.size == ends.size == len(axes) == len(steps),
        f"its {starts.size} starts, {ends.size} ends, axes {axes} and steps {steps} "
        "must have one length",
    )
    require(0 not in steps, f"steps {steps} must not be zero")
    tracer, ranges, moving = _Tracer(), {}, {}
    for place, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        first, last = tracer.terms(starts, place), tracer.terms(ends, place)
        start, end, length = _number(first), _number(last), _number(_sum(last, first, -1))
        if start is not None and end is not None:
            ranges[axis] = _positions(x.shape[axis], start, end, step)
        elif length is not None:
            moving[axis] = builder.take(starts, 0, np.array(place)), range(0, length, step)
        else:
            raise NotConstant(
                f"its size along axis {axis} must be known at compile time, but it depends on the "
                "model's input values. Export the end as the start plus a constant, or fix that "
                "input with --input-value NAME=NUMBER"
            )
    x = builder.slice(x, ranges)
    for axis, (given, offsets) in moving.items():
        x = _window(builder, x, axis, given, offsets)
    return x


def _positions(size: int, start: int, end: int, step: int) -> range:
    """Unlike Python, ONNX starts a backward slice at 0 where `start` lies before the axis."""
    if step < 0 and end in _OPEN_ENDS:
        end = -size - 1  # As ONNX Runtime takes it, for exporters that mean "to the end".
    return range(size)[max(start, -size) : end : step]


def _window(builder: OnnxBuilder, x: Tensor, axis: int, start: Tensor, offsets: range) -> Tensor:
    """Where ONNX would give a shorter slice, the Gather gets an index that it refuses."""
    require(
        not offsets or abs(offsets[-1]) < x.shape[axis],
        f"a slice of length {abs(offsets.stop)} never fits axis {axis} of {list(x.shape)}",
    )

    def position(first: Expr, offset: Expr) -> Expr:
        first = cast(first, INT64)
        # Only negative positions count from the end.
        is_whole = equal(less(first, 0), less(add(first, offsets.stop), 0))
        return where(is_whole, add(first, cast(offset, INT64)), FAR_OUTSIDE)

    return gather(builder, x, axis, builder.map(position, start, constant(offsets, INT32)))


@lowers("ReverseSequence", note="A run-time length out of range gives a status")
def _reverse_sequence(node: OnnxNode) -> Tensor:
    builder, x = node.builder, node.input(0, 2)
    time, batch = node.integer("time_axis", 0), node.integer("batch_axis", 1)
    require({time, batch} == {0, 1}, f"time_axis {time} and batch_axis {batch} must be 0 and 1")
    steps, count = x.shape[time], x.shape[batch]
    lengths = require_shape(node.input(1), (count,), "sequence_lens")
    if lengths.data is not None:
        require(
            np.all((lengths.data >= 0) & (lengths.data <= steps)),
            f"sequence_lens {lengths.data[:8].tolist()} must lie from 0 to the {steps} steps",
        )
        if np.all(lengths.data == steps):
            return builder.slice(x, {time: range(steps)[::-1]})
    else:
        fits = builder.map(lambda n: call("and", less(-1, n), less(n, steps + 1)), lengths)
        lengths = guarded(builder, lengths, fits)

    def source(row: Expr, step: Expr, length: Expr) -> Expr:
        back = sub(sub(cast(length, INT32), 1), call("add", step, step))
        return where(less(step, cast(length, INT32)), add(row, call("mul", back, stride)), row)

    stride = 1 if time else count
    check_shape(x.shape[:2])
    rows = constant(np.arange(steps * count).reshape(x.shape[:2]), INT32)
    times = builder.along(constant(np.arange(steps), INT32), time, 2)
    sources = builder.map(source, rows, times, builder.along(lengths, batch, 2))
    return gather(builder, builder.reshape(x, (rows.size, *x.shape[2:])), 0, sources)
