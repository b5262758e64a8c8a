"""Recurrence: a small graph run once for each step of a sequence."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.graph import Graph, Op
from onnx2mcu.ir.reference import Observer, run_graph
from onnx2mcu.ir.types import Array, Type


@dataclass(frozen=True, eq=False)
class Scan(Op):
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
