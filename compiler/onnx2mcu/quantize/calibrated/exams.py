"""Sets of samples with the float model's answers, on which an integer model is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.types import Array, DType
from onnx2mcu.judge import RIGHT, Verdict, Yardstick
from onnx2mcu.quantize.stacks import run_stacks


def _lifted(port: Port) -> Port:
    """The port of a stack."""
    if port.quant is None or port.quant.axis is None:
        return port
    return replace(port, quant=replace(port.quant, axis=port.quant.axis + 1))


def to_stored(port: Port, stack: Array, dtype: DType) -> Array:
    return _lifted(port).to_stored(stack, dtype)


def from_stored(port: Port, stack: Array) -> Array:
    return _lifted(port).from_stored(stack)


def judged_outputs(model: Model) -> list[int]:
    """A state counts through what it does to the public outputs, if there are any."""
    return model.public_outputs or list(range(len(model.outputs)))


class Exam:
    """Each sample is one call, with the state that it brings along."""

    def __init__(
        self, model: Model, inputs: Sequence[Array], masks: Sequence[Array], subject: str = ""
    ) -> None:
        """`inputs` are stacks as the float graph takes them. `masks` mark the probabilities."""
        self._float, self.inputs, self._subject = model, inputs, subject
        self.wanted = self.answers(model)
        chosen = judged_outputs(model)
        is_unit = [((y >= 0) & (y <= 1)).all(0) for y in self.wanted]
        masks = [masks[index] & own for index, own in zip(chosen, is_unit, strict=True)]
        self.yardstick = Yardstick([model.outputs[i] for i in chosen], self.wanted, RIGHT, masks)

    def stored_inputs(self, model: Model, stacks: Sequence[Array]) -> list[Array]:
        """From the float graph's types to those of `model`."""
        return [
            stack if stack.dtype == x.dtype else to_stored(port, stack, x.dtype)
            for stack, port, x in zip(stacks, model.inputs, model.graph.inputs, strict=True)
        ]

    def real_outputs(self, model: Model, stored: Mapping[int, Array]) -> list[Array]:
        return [from_stored(model.outputs[i], np.asarray(stored[i])) for i in judged_outputs(model)]

    def answers(self, model: Model, rows: Array | slice = slice(None)) -> list[Array]:
        inputs = self.stored_inputs(model, [stack[rows] for stack in self.inputs])
        return self.real_outputs(model, dict(enumerate(run_stacks(model.graph, inputs))))

    def verdict(self, model: Model) -> Verdict:
        findings = self.yardstick.verdict(self.answers(model)).findings
        return Verdict(tuple(replace(finding, setting=self._subject) for finding in findings))
