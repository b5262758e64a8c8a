"""What NAME_self_test() feeds the model, and expects of each layer. See onnx2mcu_self_test.h."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.program import Program
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import invoke_model
from onnx2mcu.ir.rounding import behind, rounded_tensors, tolerance
from onnx2mcu.ir.rows import height, row_bytes
from onnx2mcu.ir.types import FLOAT, Array

_MOST_SUM = float(np.finfo(FLOAT).max) / 128
_SPREAD = {False: 16, True: 256}
"""Times the root of a tensor's size and one element's tolerance. The factors have a spread of 74,
and floats stray by far less than they may, unless an integer before them moves by a step."""


class Fill(NamedTuple):
    """An input's element i is ((noise(seed + i) & mask) + least) * step."""

    mask: int
    least: int
    step: float = 1
    seed: int = 0


class Signature(NamedTuple):
    layer: int
    offset: int
    length: int
    ctype: str | None
    """Of the elements that are summed. If None, the bytes are hashed."""
    hash: int = 0
    sum: float = 0
    tolerance: float = 0


@dataclass(frozen=True)
class SelfTest:
    fills: list[Fill]
    signatures: list[Signature]
    finishes: bool
    """False if an index is out of range for every input that was tried."""
    frame: list[int]

    @property
    def summed_types(self) -> list[str]:
        return sorted({each.ctype for each in self.signatures if each.ctype})


def _noise(count: int, seed: int = 0) -> Array:
    bits = (np.arange(count, dtype=np.uint32) + np.uint32(seed + 1)) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    return np.asarray(bits ^ bits >> 13)


def _fills(model: Model, index: int) -> tuple[Fill, Fill, Fill]:
    """The liveliest first. The later ones suit a logarithm, or an index."""
    port, dtype = model.inputs[index], model.graph.inputs[index].dtype
    if dtype == FLOAT:
        return Fill(255, -128, 1 / 128), Fill(255, 1, 1 / 256), Fill(0, 0)
    if port.dtype.kind == "b":
        return Fill(1, 0), Fill(1, 0), Fill(0, 0)
    mask = 0xFFFF if port.quant and dtype.itemsize > 1 else 0xFF
    whole = Fill(mask, -(mask + 1) // 2 * (dtype.kind == "i"))
    return whole, whole if port.quant else Fill(1, 0), Fill(0, 0)


def _frame_bytes(frame: Tensor) -> Array:
    """Row r starts at byte r, so that the test needs no room for a whole frame."""
    return _noise(height(frame) - 1 + row_bytes(frame)).astype(np.uint8)


def _filled(tensor: Tensor, fill: Fill) -> Array:
    if tensor.by_address:
        return sliding_window_view(_frame_bytes(tensor), row_bytes(tensor)).reshape(tensor.shape)
    values = (
        (_noise(tensor.size, fill.seed) & fill.mask).astype(np.int32) + fill.least
    ) * fill.step
    return np.asarray(values, tensor.dtype).reshape(tensor.shape)


def _seen_at_hooks(program: Program) -> Iterator[tuple[Tensor, int]]:
    for stage in (stage for stage in program.plan.stages if stage.calls):
        read = {x for node in stage.nodes for x in node.inputs} - set(program.plan.graph.outputs)
        hook = program.layers[stage.nodes[-1]].index
        yield from ((y, hook) for node in stage.nodes for y in node.outputs if y not in read)


class _Witness:
    """Signs each tensor as the reference makes it, and keeps none."""

    def __init__(self, program: Program, hooks: Mapping[Tensor, int]) -> None:
        self.program, self.hooks, graph = program, hooks, program.plan.graph
        self.rounded = rounded_tensors(graph)
        self.stepped = behind(graph, {x for x in self.rounded if x.dtype != FLOAT})
        self.signatures: list[Signature] = []
        self.not_finite = 0

    def __call__(self, tensor: Tensor, value: Array) -> None:
        if tensor not in self.hooks or not tensor.size:
            return
        where = self.hooks[tensor], self.program.plan.places[tensor].offset
        if tensor.dtype == FLOAT and not float(np.abs(value).max()) * value.size < _MOST_SUM:
            self.not_finite += 1
        elif tensor not in self.rounded and tensor.dtype != FLOAT:
            data = np.frombuffer(value.tobytes(), np.uint8)
            total = (data * (_noise(data.size) | 1)).sum(dtype=np.uint32)
            self.signatures.append(Signature(*where, data.size, None, int(total)))
        elif tensor.dtype == FLOAT or tensor.quant:  # A label may fall either way at a tie.
            signed = ((_noise(value.size) >> 24) - 127.5) @ value.ravel()
            is_stepped = tensor in self.stepped
            most = _SPREAD[is_stepped] * math.sqrt(value.size) * tolerance(value, is_stepped)
            ctype = c_type(tensor.dtype)
            self.signatures.append(Signature(*where, value.size, ctype, 0, float(signed), most))


def self_test(model: Model, program: Program) -> SelfTest:
    """With the first input that leaves every index in range, and the most tensors finite."""
    tensors = [model.graph.inputs[index] for index in model.public_inputs]
    hooks, found = dict(_seen_at_hooks(program)), []
    frame = [byte for x in tensors if x.by_address for byte in _frame_bytes(x).tolist()]
    for attempt in range(3):
        fills = [_fills(model, i)[attempt]._replace(seed=i + 1 << 20) for i in model.public_inputs]
        witness, finishes = _Witness(program, hooks), False
        with suppress(IndexOutOfRange):
            next(invoke_model(model, [list(map(_filled, tensors, fills))], witness))
            finishes = True
        signatures = sorted(witness.signatures, key=lambda each: each.layer)
        test = SelfTest(fills, signatures, finishes, frame)
        if finishes and not witness.not_finite:
            return test
        found.append((not finishes, witness.not_finite, test))
    return min(found, key=lambda each: each[:2])[2]
