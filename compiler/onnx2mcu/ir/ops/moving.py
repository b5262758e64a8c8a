"""What all operators that only move values have in common."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.graph import Op, Tensor
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT, INT64, Array


class Moving(Op):
    """Its `run` takes operands of any type, so it can move the elements' own numbers too."""

    @property
    def effect(self) -> Effect:
        return Effect.MOVES

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return max([*self.operands(bounds), *map(abs, self.fills)])

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        x, operands = xs[index], self.operands(xs)
        positions, size = xs[len(operands) :], x[0].size
        numbers = [np.zeros(other.shape[1:], INT64) for other in operands]
        numbers[index] = np.arange(1, size + 1).reshape(x.shape[1:])
        samples = len(x) if any(np.any(stack != stack[0]) for stack in positions) else 1
        sources = [move(self, numbers, [stack[i] for stack in positions]) for i in range(samples)]
        bins = np.arange(len(x))[:, None] * (size + 1) + np.reshape(sources, (samples, -1))
        sums = np.bincount(bins.ravel(), gradient.ravel(), len(x) * (size + 1))
        return sums.reshape(len(x), -1)[:, 1:].reshape(x.shape).astype(FLOAT)


def move(op: Op, stand_ins: Sequence[Array], positions: Sequence[Array]) -> Array:
    """Where an operator that moves values puts `stand_ins` for its operands. A fill becomes 0."""
    return op.carrying(stand_ins[0].dtype, [0] * len(op.fills)).run(*stand_ins, *positions)[0]


def move_along(op: Op, inputs: Sequence[Tensor], stand_ins: Sequence[Array]) -> Array:
    """Likewise, where the positions among the `inputs` are constants."""
    return move(op, stand_ins, [np.asarray(x.data) for x in inputs[len(stand_ins) :]])
