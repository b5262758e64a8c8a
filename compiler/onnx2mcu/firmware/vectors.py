"""The test vectors that the firmware runs at boot."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.reference import invoke_model, stored_inputs
from onnx2mcu.ir.rounding import tolerance
from onnx2mcu.ir.types import FLOAT, Array

_MOST_BYTES = 1 << 16
_MOST_MACS = 10**8
"""Both bound all vectors together, so that a boot stays short. One is always kept."""


@dataclass(frozen=True)
class Vectors:
    count: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    tolerances: list[float]
    """For each output, in stored units: 0 where the chip must give the same bits."""
    data: bytes


def _tolerance(values: Array, exact: bool, quantized: bool) -> float:
    return 0.0 if exact or (values.dtype != FLOAT and not quantized) else tolerance(values)


def make_vectors(folder: Folder, exact: list[bool]) -> Vectors:
    """`exact` tells, for each public output, whether no float rounding can reach it."""
    model = folder.model
    inputs = [model.graph.inputs[index] for index in model.public_inputs]
    outputs = [model.graph.outputs[index] for index in model.public_outputs]
    size = max(1, sum(tensor.nbytes for tensor in inputs + outputs))
    count = max(1, min(_MOST_BYTES // size, _MOST_MACS // max(1, folder.manifest["macs"])))
    calls = [stored_inputs(model, sample) for sample in folder.samples[:count]]
    answers = list(invoke_model(model, calls))
    quantized = [model.outputs[index].quant is not None for index in model.public_outputs]
    columns = map(np.stack, zip(*answers, strict=True))
    tolerances = list(map(_tolerance, columns, exact, quantized))
    rows = (call + answer for call, answer in zip(calls, answers, strict=True))
    data = b"".join(value.tobytes() for row in rows for value in row)
    return Vectors(len(calls), inputs, outputs, tolerances, data)
