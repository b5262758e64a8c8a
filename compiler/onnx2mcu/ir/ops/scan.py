"""Recurrence: a small graph run once for each step of a sequence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.ops.opaque import Opaque
from onnx2mcu.ir.reference import Observer, run_graph
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import (
    Array,
    Type,
)


@stored_as("Scan", "body carried reverse")
@dataclass(frozen=True, eq=False)
class Scan(Opaque):
    """Inputs: `carried` states, then sequences. Outputs: the last states, then sequences.

    A sequence has the step as its first axis, and the body sees it without that axis. So LSTM,
    GRU and RNN use the same kernels and the same quantization as any other layer.
    """

    body: Graph
    carried: int
    reverse: bool = False

    @property
    def label(self) -> str:
        return "Recurrence"

    def infer(self, *inputs: Type) -> list[Type]:
        steps, count = inputs[self.carried].shape[0], self.carried
        ins, outs = ([x.type for x in side] for side in (self.body.inputs, self.body.outputs))

        def stacked(types: list[Type]) -> list[Type]:
            return types[:count] + [Type((steps, *shape), dtype) for shape, dtype in types[count:]]

        assert ins[:count] == outs[:count] and list(inputs) == stacked(ins)
        return stacked(outs)

    def macs(self, *inputs: Type) -> int:
        return inputs[self.carried].shape[0] * self.body.macs

    def run(self, *inputs: Array, observe: Observer | None = None) -> list[Array]:
        states, sequences = list(inputs[: self.carried]), inputs[self.carried :]
        order = slice(None, None, -1 if self.reverse else 1)
        results = []
        for step in range(len(sequences[0]))[order]:
            outputs = run_graph(self.body, states + [x[step] for x in sequences], observe)
            states = outputs[: self.carried]
            results.append(outputs[self.carried :])
        return states + [np.stack(column) for column in zip(*results[order], strict=True)]

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return math.inf

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        raise TypeError("the gradient of a recurrence is taken step by step, through its body")

    @property
    def has_weights(self) -> bool:
        return any(node.op.has_weights for node in self.body.nodes)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)
