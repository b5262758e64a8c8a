"""Runs a model that is already quantized in integers, with its own scales.

Each float node is written out twice, as it is and in integers. A Quantize or an output takes the
integer form where there is an accurate one, and whatever nothing reads is dropped at the end.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from onnx2mcu import lowering
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Node, Origin, Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import BOOL, FLOAT, Quant
from onnx2mcu.lowering import Format
from onnx2mcu.lowering.ranged import numbered, read
from onnx2mcu.quantize.imported import regions
from onnx2mcu.quantize.imported.probing import suits_format, suits_output
from onnx2mcu.quantize.imported.signs import distance, flipped, recast, signed_type

_LONGEST_FORMULA = 96


class _Trust(IntEnum):
    EXACT = 0
    """It stands for the very value of the float tensor."""
    STATED = 1
    """It is rounded once, to the format that the model asks for next."""
    CHOSEN = 2
    """It went through a format of our choosing, so its accuracy has to be measured."""


class _Held(NamedTuple):
    tensor: Tensor
    trust: _Trust


def import_quantized(model: Model) -> Model:
    """The regions between Dequantize and Quantize in integers, and ports that hold integers."""
    if any(node.op.subgraphs for node in model.graph.nodes):
        model = replace(model, graph=rewrite(model.graph, _imported_loop))
    if not any(isinstance(node.op, ops.Conversion) for node in model.graph.nodes):
        return model
    return _Importer(model).run()


def _imported_loop(
    builder: Builder, node: Node, inputs: Sequence[Tensor]
) -> Sequence[Tensor] | None:
    """A body that takes and gives integers is a quantized model of its own."""
    if not isinstance(node.op, ops.Scan) or any(
        x.dtype == FLOAT for x in node.inputs + node.outputs
    ):
        return None
    body = node.op.body
    ends = (tuple(Port("", x.shape, x.dtype) for x in side) for side in (body.inputs, body.outputs))
    body = import_quantized(Model(body, next(ends), next(ends))).graph
    return builder.add_all(replace(node.op, body=body), *inputs)


class _Importer:
    def __init__(self, model: Model) -> None:
        self.model, self.builder = model, Builder()
        self.readers = model.graph.readers()
        self.wanted = regions.wanted_formats(model.graph)
        self.same: dict[Tensor, Tensor] = {}
        """Each old tensor in its own type."""
        self.signed: dict[Tensor, Tensor] = {}
        """Old integer tensors in the signed type of their size."""
        self.held: dict[Tensor, _Held] = {}
        """Old float tensors as quantized ones."""
        self.formulas: dict[Tensor, tuple[ex.Expr, Origin]] = {}
        """Elementwise results that are computed inside their one reader, with no rounding."""
        self.sources: set[Tensor] = set()
        """The new tensors at which regions begin."""
        self.has_layers = False

    def run(self) -> Model:
        model, graph = self.model, self.model.graph
        inputs = [self._input(*pair) for pair in zip(model.inputs, graph.inputs, strict=True)]
        for node in graph.nodes:
            self.builder.origin = node.origin
            self._add(node)
        fed = {state.output: state.input for state in model.states}
        outputs, ends = [], []
        for index, (port, x) in enumerate(zip(model.outputs, graph.outputs, strict=True)):
            self.builder.origin = x.producer.origin if x.producer else Origin(port.name)
            if index in fed:
                end, quant = (
                    self._state(x, self.builder.inputs[fed[index]]),
                    inputs[fed[index]].quant,
                )
            else:
                end = self._output(x)
                quant = end.quant or port.quant
            ends.append(end)
            outputs.append(replace(port, quant=quant))
        return replace(
            model, graph=self.builder.graph(*ends), inputs=tuple(inputs), outputs=tuple(outputs)
        )

    def _input(self, port: Port, x: Tensor) -> Port:
        self.builder.origin = Origin(port.name)
        wanted = self.wanted.get(x)
        if wanted is None or (x.dtype != FLOAT and signed_type(x.dtype) != wanted.dtype):
            self.same[x] = self.builder.input(x.shape, x.dtype, x.quant)
            return port
        if x.dtype == FLOAT:
            self._hold_exactly(x, self.builder.input(x.shape, wanted.dtype, wanted.quant))
            return replace(port, quant=wanted.quant)
        quant = recast(wanted, x.dtype).quant
        self.same[x] = self.builder.input(x.shape, x.dtype, quant)
        return replace(port, quant=quant)

    def _output(self, x: Tensor) -> Tensor:
        """An output's own last steps run in integers too, where that is as good as float."""
        held = self.held.get(x)
        if held and held.trust == _Trust.EXACT:
            return held.tensor
        if held and self.has_layers and suits_output(held.tensor, self.same[x], self.sources):
            return held.tensor
        return self.same.get(x, x)

    def _state(self, x: Tensor, start: Tensor) -> Tensor:
        if start.dtype == x.dtype:
            return self.same.get(x, x)
        return self._quantized(x, Format.of(start))

    def _add(self, node: Node) -> None:
        x, stated = node.inputs[0], regions.stated_format(node)
        if stated and isinstance(node.op, ops.Quantize):
            self._keep_signed(node.output, self._quantized(x, stated))
        elif stated:
            self._hold_exactly(node.output, self._labelled(self._signed(x), stated.quant))
        elif self._moves_stored_values(node):
            self._keep_signed(node.output, self._moved(node))
        else:
            results = self.builder.add_all(node.op, *(self.same.get(x, x) for x in node.inputs))
            self.same.update(zip(node.outputs, results, strict=True))
            self.sources.update(x for x in results if x.dtype != FLOAT)
            self._add_in_integers(node)

    # Tensors that the model itself stores as integers.

    def _signed(self, x: Tensor) -> Tensor:
        if x not in self.signed:
            self.signed[x] = flipped(self.builder, self.same.get(x, x), signed_type(x.dtype))
        return self.signed[x]

    def _keep_signed(self, old: Tensor, new: Tensor) -> None:
        self.signed[old], self.same[old] = new, flipped(self.builder, new, old.dtype)
        self.sources.add(self.same[old])

    def _labelled(self, x: Tensor, quant: Quant | None) -> Tensor:
        """One stored tensor can be read in several ways, so each way gets a view of its own."""
        if x.quant is quant or (x.quant and quant and x.quant.same_as(quant)):
            return x
        return self.builder.add(ops.Reshape(x.shape), x, quant=quant)

    def _moves_stored_values(self, node: Node) -> bool:
        is_plain_move = regions.selects(node) and node.op.effect is not Effect.CLAMPS
        return is_plain_move and node.inputs[0] in self.signed

    def _moved(self, node: Node) -> Tensor:
        x, *others = map(self._signed, node.operands)
        positions = [self.same.get(y, y) for y in node.inputs[len(node.operands) :]]
        held = lowering.kept_format(node, Format.of(x)) if x.quant else None
        agree = all(held and y.quant and held.quant.same_as(y.quant) for y in others)
        fills = [fill + distance(node.output.dtype, x.dtype) for fill in node.op.fills]
        quant = held.quant if held and agree else None
        return self.builder.add(
            node.op.carrying(x.dtype, fills), x, *others, *positions, quant=quant
        )

    # Float tensors.

    def _hold_exactly(self, old: Tensor, new: Tensor) -> None:
        self.held[old] = _Held(new, _Trust.EXACT)
        self.same[old] = self.builder.add(ops.Dequantize(Format.of(new).quant), new)
        self.sources.add(new)

    def _quantized(self, x: Tensor, stated: Format) -> Tensor:
        held, real = self.held.get(x), self.same.get(x, x)
        if held and (
            held.trust < _Trust.CHOSEN or suits_format(held.tensor, real, self.sources, stated)
        ):
            return lowering.requantize(self.builder, held.tensor, stated)
        return self.builder.add(ops.Quantize(stated.quant, stated.dtype), real, quant=stated.quant)

    def _add_in_integers(self, node: Node) -> None:
        if isinstance(node.op, ops.Elementwise):
            joined = self._joined(node)
            if joined is None:
                return
            node = joined
        floats = [x for x in node.inputs if x.dtype == FLOAT and x.data is None]
        if not all(x in self.held for x in floats) or all(
            x.dtype != FLOAT for x in (*node.inputs, *node.outputs)
        ):
            return
        trust = max((self.held[x].trust for x in floats), default=_Trust.EXACT)
        inputs = [
            self.held[x].tensor if x in self.held else self._labelled(self.same.get(x, x), None)
            for x in node.inputs
        ]
        if [x.dtype for x in node.outputs] == [FLOAT]:
            self._add_float_result(node, inputs, trust)
        elif floats and trust == _Trust.EXACT:
            self._add_decision(node, inputs)

    def _joined(self, node: Node) -> Node | None:
        """The node with the formulas of its inputs in it, or None if it is left to its reader."""
        assert isinstance(node.op, ops.Elementwise)
        parts = [self.formulas.pop(x, (read(x), node.origin)) for x in node.inputs]
        formula = ex.substitute(node.op.expr, [expr for expr, _ in parts])
        for _, origin in parts:
            self.builder.origin = self.builder.origin.merged(origin)
        reader, *others = set(self.readers[node.output]) or {None}
        if (
            reader is not None
            and not others
            and isinstance(reader.op, ops.Elementwise)
            and reader.output.shape == node.output.shape
            and sum(1 for _ in ex.walk(formula)) < _LONGEST_FORMULA
        ):
            self.formulas[node.output] = formula, self.builder.origin
            return None
        expr, inputs = numbered(formula)
        return Node(ops.Elementwise(expr), tuple(inputs), node.outputs, self.builder.origin)

    def _add_decision(self, node: Node, inputs: Sequence[Tensor]) -> None:
        """Comparisons and positions, which exact inputs give exactly."""
        held = Format.of(next(x for x in inputs if x.quant))
        orders = node.op.effect in (Effect.SELECTS, Effect.RANKS) and held.quant.axis is None
        if orders or node.outputs[0].dtype == BOOL:
            results = lowering.lower_all(self.builder, node, inputs, held) or ()
            for old, new in zip(node.outputs, results, strict=False):
                if old.dtype == FLOAT:
                    self._hold_exactly(old, new)
                else:
                    self.same[old] = new
        self.sources.update(self.same[x] for x in node.outputs if x.dtype != FLOAT)

    def _add_float_result(self, node: Node, inputs: Sequence[Tensor], trust: _Trust) -> None:
        output = _lossless_format(node, inputs)
        if output is None:
            wanted = self.wanted.get(node.output)
            output = wanted or regions.safe_format(node, inputs, self.readers)
            trust = max(trust, _Trust.STATED if wanted else _Trust.CHOSEN)
        if output is None:
            return
        result = lowering.lower(self.builder, node, inputs, output)
        self.has_layers |= result is not None and node.op.has_weights
        if result is not None and trust == _Trust.EXACT:
            self._hold_exactly(node.output, result)
        elif result is not None:
            self.held[node.output] = _Held(result, trust)


def _lossless_format(node: Node, inputs: Sequence[Tensor]) -> Format | None:
    """The input's own format, where it holds every output exactly."""
    if not regions.selects(node) or inputs[0].quant is None:
        return None
    held = Format.of(inputs[0])
    if len(node.operands) > 1:
        agree = all(x.quant and held.same_as(Format.of(x)) for x in node.op.operands(inputs))
        if not agree or held.quant.axis is not None:
            return None
    kept = lowering.kept_format(node, held)
    for number in node.op.fills if kept else ():
        if np.any((held.by_channel(number) - held.quant.zero_point) * held.quant.scale != number):
            return None
    return kept
