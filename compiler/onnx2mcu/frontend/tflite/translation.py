"""Walks a file's operators, and names at once all that cannot be translated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.tflite import arithmetic, layers, movement, stateful  # noqa: F401
from onnx2mcu.frontend.tflite.contents import FileOperator, FileTensor, Subgraph, read_subgraphs
from onnx2mcu.frontend.tflite.step import TRANSLATORS, Step
from onnx2mcu.frontend.tflite.variables import Variables
from onnx2mcu.frontend.tflite.writer import Variable, Writer, declared
from onnx2mcu.ir.types import Quant
from onnx2mcu.text import printable

_OPSET, _IR_VERSION = 21, 10
"""The first with 16-bit QuantizeLinear."""
_MISFITS = (ValueError, IndexError, TypeError, OverflowError, ZeroDivisionError)
"""What numpy and onnx raise for operands of a shape or kind that no converter writes."""
_ADVICE = {
    "WHILE": "Convert recurrent layers with unroll=True, or as a fused LSTM with a fixed batch",
    "DENSIFY": "Convert the model without sparse weights",
}


@dataclass(frozen=True)
class Translation:
    proto: onnx.ModelProto
    """Where there are problems, it has the inputs and outputs alone."""
    variables: Sequence[Variable]
    problems: list[str]
    scales: Mapping[str, Quant]
    """Of inputs and outputs. Not each has a conversion beside it that says so."""


def _unknown(operator: FileOperator, count: int) -> str:
    name, times = printable(operator.name), f" ({count} times)" if count > 1 else ""
    if operator.is_custom:
        return (
            f"the custom operator '{name}'{times} is not supported. Convert the model with "
            "builtin operators alone, and do that step in your own code"
        )
    return ". ".join(filter(None, [f"{name}{times} is not supported", _ADVICE.get(name)]))


class _Walk:
    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self.subgraphs, self.writer = subgraphs, Writer()
        self.variables = Variables(self.writer)
        self.faults: list[str] = []
        self.unknown: list[FileOperator] = []

    def run(self, graph: Subgraph) -> None:
        for number, operator in enumerate(graph.operators):
            # Converters join the names of all that they fused.
            first = next((x.name.partition(";")[0] for x in operator.outputs), "")
            self.writer.begin_layer(first or f"{operator.name.lower()}_{number}")
            try:
                self._translate(operator)
            except (InputError, *_MISFITS) as error:
                cause = error if isinstance(error, InputError) else "its operands do not fit it"
                self.faults.append(
                    f"operator {number} ({operator.name} '{printable(first)}'): {cause}"
                )
            # So that the operators behind a fault are looked at too.
            for output in operator.outputs:
                if not (self.writer.has(output) or self.writer.fixed(output)):
                    self.writer.put_stored(output, "#untranslated")

    def _translate(self, operator: FileOperator) -> None:
        step = Step(operator, self.writer, self.variables)
        if operator.name == "CALL_ONCE" and not operator.is_custom:
            number = step.option("InitSubgraphIndex")
            is_valid = 0 < number < len(self.subgraphs) and not self.variables.is_starting
            require(is_valid and not self.variables.starts, "it must call another graph, once")
            self.variables.is_starting = True
            self.run(self.subgraphs[number])
            self.variables.is_starting = False
        elif operator.is_custom or operator.name not in TRANSLATORS:
            self.unknown.append(operator)
        elif (result := TRANSLATORS[operator.name](step)) is not None:
            self.writer.put_real(step.output, result)

    @property
    def problems(self) -> list[str]:
        counts = Counter(operator.name for operator in self.unknown)
        firsts = {operator.name: operator for operator in self.unknown}
        return [*(_unknown(x, counts[name]) for name, x in firsts.items()), *self.faults]

    def port(self, tensor: FileTensor, fallback: str) -> onnx.ValueInfoProto:
        name = self.writer.fresh(tensor.name or fallback)
        try:
            return declared(name, tensor.shape, tensor.dtype)
        except InputError as error:
            self.faults.append(f"'{printable(name)}': {error}")
            return onnx.ValueInfoProto(name=name)

    def give(self, stored: str, name: str) -> None:
        self.writer.nodes.append(helper.make_node("Identity", [stored], [name], name))


def translate(data: bytes) -> Translation:
    """Raises InputError only for a file that cannot be read."""
    subgraphs = read_subgraphs(data)
    graph, walk = subgraphs[0], _Walk(subgraphs)
    writer, variables = walk.writer, list[Variable]()
    inputs = [walk.port(x, f"input_{place}") for place, x in enumerate(graph.inputs)]
    outputs = [walk.port(x, f"output_{place}") for place, x in enumerate(graph.outputs)]
    ends = zip([*graph.inputs, *graph.outputs], inputs + outputs, strict=True)
    scales = {port.name: x.quant for x, port in ends if x.quant}
    for tensor, port in zip(graph.inputs, inputs, strict=True):
        writer.put_stored(tensor, port.name)
        if tensor.is_open:
            advice = "Give the model a fixed input shape, and convert it again"
            walk.faults.append(f"input '{printable(port.name)}' has an open dimension. {advice}")
    walk.run(graph)
    for tensor, port in zip(graph.outputs, outputs, strict=True):
        if writer.has(tensor) or writer.fixed(tensor):
            walk.give(writer.stored(tensor) if tensor.quant else writer.real(tensor), port.name)
        else:
            walk.faults.append(f"nothing computes the output '{printable(port.name)}'")
    for key, carried in walk.variables.carried.items():
        variable = Variable(carried.input, writer.fresh(f"{carried.input}/next"), carried.start)
        walk.give(walk.variables.latest[key], variable.output)
        inputs.append(declared(variable.input, carried.like.shape, carried.like.dtype))
        outputs.append(declared(variable.output, carried.like.shape, carried.like.dtype))
        variables.append(variable)
    nodes, constants = ([], []) if walk.problems else (writer.nodes, writer.constants)
    proto = helper.make_model(
        helper.make_graph(nodes, "tflite", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    return Translation(proto, variables, walk.problems, scales)
