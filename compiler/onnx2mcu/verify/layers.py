"""Checks a trace of the C layer by layer.

The reference of each layer starts from the C's own inputs to that layer. So no error carries over
from earlier layers, and an integer layer must match bit for bit even behind a float one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.folder.manifest import LayerEntry
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.rounding import rounds
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.verify.rounding import allowance, gaps, mismatch, peak
from onnx2mcu.verify.runner import Trace

_NUDGE = 2.0**-16
_NUDGED_RUNS = 4


@dataclass(frozen=True)
class _Value:
    array: Array
    nudged: Sequence[Array] = ()
    """For a value that rounding reaches: what it becomes when its float sources move a little.

    That shows how much cancellation, or a threshold, can magnify rounding.
    """

    @property
    def allowed(self) -> float:
        if not self.nudged:
            return 0.0
        return allowance(self.array) + max(peak(gaps(self.array, x)) for x in self.nudged)


@dataclass(frozen=True)
class LayerFault:
    words: str
    layer: LayerEntry | None = None


def wrong_reset(model: Model, first_call: Trace) -> LayerFault | None:
    for state in model.states:
        have = first_call.tensors.get(model.graph.inputs[state.input])
        if have is not None and (words := mismatch(model.start_of(state), have, 0)):
            return LayerFault(f"a state does not start at zero: {words}")
    return None


def first_wrong_layer(folder: Folder, inputs: Sequence[Array], trace: Trace) -> LayerFault | None:
    findings = list(_findings(folder, inputs, trace))
    in_layers = [(found.layer["index"], found) for found in findings if found.layer]
    if in_layers:
        return min(in_layers, key=lambda pair: pair[0])[1]
    if trace.fault:
        later = (layer for layer in folder.manifest["layers"] if layer["hook"] > trace.last_hook)
        return LayerFault(f"the C {trace.fault}", next(later, None))
    return next(iter(findings), None)


def _findings(folder: Folder, inputs: Sequence[Array], trace: Trace) -> Iterator[LayerFault]:
    model, graph = folder.model, folder.model.graph
    layers = {layer["node"]: layer for layer in folder.manifest["layers"]}
    given = zip((graph.inputs[index] for index in model.public_inputs), inputs, strict=True)
    values = {tensor: _Value(array) for tensor, array in (*given, *trace.tensors.items())}
    if any(tensor not in values for tensor in graph.inputs):
        return  # The C stopped before it told its state.
    random = np.random.default_rng(0)
    for position, node in enumerate(graph.nodes):
        try:
            results = _compute(node, [_value(x, values) for x in node.inputs], random)
        except IndexOutOfRange as error:
            yield LayerFault(str(error), layers.get(position))
            return
        for tensor, want in zip(node.outputs, results, strict=True):
            values.setdefault(tensor, want)
            have = trace.tensors.get(tensor)
            if have is not None and (words := mismatch(want.array, have, want.allowed)):
                yield LayerFault(words, layers[position])
    if not trace.fault:
        ends = [_value(y, values) for y in graph.outputs]
        arrays = [end.array for end in ends]
        wanted = [(arrays[index], ends[index].allowed) for index in model.public_outputs]
        for state in model.states:
            held = values[graph.inputs[state.input]].array
            wanted.append((model.next_of(state, held, arrays), ends[state.output].allowed))
        for (array, allowed), have in zip(wanted, trace.outputs + trace.next_states, strict=True):
            if words := mismatch(array, have.reshape(array.shape), allowed):
                yield LayerFault(f"a result is lost after its layer has run: {words}")


def _value(tensor: Tensor, values: dict[Tensor, _Value]) -> _Value:
    return values[tensor] if tensor.data is None else _Value(tensor.data)


def _compute(node: Node, inputs: Sequence[_Value], random: np.random.Generator) -> list[_Value]:
    with np.errstate(all="ignore"):
        results = [np.asarray(x) for x in node.op.run(*(value.array for value in inputs))]
        if not rounds(node) and not any(value.nudged for value in inputs):
            return [_Value(result) for result in results]
        sources = [value.nudged or _nudged(value.array, random) for value in inputs]
        runs = [node.op.run(*operands) for operands in zip(*sources, strict=True)]
    return [
        _Value(result, [np.asarray(run[index]) for run in runs])
        for index, result in enumerate(results)
    ]


def _nudged(array: Array, random: np.random.Generator) -> list[Array]:
    """In opposite pairs, so that a value next to a threshold crosses it in one of them."""
    if array.dtype != FLOAT:
        return [array] * _NUDGED_RUNS
    steps = [random.choice([-_NUDGE, _NUDGE], array.shape) for _ in range(_NUDGED_RUNS // 2)]
    return [np.asarray(array * (1 + sign * step), FLOAT) for step in steps for sign in (1, -1)]
