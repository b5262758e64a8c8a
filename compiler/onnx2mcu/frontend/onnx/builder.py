"""The IR's builder with what lowering adds to it: budgets, notices and a few common steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx import limits
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.ops.moving import move_along
from onnx2mcu.ir.traits import Effect, Kept, Shifted, Windowed
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, Array, DType, Quant, Shape

LEAST_ROOM = 2
"""Of a counted axis. One row could not be told from a broadcast, or from what Squeeze drops."""


@dataclass(frozen=True)
class Counted:
    """An axis that is filled up to `count`, an int32 [1] that is at most `most`."""

    axis: int
    count: Tensor
    most: int
    is_centred: bool
    """The boxes that were picked are given by their centres and sizes."""


@dataclass
class SharedState:
    """What all the builders of one model share."""

    notices: dict[str, None] = field(default_factory=dict)
    steps: dict[Tensor, Array] = field(default_factory=dict)
    """For a dequantized constant, each element's scale, or 0 for a zero that padding added."""
    counted: dict[Tensor, Counted] = field(default_factory=dict)
    class_names: dict[Tensor, tuple[str, ...]] = field(default_factory=dict)
    """For a classifier's scores, the name of each column."""
    most_boxes: int | None = None
    nodes: int = 0
    folded_elements: int = 0
    folded_operations: int = 0

    def notice(self, message: str) -> None:
        self.notices[message] = None

    def count_node(self) -> None:
        self.nodes += 1
        if self.nodes > limits.MOST_LOWERED_NODES:
            raise limits.LimitReached(
                f"the model lowers to over the limit of {limits.MOST_LOWERED_NODES:,} nodes"
            )

    def spend(self, elements: int, operations: int = 0) -> None:
        self.folded_elements += elements
        self.folded_operations += operations
        for spent, most, what in (
            (self.folded_elements, limits.MOST_FOLDED_ELEMENTS, "elements"),
            (self.folded_operations, limits.MOST_FOLDED_OPERATIONS, "operations"),
        ):
            if spent > most:
                raise limits.LimitReached(
                    f"computing the model's constants takes over the limit of {most:,} {what}"
                )


