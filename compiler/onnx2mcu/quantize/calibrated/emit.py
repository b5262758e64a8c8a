"""Builds the integer graph node by node, and runs each new node on the calibration samples.

So every layer is fitted to the inputs that it will really get, and its noise is measured.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import FLOAT, Array, limits
from onnx2mcu.lowering import (
    integer_conv,
    keeps_format,
    lower_all,
    requantize,
)
from onnx2mcu.quantize.calibrated.bounds import UNBOUNDED, without_masks
from onnx2mcu.quantize.calibrated.calibration import Calibration
from onnx2mcu.quantize.calibrated.equalized import equalized
from onnx2mcu.quantize.calibrated.layers import Weights, fit
from onnx2mcu.quantize.calibrated.scales import Scales
from onnx2mcu.quantize.noise import LayerNoise, layer_sqnr
from onnx2mcu.quantize.stacks import read, run_node, spent_after

_MOST_STEPS = 2048
"""Steps of a Scan, over all samples, to which its body is fitted."""
_MOST_MEASURED = 1 << 18
"""Elements of a layer that its noise is measured on, in whole samples."""


@dataclass(frozen=True)
class Encoding:
    """How each tensor and each layer's weights are stored."""

    known: Calibration
    scales: Scales
    weights: Mapping[Node, Weights]


