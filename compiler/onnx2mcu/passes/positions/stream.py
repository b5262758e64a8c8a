"""Turns a model of a whole window into one that takes only what is new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder, constant
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.model import History, Model, Port, State, Stream
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, UINT32, Array
from onnx2mcu.passes.positions.assembly import PositionMap, label_of
from onnx2mcu.passes.positions.demands import Past, demands_of
from onnx2mcu.passes.positions.parts import NodePart, Span, below, from_on
from onnx2mcu.passes.positions.request import check_steps
from onnx2mcu.passes.positions.timelines import timelines_of
from onnx2mcu.passes.simplify import simplify
from onnx2mcu.text import printable

_CURSORS = "ring cursors"


def with_streams(model: Model, streams: Sequence[Stream]) -> Model:
    """Each call gives the very values that `model` gives for the latest window."""
    for stream in streams:
        model = _with_one_format(model, stream)
    check_steps(model, streams)
    return _Streamer(model, streams).model()


def _with_one_format(model: Model, stream: Stream) -> Model:
    """Where each position has a scale of its own, a value is rounded anew as it moves along."""
    port, graph = model.inputs[stream.input], model.graph
    if port.quant is None or port.quant.axis != stream.axis:
        return model
    builder, stored = Builder(), graph.inputs[stream.input]
    builder.origin = Origin(port.name)
    new = {x: builder.input(x.shape, FLOAT if x is stored else x.dtype) for x in graph.inputs}
    new[stored] = builder.add(ops.Quantize(port.quant, stored.dtype), new[stored])
    for node in graph.nodes:
        builder.origin, inputs = node.origin, [new.get(x, x) for x in node.inputs]
        results = builder.add_all(node.op, *inputs, quants=[y.quant for y in node.outputs])
        new.update(zip(node.outputs, results, strict=True))
    ports = tuple(replace(p, quant=None) if p is port else p for p in model.inputs)
    return replace(
        model, graph=builder.graph(*(new.get(y, y) for y in graph.outputs)), inputs=ports
    )


def _slots(past: Past) -> int:
    return -(-len(past.recalled) // len(past.newest))


class _Streamer:
    def __init__(self, model: Model, streams: Sequence[Stream]) -> None:
        self.whole, self.streams = model, tuple(streams)
        self.timelines = timelines_of(model.graph, streams)
        self.demands = demands_of(model.graph, self.timelines)
        self.builder = Builder()
        self.assembly = PositionMap(self.builder)
        self.inputs, self.outputs = list(model.inputs), list(model.outputs)
        self.states: list[State] = list(model.states)

    def model(self) -> Model:
        graph, pasts = self.whole.graph, self.demands.pasts
        self._add_inputs()
        sizes = sorted(set(map(_slots, pasts.values())))
        cursors = self.builder.input((len(sizes),), UINT32) if pasts else None
        if cursors is not None:
            self._add_rings(cursors, sizes)
        for node in graph.nodes:
            for part in self.demands.parts.get(node, ()):
                self.assembly.add(
                    node, part, replace(node.origin, positions=self._kind(node, part))
                )
        results = [self._fetch(y) for y in graph.outputs]
        if cursors is not None:
            self.builder.origin = Origin(_CURSORS, positions="history")
            results.append(self.builder.map(_advanced, cursors, constant(sizes, UINT32)))
            results += [self._fetch(x, Span(past.axis, past.newest)) for x, past in pasts.items()]
        streamed = simplify(self.builder.graph(*results))
        return replace(
            self.whole,
            graph=streamed,
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
            states=tuple(self.states),
            notices=(*self.whole.notices, *self._notices(streamed)),
            streams=self.streams,
        )

    def _name(self, tensor: Tensor) -> str:
        if tensor.producer is not None:
            return tensor.producer.origin.name
        inputs = zip(self.whole.graph.inputs, self.whole.inputs, strict=True)
        return next((port.name for x, port in inputs if x is tensor), "")

    def _fetch(self, tensor: Tensor, span: Span | None = None) -> Tensor:
        self.builder.origin = Origin(self._name(tensor), positions="history")
        return self.assembly.fetch(tensor, span)

    def _add_inputs(self) -> None:
        streams = {stream.input: stream for stream in self.streams}
        for index, x in enumerate(self.whole.graph.inputs):
            span, shape = None, x.shape
            if stream := streams.get(index):
                span = Span(stream.axis, range(stream.length - stream.step, stream.length))
                shape = with_size(shape, stream.axis, stream.step)
                self.inputs[index] = replace(self.inputs[index], shape=shape)
            self.assembly.pieces[x] = [(span, self.builder.input(shape, x.dtype, x.quant))]

    def _add_state(self, name: str, held: Tensor, given: tuple[int, ...]) -> tuple[int, int]:
        self.inputs.append(Port(name, held.shape, held.dtype))
        self.outputs.append(Port(name, given, held.dtype))
        return len(self.inputs) - 1, len(self.outputs) - 1

    def _add_rings(self, cursors: Tensor, sizes: Sequence[int]) -> None:
        """Rings of one size share a cursor."""
        advancing = State(*self._add_state(_CURSORS, cursors, cursors.shape))
        self.states.append(advancing)
        at_rest = _at_rest(self.whole, self.demands.pasts)
        for x, past in self.demands.pasts.items():
            start, cursor = at_rest[x], sizes.index(_slots(past))
            ring = self.builder.input((_slots(past), *start.shape), x.dtype)
            ends = self._add_state(f"history of {self._name(x)}", ring, start.shape)
            self.states.append(History(*ends, advancing.output, cursor, start))
            self.assembly.recalls[x] = partial(self._recall, x, ring, cursors, cursor)

    def _recall(self, x: Tensor, ring: Tensor, cursors: Tensor, cursor: int, run: range) -> Tensor:
        past = self.demands.pasts[x]
        oldest = past.newest.start - _slots(past) * len(past.newest)
        op = ops.Recall(past.axis, run[0] - oldest, run.step if run[1:] else 1, len(run), cursor)
        return self.builder.add(op, ring, cursors, quant=label_of(x, Span(past.axis, run)))

    def _kind(self, node: Node, part: NodePart) -> str:
        """Why the part is computed on each call."""
        line = self.timelines.get(node.outputs[0])
        if line is None or part.span is None or not line.carried:
            return "whole"
        positions = part.span.positions
        steady = below(from_on(positions, line.carried.start), line.carried.stop + int(line.hop))
        return "new" if steady == positions else "new+edge" if steady else "edge"

    def _notices(self, streamed: Graph) -> list[str]:
        """Names the layer from which the stream saves nothing, where that costs most of a call."""
        again = [node for node in streamed.nodes if node.origin.positions == "whole"]
        share = sum(node.macs for node in again) / max(streamed.macs, 1)
        first = next((node for node in again if not node.is_movement), None)
        if first is None or share < 0.5:
            return []
        return [
            f"--stream: layer '{printable(first.origin.name)}' depends on the whole window, so "
            f"each call computes it and what follows again. That is {share:.0%} of a call's MACs."
        ]


def _advanced(cursor: ex.Expr, slots: ex.Expr) -> ex.Expr:
    return ex.call("mod", ex.call("add", cursor, 1), slots)


def _at_rest(model: Model, pasts: Mapping[Tensor, Past]) -> dict[Tensor, Array]:
    """Each tensor's newest positions after zeros without end. All its older chunks are the same."""
    graph = model.graph
    held = Graph.of(graph.inputs, graph.nodes, list(pasts))
    values = run_graph(held, [model.zeros_of(index) for index in range(len(graph.inputs))])
    return {
        x: value.take(past.newest, past.axis)
        for (x, past), value in zip(pasts.items(), values, strict=True)
    }
