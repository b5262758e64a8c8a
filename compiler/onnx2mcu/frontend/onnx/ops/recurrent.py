"""LSTM, GRU and RNN: a Scan over one cell for each direction."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.node import OnnxNode, require_shape
from onnx2mcu.frontend.onnx.ops.activations import ACTIVATIONS, Activation
from onnx2mcu.frontend.onnx.ops.cells import Cell, GateFunction, Settings
from onnx2mcu.frontend.onnx.ops.formulas import less, mul, scale_and_shift
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import call, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.types import FLOAT, INT32


@dataclass(frozen=True)
class _Kind:
    step: Callable[..., list[Tensor]]
    gates: int
    states: tuple[str, ...]
    activations: tuple[str, ...]


_KINDS = {
    "LSTM": _Kind(Cell.lstm, 4, ("initial_h", "initial_c"), ("Sigmoid", "Tanh", "Tanh")),
    "GRU": _Kind(Cell.gru, 3, ("initial_h",), ("Sigmoid", "Tanh")),
    "RNN": _Kind(Cell.rnn, 1, ("initial_h",), ("Tanh",)),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_NO_DEFAULTS = {"alpha": math.nan, "beta": math.nan}
_SHARED = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"
_ACTIVATIONS: Mapping[str, Activation] = {
    **{name.lower(): ACTIVATIONS[name] for name in _SHARED.split()},
    "affine": Activation(scale_and_shift, _NO_DEFAULTS),
    "scaledtanh": Activation(
        lambda x, alpha, beta: mul(call("tanh", mul(x, beta)), alpha), _NO_DEFAULTS
    ),
}


@lowers(*_KINDS, note="All directions, layouts and activations; states, lengths and peepholes")
def _recurrent(node: OnnxNode) -> list[Tensor | None]:
    return recurrence(node, node.op, node.weights(1, "W"), node.weights(2, "R"))


def recurrence(node: OnnxNode, op: str, w: Tensor, r: Tensor) -> list[Tensor | None]:
    builder, kind, x = node.builder, _KINDS[op], node.input(0)
    require(x.rank == 3 and x.size, f"X must have 3 axes, none of size zero, not {list(x.shape)}")
    batch_first = node.flag("layout")
    x = builder.move_axis(x, 0, 1) if batch_first else x
    steps, batch, features = x.shape
    directions = _DIRECTIONS[node.choice("direction", *_DIRECTIONS)]
    hidden = node.integer("hidden_size", r.shape[-1] if r.rank else None, least=1)
    weights = _weights(node, w, r, (len(directions), kind.gates * hidden), features, hidden)
    states = _first_states(node, kind, (len(directions), batch, hidden))
    sequences = [builder.reshape(x, (steps, 1, batch, 1, features)), *_masks(node, steps, batch)]
    results = []
    for index, settings in enumerate(_settings(node, kind, len(directions))):
        pick = np.array(index)
        cell = Cell(builder, settings, {k: builder.take(v, 0, pick) for k, v in weights.items()})
        own = [builder.reshape(builder.take(s, 0, pick), (1, batch, 1, hidden)) for s in states]
        results.append(_run(cell, kind, own, sequences, directions[index], node.wants(0)))
    outputs: list[Tensor | None] = []
    for position, parts in enumerate(zip(*results, strict=True)):
        outer = (steps,) if position == 0 else ()
        if not node.wants(position):
            outputs.append(None)
            continue
        y = builder.concat(
            [builder.reshape(p, (*outer, 1, batch, hidden)) for p in parts], len(outer)
        )
        outputs.append(builder.move_axis(y, -2, 0) if batch_first else y)
    return outputs


def _weights(
    node: OnnxNode, w: Tensor, r: Tensor, outer: tuple[int, int], features: int, hidden: int
) -> dict[str, Tensor]:
    directions, rows = outer
    about = f"for hidden_size {hidden} and {features} input features,"
    found = {
        "W": require_shape(w, (*outer, features), f"{about} W"),
        "R": require_shape(r, (*outer, hidden), f"{about} R"),
    }
    bias = node.builder.filled((directions, 2 * rows), 0, FLOAT)
    if node.has_input(3):
        bias = require_shape(node.weights(3, "B"), bias.shape, f"{about} B")
    found["Wb"], found["Rb"] = node.builder.split(bias, 1, [rows, rows])
    if node.has_input(7):
        peepholes = require_shape(node.weights(7, "P"), (directions, 3 * hidden), f"{about} P")
        if peepholes.data is None or peepholes.data.any():
            found["P"] = peepholes
    return found


def _first_states(node: OnnxNode, kind: _Kind, shape: tuple[int, int, int]) -> list[Tensor]:
    states = []
    for position, name in enumerate(kind.states, 5):
        if not node.has_input(position):
            states.append(node.builder.filled(shape, 0, FLOAT))
        elif node.flag("layout"):
            state = require_shape(node.input(position), (shape[1], shape[0], shape[2]), name)
            states.append(node.builder.move_axis(state, 0, 1))
        else:
            states.append(require_shape(node.input(position), shape, name))
    return states


def _masks(node: OnnxNode, steps: int, batch: int) -> list[Tensor]:
    """Which steps each sequence has, unless all are known to have all."""
    if not node.has_input(4):
        return []
    lengths = require_shape(node.input(4), (batch,), "sequence_lens")
    if lengths.data is not None:
        require(
            np.all((lengths.data >= 0) & (lengths.data <= steps)),
            f"sequence_lens {lengths.data[:8].tolist()} must lie from 0 to the {steps} steps",
        )
        if np.all(lengths.data == steps):
            return []
    times = constant(np.arange(steps).reshape(-1, 1, 1, 1, 1), INT32)
    return [node.builder.map(less, times, node.builder.reshape(lengths, (batch, 1, 1)))]


def _settings(node: OnnxNode, kind: _Kind, directions: int) -> Iterator[Settings]:
    each = len(kind.activations)
    names = node.strings("activations") or list(kind.activations) * directions
    # RNN's default names two, also for one direction.
    require(
        len(names) == each * directions or (each, len(names)) == (1, 2),
        f"activations must name {each * directions} functions, not {len(names)}",
    )
    given = {key: iter(node.numbers(f"activation_{key}")) for key in ("alpha", "beta")}
    formulas = [_formula(name, given) for name in names]
    clip = node.number("clip", math.inf, finite=False)
    require(clip > 0, f"clip is {clip}, but must be positive")
    for index in range(directions):
        yield Settings(
            formulas[index * each : (index + 1) * each],
            clip if math.isfinite(clip) else None,
            node.flag("input_forget"),
            node.flag("linear_before_reset"),
        )


def _formula(name: str, given: Mapping[str, Iterator[float]]) -> GateFunction:
    """Only an activation that has an alpha or a beta takes the next one."""
    require(
        name.lower() in _ACTIVATIONS,
        f"activation {quoted(name)} must be one of {', '.join(_ACTIVATIONS)}",
    )
    activation = _ACTIVATIONS[name.lower()]
    values = [next(given[key], default) for key, default in activation.defaults.items()]
    require(
        all(map(math.isfinite, values)),
        f"activation {name} needs values in activation_alpha and activation_beta",
    )
    return lambda x: activation.formula(x, *values)


def _step(cell: Cell, kind: _Kind, states: Sequence[Tensor], now: Sequence[Tensor]) -> list[Tensor]:
    """The output, then the new states. Past its length, a sequence holds them and gives zeros."""
    x, *mask = now
    new = kind.step(cell, x, *states)
    if not mask:
        return [new[0], *new]
    output = cell.builder.map(lambda keep, value: where(keep, value, 0), *mask, new[0])
    return [
        output,
        *(cell.builder.map(where, *mask, *pair) for pair in zip(new, states, strict=True)),
    ]


def _run(
    cell: Cell,
    kind: _Kind,
    states: list[Tensor],
    sequences: list[Tensor],
    reverse: bool,
    wants_outputs: bool,
) -> list[Tensor]:
    """All outputs in order, then the last states."""
    builder = cell.builder
    if sequences[0].shape[0] == 1:
        output, *last = _step(
            cell, kind, states, [builder.reshape(s, s.shape[1:]) for s in sequences]
        )
    else:
        output, *last = _scan(cell, kind, states, sequences, reverse, wants_outputs)
    if len(sequences) > 1:
        # ONNX Runtime gives an empty sequence zeros, not its first state.
        has_steps = builder.take(sequences[1], 0, np.array(0))
        last = [builder.map(lambda keep, value: where(keep, value, 0), has_steps, s) for s in last]
    return [output, *last]


def _scan(
    cell: Cell,
    kind: _Kind,
    states: list[Tensor],
    sequences: list[Tensor],
    reverse: bool,
    wants_outputs: bool,
) -> list[Tensor]:
    body = cell.builder.for_body()
    inner = [body.input(*state.type) for state in states]
    # A body sees nothing outside itself, so run-time weights ride along as unchanging states.
    outside = {name: tensor for name, tensor in cell.weights.items() if tensor.data is None}
    inside = {name: body.input(*tensor.type) for name, tensor in outside.items()}
    now = [body.input(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    inner_cell = replace(cell, builder=body, weights={**cell.weights, **inside})
    output, *new = _step(inner_cell, kind, inner, now)
    graph = body.graph(*new, *inside.values(), *([output] if wants_outputs else []))
    scan = Scan(graph, len(states) + len(outside), reverse)
    results = cell.builder.add_all(scan, *states, *outside.values(), *sequences)
    return [results[-1], *results[: len(states)]]