class Emitter:
    """Makes one graph. An old float tensor may have an integer form, a float form, or both."""

    def __init__(self, numbers: Encoding, graph: Graph, reals: Sequence[Array]) -> None:
        self._numbers, self._scales, self._graph = numbers, numbers.scales, graph
        self._builder, self._count = Builder(), len(reals[0])
        self.reals = dict(zip(graph.inputs, reals, strict=True))
        self.stacks: dict[Tensor, Array] = {}
        """The values of the new graph's tensors."""
        self.noise: dict[str, LayerNoise] = {}
        self._integers: dict[Tensor, Tensor] = {}
        self._floats: dict[Tensor, Tensor] = {}
        self._made: dict[Tensor, Tensor] = {}
        """The form in which each old tensor was computed."""
        self._done = 0

    def add_input(self, old: Tensor, as_float: bool = False) -> None:
        stack = self.reals[old]
        if old.dtype != FLOAT or as_float:
            new = self._builder.input(old.shape, old.dtype, old.quant)
        else:
            held = self._scales.format(old)
            new = self._builder.input(old.shape, held.dtype, held.quant)
            stack = held.quant.quantize(self._scales.equalized(old, stack), held.dtype)
        self.stacks[new] = stack
        self._hold(old, new)

    def add_nodes(self, before_each: Callable[[int], None] = lambda _: None) -> None:
        for index, (node, spent) in enumerate(spent_after(self._graph).items()):
            before_each(index)
            self._builder.origin = node.origin
            results = run_node(node, read(self.reals, node.inputs, self._count))
            self.reals.update(zip(node.outputs, results, strict=True))
            for old, new in zip(node.outputs, self._translate(node), strict=True):
                self._hold(old, new)
            self._run_new_nodes()
            self._measure(node)
            self._forget(spent)

    def finish(self, fed_back: Mapping[int, Tensor]) -> Graph:
        """`fed_back` has the input of each state output. Other results of islands stay float."""
        outputs = [self._output(old, fed_back.get(i)) for i, old in enumerate(self._graph.outputs)]
        self._run_new_nodes()
        return self._builder.graph(*outputs)

    def _output(self, old: Tensor, state: Tensor | None) -> Tensor:
        if state in self._numbers.known.float_inputs:
            return self._float(old)
        if state is not None:
            return self._like(self.integer(old), state)
        return self._made.get(old, old) if self._scales.is_plain(old) else self.integer(old)

    def integer(self, old: Tensor) -> Tensor:
        if old.data is not None:
            return old
        if old not in self._integers:
            held = self._scales.format(old)
            op = ops.Quantize(held.quant, held.dtype)
            self._integers[old] = self._builder.add(op, self._floats[old], quant=held.quant)
        return self._integers[old]

    def _float(self, old: Tensor) -> Tensor:
        if old.dtype != FLOAT or old.data is not None:
            return self.integer(old)
        if old not in self._floats:
            op = ops.Dequantize(self._scales.format(old).quant)
            self._floats[old] = self._builder.add(op, self._integers[old])
        return self._floats[old]

    def _hold(self, old: Tensor, new: Tensor) -> None:
        (self._floats if new.dtype == FLOAT else self._integers)[old] = self._made[old] = new

    def _translate(self, old: Node) -> Sequence[Tensor]:
        is_pinned = old in self._numbers.known.policy.floats
        node = equalized(old, self._scales, self._numbers.known.ties)
        has_floats = any(x.dtype == FLOAT for x in node.inputs + node.outputs)
        stays_float = keeps_format(node) and node.inputs[0] not in self._integers
        is_wanted = has_floats and not stays_float and not is_pinned
        outputs = self._in_integers(old, node) if is_wanted else None
        return outputs or self._builder.add_all(
            node.op, *map(self._float, node.inputs), quants=[x.quant for x in node.outputs]
        )

    def _in_integers(self, old: Node, node: Node) -> Sequence[Tensor] | None:
        builder, output = self._builder, node.outputs[0]
        inputs = [self.integer(x) for x in node.inputs]
        if isinstance(node.op, ops.Scan):
            return self._scan(node, node.op, inputs)
        target = self._scales.format(next(x for x in (output, *node.inputs) if self._is_planned(x)))
        if not isinstance(node.op, ops.Conv):
            return lower_all(builder, node, inputs, target)
        self._run_new_nodes()
        (x,), formats = node.inputs, (self._scales.format(node.inputs[0]), target)
        real = self._scales.equalized(x, self.reals[x])
        (stored,) = read(self.stacks, inputs, self._count)
        conv, weights, steps = fit(node.op, real, stored, formats, self._numbers.weights[old])
        return [integer_conv(builder, conv, inputs[0], weights, steps, target)]

    def _is_planned(self, tensor: Tensor) -> bool:
        return tensor in self._numbers.known.groups

    def _like(self, new: Tensor, model: Tensor) -> Tensor:
        """`new` in the format that is planned for the old tensor `model`."""
        if not self._is_planned(model):
            return new
        return requantize(self._builder, new, self._scales.format(model))

    def _scan(self, node: Node, op: ops.Scan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The body is fitted to the states of the float model."""
        seen: dict[Tensor, list[Array]] = {x: [] for x in op.body.inputs}
        stacks = read(self.reals, node.inputs, self._count)
        run_node(node, stacks, lambda x, stack: seen[x].append(stack) if x in seen else None)
        steps = self._count * node.inputs[-1].shape[0]
        chosen = np.random.default_rng(0).permutation(steps)[:_MOST_STEPS]
        inner = Emitter(self._numbers, op.body, [np.concatenate(x)[chosen] for x in seen.values()])
        for tensor in op.body.inputs:
            inner.add_input(tensor)
        inner.add_nodes()
        ends = zip(op.body.outputs, node.outputs, strict=True)
        body = inner._builder.graph(*[inner._like(inner.integer(x), y) for x, y in ends])
        self.noise |= inner.noise
        inputs = [self._like(x, y) for x, y in zip(inputs, op.body.inputs, strict=True)]
        quants = [last.quant for last in body.outputs]
        return self._builder.add_all(replace(op, body=body), *inputs, quants=quants)

    def _run_new_nodes(self) -> None:
        for node in self._builder.nodes[self._done :]:
            results = run_node(node, read(self.stacks, node.inputs, self._count))
            self.stacks.update(zip(node.outputs, results, strict=True))
        self._done = len(self._builder.nodes)

    def _forms(self, old: Tensor) -> list[Tensor]:
        return [forms[old] for forms in (self._integers, self._floats) if old in forms]

    def _forget(self, spent: Sequence[Tensor]) -> None:
        """Drops the stacks that no later node reads."""
        for old in spent:
            self.reals.pop(old, None)
        needed = {new for old in self.reals for new in self._forms(old)}
        for new in list(needed):
            # Builder.reshape looks through views.
            while new.producer and isinstance(new.producer.op, ops.Reshape):
                needed.add(new := new.producer.inputs[0])
        self.stacks = {x: stack for x, stack in self.stacks.items() if x in needed}

    def _measure(self, node: Node) -> None:
        old, scales = node.outputs[0], self._scales
        if not self._is_planned(old):
            return
        new, count = self._made[old], max(_MOST_MEASURED // max(old.size, 1), 1)
        part = slice(None, None, -(-self._count // count))
        real, got = self.reals[old][part], read(self.stacks, [new], self._count)[0][part]
        readers, useful = self._numbers.known.readers[old], scales.useful.get(old, UNBOUNDED)
        real, clipped = np.clip(without_masks(real, readers), *useful), 0.0
        if new.quant is not None:
            steps = scales.equalized(old, real) / float(new.quant.scale) + int(new.quant.zero_point)
            least, most = limits(new.dtype)
            clipped = float(np.mean((steps < least - 1) | (steps > most + 1)))
            got = new.quant.dequantize(got)
        got = got * scales.gain(old).astype(FLOAT) + scales.offset(old).astype(FLOAT)
        got = np.clip(without_masks(got, readers), *useful)
        self.noise[node.origin.name] = LayerNoise(layer_sqnr(real, got), clipped)
