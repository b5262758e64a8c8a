"""Writes a detector's ending in integers, behind its quantized network.

The ending mostly moves values, so it needs no samples: each keeps the format that it came in, and
what is computed gets one that cannot overflow.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Origin, Tensor
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.ops.suppression import CORNER_BITS
from onnx2mcu.ir.types import FLOAT, INT16, INT32, Quant, limits
from onnx2mcu.lowering import Format, keeps_format, kept_format, lower_all
from onnx2mcu.quantize.detectors.split import Split
from onnx2mcu.quantize.imported.regions import safe_format


def with_ending(model: Model, parts: Split, network: Model) -> Model:
    """`model` in integers, from its quantized `network`."""
    writer = _Writer(model, network)
    ends = zip(parts.network.graph.outputs, network.graph.outputs, network.outputs, strict=True)
    for old, new, port in ends:
        if new.dtype != old.dtype:
            # Only the port's scales have the gains that the quantizer gave the channels.
            writer.builder.origin = Origin(port.name)
            new = writer.builder.add(ops.Reshape(new.shape), new, quant=port.quant)
        writer.new[old] = new
    for node in parts.ending:
        writer.add(node)
    olds, news = model.graph.outputs, [writer.new.get(y, y) for y in model.graph.outputs]
    ports = [
        port if new.dtype == old.dtype else replace(port, quant=new.quant)
        for port, old, new in zip(model.outputs, olds, news, strict=True)
    ]
    graph = writer.builder.graph(*news)
    return replace(network, graph=graph, outputs=tuple(ports), states=model.states)


class _Writer:
    def __init__(self, model: Model, network: Model) -> None:
        self.builder, self.readers = Builder(), model.graph.readers()
        self.builder.inputs += network.graph.inputs
        self.builder.nodes += network.graph.nodes
        self.new: dict[Tensor, Tensor] = {}
        self.bounds: dict[Tensor, float] = {}
        """Of the old tensors that hold positions or classes."""

    def add(self, node: Node) -> None:
        self.builder.origin = node.origin
        if node.outputs[0].dtype.kind == "i":
            bounds = [self.bounds.get(x, math.inf) for x in node.inputs]
            self.bounds[node.outputs[0]] = node.op.magnitude(node.inputs, bounds)
        has_floats = any(x.dtype == FLOAT for x in (*node.inputs, *node.outputs))
        results = self._in_integers(node) if has_floats else None
        results = results or self.builder.add_all(node.op, *map(self._as_it_was, node.inputs))
        self.new.update(zip(node.outputs, results, strict=True))

    def _as_it_was(self, old: Tensor) -> Tensor:
        new = self.new.get(old, old)
        if new.dtype == old.dtype:
            return new
        return self.builder.add(ops.Dequantize(Format.of(new).quant), new)

    def _in_integers(self, node: Node) -> Sequence[Tensor] | None:
        inputs = [self.new.get(x, x) for x in node.inputs]
        if any(x.dtype == FLOAT and x.data is None for x in inputs):
            return None
        if isinstance(node.op, ops.Elementwise):
            node = self._with_real_classes(node, node.op.expr, inputs)
        output = self._format(node, inputs)
        return None if output is None else lower_all(self.builder, node, inputs, output)

    def _with_real_classes(self, node: Node, root: ex.Expr, inputs: list[Tensor]) -> Node:
        """A bounded integer that is cast to float becomes a quantized input, which is exact."""
        new: dict[ex.Expr, ex.Expr] = {}
        olds = list(node.inputs)
        for expr in ex.walk(root):
            new[expr] = replace(expr, args=tuple(new[x] for x in expr.args))
            if (expr.function, expr.dtype) != ("cast", FLOAT) or expr.args[0].function != "arg":
                continue
            old = node.inputs[expr.args[0].value]
            if (bound := self.bounds.get(old, math.inf)) <= limits(INT16)[1]:
                new[expr] = ex.arg(len(inputs), FLOAT)
                olds.append(Tensor(old.shape, FLOAT))
                inputs.append(self._whole(self.new[old], Format.covering(max(bound, 1))))
        return Node(ops.Elementwise(new[root]), tuple(olds), node.outputs, node.origin)

    def _whole(self, x: Tensor, held: Format) -> Tensor:
        steps = round(1 / float(held.quant.scale))
        return self.builder.map(
            lambda n: ex.call("mul", ex.cast(n, INT16), steps), x, quant=held.quant
        )

    def _format(self, node: Node, inputs: Sequence[Tensor]) -> Format | None:
        op, formula = node.op, node.op.formula
        held = [Format.of(x) for x in inputs if x.quant]
        if node.outputs[0].dtype != FLOAT or isinstance(op, ops.TopK):
            return Format.covering(held[0].magnitude) if held else None
        if isinstance(op, ops.Concat):
            return _side_by_side(inputs, op.axis)
        if keeps_format(node) and (kept := kept_format(node, held[0])):
            return kept
        if formula and len(held) == 1 and _picks_or_zeroes(formula) and _holds_zero(held[0]):
            return held[0] if node.output.shape in (x.shape for x in inputs if x.quant) else None
        safe = safe_format(node, inputs, self.readers)
        if safe and formula and self._is_only_compared(node.output):
            # Exports keep the classes apart by moving each one's boxes far from the others'.
            return Format(INT32, Quant.of(safe.quant.scale / 2 ** (CORNER_BITS - 16)))
        return safe

    def _is_only_compared(self, boxes: Tensor) -> bool:
        return all(
            reader is not None
            and (
                self._is_only_compared(reader.output)
                if isinstance(reader.op, ops.Rearrangement)
                else isinstance(reader.op, ops.Suppress) and reader.inputs[0] is boxes
            )
            for reader in self.readers[boxes]
        )


def _picks_or_zeroes(formula: ex.Expr) -> bool:
    choices = formula.args[1:] if formula.function == "where" else (formula,)
    return all(x.function == "arg" or (x.function, x.value) == ("literal", 0) for x in choices)


def _holds_zero(held: Format) -> bool:
    least, most = limits(held.dtype)
    return bool(np.all((least <= held.quant.zero_point) & (held.quant.zero_point <= most)))


def _side_by_side(parts: Sequence[Tensor], axis: int) -> Format:
    """Each part keeps its own steps, so that a score is not rounded to a coordinate's."""
    scales = []
    for x in parts:
        if x.data is not None:
            held = Format.covering(max(float(np.abs(x.data).max()), 1))
        else:
            held = Format.of(x)
        steps = np.abs(np.subtract.outer(limits(held.dtype), held.quant.zero_point)).max(0)
        scale = held.quant.scale * np.maximum(steps / 2**15, 1)
        scale = scale if held.quant.axis == axis else scale.max()
        scales.append(np.broadcast_to(scale, x.shape[axis]))
    return Format(INT16, Quant.of(np.concatenate(scales), 0, axis))
