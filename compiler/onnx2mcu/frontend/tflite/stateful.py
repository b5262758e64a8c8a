"""Operators that remember: resource variables, LSTM and SVDF."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from onnx2mcu.errors import require
from onnx2mcu.frontend.tflite.contents import FileTensor
from onnx2mcu.frontend.tflite.step import Step, translates
from onnx2mcu.frontend.tflite.writer import declared, real_values
from onnx2mcu.ir.types import FLOAT, Quant

_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_LSTM_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer norms": range(20, 24)}
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15
"""Of the int16 values before and behind a gate's function, in TFLite Micro's integer LSTM."""


@translates("VAR_HANDLE")
def name_variable(step: Step) -> None:
    parts = (step.option(field) or b"" for field in ("Container", "SharedName"))
    step.variables.handles[step.output] = b"/".join(filter(None, parts)).decode("utf-8", "replace")


@translates("READ_VARIABLE")
def read_variable(step: Step) -> None:
    name = step.variables.named_by(step.input())
    step.writer.put_stored(step.output, step.variables.read(name, name, step.output))


@translates("ASSIGN_VARIABLE")
def assign_variable(step: Step) -> None:
    step.variables.assign(step.variables.named_by(step.input()), step.input(1))


def _state(step: Step, position: int) -> str:
    tensor = step.input(position)
    require(tensor.is_variable, f"its input {position} must be a variable tensor")
    return step.variables.read(tensor, tensor.name, tensor)


def _joined(step: Step, positions: Sequence[int], rank: int) -> FileTensor:
    """The four gates' constants as one, with a scale for each row."""
    parts = [step.writer.fixed(step.input(position, rank)) for position in positions]
    known = [part for part in parts if part is not None and part.data is not None]
    require(len(known) == len(parts), "its weights and biases must be constants")
    quants = [part.quant for part in known if part.quant and part.dtype.itemsize == 1]
    if len(quants) < len(known):
        data, kind, quant = np.concatenate(list(map(real_values, known))), "FLOAT32", None
    else:
        data, kind = np.concatenate([np.asarray(part.data) for part in known]), known[0].kind
        rows = [
            np.broadcast_arrays(x.scale, x.zero_point, data[: len(data) // 4, 0]) for x in quants
        ]
        scales, zeros, _ = np.concatenate(rows, 1)
        quant = Quant.of(scales, zeros, 0)
    return replace(known[0], shape=data.shape, data=data, kind=kind, quant=quant)


class _Lstm:
    """Gates in the order input, forget, cell, output. Integers are rounded where LiteRT does."""

    def __init__(self, step: Step) -> None:
        self.step, self.writer = step, step.writer
        self.hidden, self.cell = step.input(_HIDDEN), step.input(_CELL)
        self.units = step.input(_RECURRENT_WEIGHTS[1], rank=2).shape[0]
        self.sums = self.gates = replace(self.cell, quant=None)
        if self.cell.quant is not None:
            self.sums = replace(self.cell, quant=Quant.of(_SUM_SCALE))
            self.gates = replace(self.cell, quant=Quant.of(_GATE_SCALE))

    def _rounded(self, x: str, like: FileTensor) -> str:
        return self.writer.dequantized(self.writer.quantized(x, like), like)

    def fed(self, rows: str) -> str:
        """What the inputs of all steps add to the gates, as stored."""
        terms = _joined(self.step, _INPUT_WEIGHTS, 2), _joined(self.step, _BIASES, 1)
        sums = self.writer.node("Gemm", rows, *map(self.writer.real, terms), transB=1)
        return self.writer.quantized(sums, self.sums)

    def one_step(self, hidden: str, cell: str, fed: str) -> tuple[str, str]:
        step, writer, node, units = self.step, self.writer, self.writer.node, self.units
        weights = writer.real(_joined(step, _RECURRENT_WEIGHTS, 2))
        kept = node("Gemm", writer.dequantized(hidden, self.hidden), weights, transB=1)
        sums = node("Add", self._rounded(kept, self.sums), writer.dequantized(fed, self.sums))
        sums = self._rounded(sums, self.sums)
        parts = [writer.sliced(sums, 1, gate * units, (gate + 1) * units) for gate in range(4)]
        enters, stays, news, leaves = (
            self._rounded(step.activated(x) if gate == 2 else node("Sigmoid", x), self.gates)
            for gate, x in enumerate(parts)
        )
        old = node("Mul", stays, writer.dequantized(cell, self.cell))
        cell = node("Add", old, node("Mul", enters, news))
        if (limit := step.option("CellClip")) > 0:
            cell = node("Clip", cell, writer.number(-limit), writer.number(limit))
        cell = writer.quantized(cell, self.cell)
        shown = self._rounded(step.activated(writer.dequantized(cell, self.cell)), self.gates)
        return writer.quantized(node("Mul", leaves, shown), self.hidden), cell


@translates("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(step: Step) -> None:
    """A Scan, since ONNX's LSTM neither clips the cell nor has integer forms."""
    extras = [name for name, places in _LSTM_EXTRAS.items() if any(map(step.optional, places))]
    extras += ["a coupled input gate"] * (step.optional(_INPUT_WEIGHTS[0]) is None)
    extras += ["diagonal weights"] * bool(step.option("DiagonalRecurrentTensors"))
    require(not extras, f"{' and '.join(extras)} are not supported, as in TFLite Micro")
    writer, layer, shape = step.writer, _Lstm(step), step.input(rank=3).shape
    order = (0, 1, 2) if step.option("TimeMajor") else (1, 0, 2)
    (steps, batch, depth), units = (shape[axis] for axis in order), layer.units
    rows = writer.reshape(writer.transpose(step.real(), *order), (steps * batch, depth))
    fed = writer.reshape(layer.fed(rows), (steps, batch, 4 * units))
    starts = [writer.reshape(_state(step, place), (batch, units)) for place in (_HIDDEN, _CELL)]

    outside, names = len(writer.nodes), [writer.fresh("#step") for _ in range(3)]
    hidden, cell = layer.one_step(*names)
    ends = [hidden, cell, writer.node("Identity", hidden)]
    like_hidden, like_cell = (((batch, units), x.dtype) for x in (layer.hidden, layer.cell))
    takes = like_hidden, like_cell, ((batch, 4 * units), layer.sums.dtype)
    body = helper.make_graph(
        writer.nodes[outside:],
        "step",
        [declared(name, *kind) for name, kind in zip(names, takes, strict=True)],
        [declared(x, *kind) for x, kind in zip(ends, (*takes[:2], like_hidden), strict=True)],
    )
    del writer.nodes[outside:]

    *lasts, every = writer.nodes_of("Scan", [*starts, fed], 3, body=body, num_scan_inputs=1)
    for tensor, last in zip((layer.hidden, layer.cell), lasts, strict=True):
        step.variables.latest[tensor] = writer.reshape(last, tensor.shape)
    writer.put_stored(step.output, writer.transpose(every, *order))


@translates("SVDF")
def svdf(step: Step) -> str:
    """A dense layer feeds a short memory for each filter, which a grouped convolution reads."""
    writer, state, rank = step.writer, step.input(4), max(step.option("Rank"), 1)
    timing, batch = writer.fixed(step.input(2, rank=2)), step.input(rank=2).shape[0]
    require(timing is not None, "its time weights must be a constant")
    assert timing is not None and timing.data is not None
    filters, length = timing.shape
    news = writer.quantized(writer.node("Gemm", step.real(), step.real(1), transB=1), state)
    news = writer.reshape(writer.dequantized(news, state), (batch, filters, 1))
    old = writer.reshape(writer.dequantized(_state(step, 4), state), (batch, filters, length))
    memory = writer.node("Concat", writer.sliced(old, 2, 1, length), news, axis=2)
    memory = writer.quantized(memory, state)
    step.variables.latest[state] = writer.reshape(memory, state.shape)
    require(timing.quant is None or timing.quant.axis is None, "its time weights need one scale")
    kernel = timing.data.reshape(-1, rank, length)
    operands = [
        writer.dequantized(memory, state),
        writer.real(replace(timing, shape=kernel.shape, data=kernel)),
    ]
    operands += [] if step.optional(3) is None else [step.real(3)]
    sums = writer.reshape(writer.node("Conv", *operands, group=len(kernel)), step.output.shape)
    # The integer kernel leaves its activation to the output's range.
    return step.activated(sums) if step.output.dtype == FLOAT else sums
