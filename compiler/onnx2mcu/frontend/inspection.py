"""What a model holds and what stands in the way of compiling it, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx2mcu.frontend.onnx import ports, protos
from onnx2mcu.frontend.onnx.fixed_inputs import fix_inputs
from onnx2mcu.frontend.onnx.lowering import lower_model
from onnx2mcu.frontend.onnx.walk import RunTimeNode
from onnx2mcu.frontend.reading import read_source
from onnx2mcu.ir.model import Port
from onnx2mcu.ir.types import Shape


@dataclass(frozen=True)
class InspectedPort:
    name: str
    shape: list[int | str]
    """An open dimension has its name or "?", and an open rank is ["..."]."""
    dtype: str


@dataclass(frozen=True)
class InspectedLayer:
    name: str
    op: str
    shape: list[int]
    dtype: str
    macs: int
    parameters: int


@dataclass(frozen=True)
class Inspection:
    """Names are the model's own text. Layers behind something unsupported may be missing."""

    inputs: list[InspectedPort]
    outputs: list[InspectedPort]
    layers: list[InspectedLayer]
    macs: int
    parameters: int
    """Weights that several layers share count once."""
    unsupported: list[str]
    notices: list[str]


def inspect(
    path: Path, input_shapes: Mapping[str, Shape], input_values: Mapping[str, float] | None = None
) -> Inspection:
    """Raises InputError only for a file that cannot be read as a model, or a bad input value."""
    source = read_source(path)
    proto, own = source.proto, {name for ends in source.variables for name in ends}
    outcome = lower_model(proto, fix_inputs(proto, input_values or {}, input_shapes))
    parameters = {tensor for step in outcome.steps for tensor in step.parameters}
    inputs = map(_port, ports.true_inputs(proto.graph), outcome.inputs)
    outputs = map(_port, proto.graph.output, outcome.outputs)
    kept = [f"The file's {len(source.variables)} variables are state."] if own else []
    return Inspection(
        inputs=[port for port in inputs if port.name not in own],
        outputs=[port for port in outputs if port.name not in own],
        layers=list(map(_layer, outcome.steps)),
        macs=sum(step.macs for step in outcome.steps),
        parameters=sum(tensor.size for tensor in parameters),
        unsupported=list(source.problems or outcome.problems),
        notices=kept + outcome.notices,
    )


def _port(declared: onnx.ValueInfoProto, port: Port | None) -> InspectedPort:
    if port is not None:
        return InspectedPort(port.name, list(port.shape), port.dtype.name)
    dims = ports.dimensions(declared)
    dtype = protos.type_name(declared.type.tensor_type.elem_type)
    return InspectedPort(protos.text(declared.name), ["..."] if dims is None else dims, dtype)


def _layer(step: RunTimeNode) -> InspectedLayer:
    shape, dtype = step.output.type
    parameters = sum(tensor.size for tensor in step.parameters)
    return InspectedLayer(step.name, step.op, list(shape), dtype.name, step.macs, parameters)
