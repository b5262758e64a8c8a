"""What the translation of one operator sees, and the table of all translations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.contents import FileOperator, FileTensor
from onnx2mcu.frontend.tflite.variables import Variables
from onnx2mcu.frontend.tflite.writer import Writer

_TANH = 4
_CLAMPS = {1: (0, None), 2: (-1, 1), 3: (0, 6)}
"""The schema's RELU, RELU_N1_TO_1 and RELU6."""


@dataclass(frozen=True)
class Step:
    operator: FileOperator
    writer: Writer
    variables: Variables

    def optional(self, position: int) -> FileTensor | None:
        inputs = self.operator.inputs
        return inputs[position] if position < len(inputs) else None

    def input(self, position: int = 0, rank: int | None = None) -> FileTensor:
        tensor = self.optional(position)
        require(tensor is not None, f"its input {position} is missing")
        assert tensor is not None
        require(rank in (None, tensor.rank), f"its input {position} must have {rank} axes")
        return tensor

    @property
    def output(self) -> FileTensor:
        require(len(self.operator.outputs) == 1, "it must have one output")
        return self.operator.outputs[0]

    def real(self, position: int = 0) -> str:
        return self.writer.real(self.input(position))

    def reals(self) -> list[str]:
        return [self.real(position) for position in range(len(self.operator.inputs))]

    def integers(self, position: int, count: int | None = None) -> list[int]:
        constant = self.writer.fixed(self.input(position))
        require(constant is not None, f"its input {position} must be a constant")
        assert constant is not None and constant.data is not None
        is_right = constant.dtype.kind == "i" and count in (None, constant.data.size)
        require(is_right, f"its input {position} must hold {count or 'only'} integers")
        return list(constant.data.ravel().tolist())

    def axis(self, number: int, rank: int) -> int:
        require(-rank <= number < rank, f"axis {number} is outside a tensor of {rank} axes")
        return number % rank

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def clamped(self, x: str, low: float, high: float | None) -> str:
        writer, dtype = self.writer, self.output.dtype
        if high is None:
            return writer.node("Relu", x)
        bound = writer.number if self.output.quant else lambda value: writer.constant(value, dtype)
        return writer.node("Clip", x, bound(low), bound(high))

    def activated(self, x: str) -> str:
        kind = self.option("FusedActivationFunction")
        if kind in _CLAMPS:
            return self.clamped(x, *_CLAMPS[kind])
        require(kind in (0, _TANH), f"fused activation {kind} is not supported")
        return self.writer.node("Tanh", x) if kind else x


OperatorTranslator = Callable[[Step], str | None]
"""Gives the real value of the operator's one output, or None if it has set the outputs itself."""
TRANSLATORS: dict[str, OperatorTranslator] = {}


def translates(*names: str) -> Callable[[OperatorTranslator], OperatorTranslator]:
    def register(translator: OperatorTranslator) -> OperatorTranslator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register