class OnnxBuilder(Builder):
    def __init__(self, ledger: SharedState) -> None:
        super().__init__()
        self.ledger = ledger

    def for_body(self) -> "OnnxBuilder":
        """For the body of a Scan that this one is about to add."""
        body = OnnxBuilder(self.ledger)
        body.origin = self.origin
        return body

    def add_all(
        self, op: Op, *inputs: Tensor, quants: Sequence[Quant | None] = ()
    ) -> tuple[Tensor, ...]:
        self.ledger.count_node()
        if any(tensor.data is None for tensor in inputs):
            return super().add_all(op, *inputs, quants=quants)
        self._pay_for_folding(op, inputs)
        outputs = super().add_all(op, *inputs, quants=quants)
        steps = self._steps_after(op, inputs) if outputs[0].size else None
        if steps is not None:
            self.ledger.steps[outputs[0]] = steps
        return outputs

    def _pay_for_folding(self, op: Op, inputs: Sequence[Tensor]) -> None:
        types = [tensor.type for tensor in inputs]
        shape = op.infer(*types)[0].shape
        limits.check_shape(shape)
        size = math.prod(shape)
        axes = op.axis_maps(*inputs)[0]
        taps = [axis.size for axis in axes if isinstance(axis, Windowed)]
        work = op.macs(*types) or (size * math.prod(taps) if taps else 0)
        work += sum(tensor.size for tensor in inputs)
        # numpy reads such a result from its input, with other strides.
        is_strided = all(isinstance(axis, Kept | Shifted) for axis in axes)
        is_view = (
            op.effect is Effect.MOVES and is_strided and len(inputs) == 1 and size <= inputs[0].size
        )
        self.ledger.spend(*((0, 0) if is_view else (size, work)))

    def _steps_after(self, op: Op, inputs: Sequence[Tensor]) -> Array | None:
        """Scales follow their weights through whatever only moves them."""
        steps = self.ledger.steps
        operands = op.operands(inputs)
        if op.effect is not Effect.MOVES or any(op.fills) or any(x not in steps for x in operands):
            return None
        return move_along(op, inputs, [steps[x] for x in operands])

    def stored_integers(self, weights: Tensor, rows: int) -> tuple[Array, Array] | None:
        """A dequantized constant's integers, if each of `rows` equal parts has one scale."""
        if weights.data is None or weights not in self.ledger.steps:
            return None
        steps = self.ledger.steps[weights].reshape(rows, -1)
        scales = steps.max(axis=1, keepdims=True)
        if np.any((steps != scales) & (steps != 0)):
            return None
        scales = np.where(scales > 0, scales, scales.max() or 1).astype(FLOAT)
        whole = np.rint(weights.data.reshape(rows, -1) / scales).reshape(weights.shape)
        return (narrowest(whole), scales.ravel()) if _fits(whole, INT16) else None

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        limits.check_shape(shape)
        return super().reshape(x, shape)

    def filled(self, shape: Sequence[int], value: float, dtype: DType) -> Tensor:
        limits.check_shape(shape)
        return constant(np.broadcast_to(np.array(value, dtype), shape))

    def apply(self, function: str, *inputs: Tensor) -> Tensor:
        """One function of `ir.expr.FUNCTIONS`."""
        return self.map(lambda *args: ex.call(function, *args), *inputs)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.map(lambda value: ex.cast(value, dtype), x)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """`vector` shaped to broadcast along one axis."""
        return self.reshape(vector, with_size((1,) * rank, axis, vector.size))

    def move_axis(self, x: Tensor, source: int, destination: int) -> Tensor:
        perm = list(range(x.rank))
        perm.insert(destination % x.rank, perm.pop(source))
        return self.transpose(x, perm)

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        x = self.with_rank(x, len(shape))
        return x if x.shape == tuple(shape) else self.add(ops.Expand(tuple(shape)), x)

    def slice(self, x: Tensor, ranges: Mapping[int, range]) -> Tensor:
        """Keeps the positions of a range along each axis that has one."""
        kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        if kept == [range(size) for size in x.shape]:
            return x
        starts = tuple(part.start if part else 0 for part in kept)
        steps = tuple(part.step if len(part) > 1 else 1 for part in kept)
        return self.add(ops.Slice(starts, steps, tuple(map(len, kept))), x)

    def split(self, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
        ends = np.cumsum(sizes).tolist()
        return [
            self.slice(x, {axis: range(end - size, end)})
            for size, end in zip(sizes, ends, strict=True)
        ]

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        filled = [part for part in parts if part.size] or parts
        return filled[0] if len(filled) == 1 else self.add(ops.Concat(axis), *filled)

    def pad(
        self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0
    ) -> Tensor:
        if not any(before) and not any(after):
            return x
        return self.add(ops.Pad(tuple(before), tuple(after), value), x)

    def take(self, x: Tensor, axis: int, indices: Array) -> Tensor:
        """A gather by known indices. Evenly spaced ones need no table."""
        size, shape = x.shape[axis], with_size(x.shape, axis, *indices.shape)
        limits.check_shape(shape)
        outside = indices[(indices < -size) | (indices >= size)]
        require(
            not outside.size,
            f"indices {outside[:4].tolist()} are out of range for axis {axis} of {list(x.shape)}",
        )
        if not indices.size:
            return self.filled(shape, 0, x.dtype)
        self.ledger.spend(indices.size)
        flat = indices.ravel().astype(INT32) % size
        first = int(flat[0])
        step = int(flat[1]) - first if flat.size > 1 else 1
        if step and np.all(np.diff(flat) == step):
            picked = self.slice(x, {axis: range(first, first + step * flat.size, step)})
            return self.reshape(picked, shape)
        return self.add(ops.Gather(axis), x, constant(flat.reshape(indices.shape)))


def _fits(whole: Array, dtype: DType) -> bool:
    return bool(np.iinfo(dtype).min <= whole.min() and whole.max() <= np.iinfo(dtype).max)


def narrowest(whole: Array) -> Array:
    """Whole numbers of at most 16 bits, as int8 if they fit."""
    return np.ascontiguousarray(whole, INT8 if _fits(whole, INT8) else INT16)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(have in (1, want) for have, want in pairs)
