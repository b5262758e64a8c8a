"""If, Loop and Scan. A loop stays a loop, unless its turns differ in more than values."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx import limits, structure
from onnx2mcu.frontend.onnx.loops import Turn, scan_of
from onnx2mcu.frontend.onnx.node import (
    NotConstant,
    OnnxNode,
    Value,
    checked_axis,
)
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import BOOL, INT64

_SCAN_WITH_A_BATCH = 8


@lowers("If", note="Constant condition")
def _if(node: OnnxNode) -> Sequence[Value | None]:
    taken = "then_branch" if node.known_scalar(0, "the condition") else "else_branch"
    return node.bodies.lower(node.graph(taken), [], node.wanted)


def _tensors(values: Sequence[Value | None]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    require(len(tensors) == len(values), "its body must give tensors, not sequences or strings")
    return tensors


def _standing_in(node: OnnxNode, starts: Sequence[Tensor], first: int) -> list[Tensor]:
    """What the body sees of each state, from its input `first` on. One that is kept is itself."""
    body = node.graph("body")
    pairs = zip(body.input[first:], body.output[max(first - 1, 0) :], strict=False)
    kept = [structure.behind_identities(body, y.name) == x.name for x, y in pairs]
    return [x if same else Tensor(*x.type) for x, same in zip(starts, kept, strict=False)]


def _turn(node: OnnxNode, inputs: Sequence[Tensor], states: slice) -> tuple[Turn, list[Tensor]]:
    """The body's work for any one turn, and the body's outputs."""
    builder, body = node.builder, node.graph("body")
    first = len(builder.nodes)
    outputs = _tensors(node.bodies.lower(body, inputs, [True] * len(body.output)))
    nodes = builder.nodes[first:]
    del builder.nodes[first:]
    before = inputs[states]
    after = outputs[max(states.start - 1, 0) :][: len(before)]
    require(len(after) == len(before), f"its body must give each of its {len(before)} states")
    for old, new in zip(before, after, strict=True):
        require(
            old.type == new.type,
            f"a state of {old.dtype.name}{list(old.shape)} becomes "
            f"{new.dtype.name}{list(new.shape)}, but must keep its type and shape",
        )
    return Turn(nodes, before, after), outputs


def _each(node: OnnxNode, name: str, count: int) -> list[int]:
    values = node.ints(name, []) or [0] * count
    require(len(values) == count, f"{name} {values} must have {count} values")
    return values


def _flipped(node: OnnxNode, x: Tensor, is_reversed: int) -> Tensor:
    return node.builder.slice(x, {0: range(x.shape[0])[::-1]}) if is_reversed else x


@lowers("Scan", note="From opset 9")
def _scan(node: OnnxNode) -> list[Tensor]:
    builder, inputs, count = (
        node.builder,
        node.all_inputs(),
        node.integer("num_scan_inputs", least=1),
    )
    require(node.opset > _SCAN_WITH_A_BATCH, "export it with opset 9 or later")
    require(count <= len(inputs), f"num_scan_inputs is {count}, but it has {len(inputs)} inputs")
    starts, given = inputs[:-count], inputs[-count:]
    axes, ways = (_each(node, f"scan_input_{x}", count) for x in ("axes", "directions"))
    sequences = [
        _flipped(node, builder.move_axis(x, checked_axis(axis, x.rank), 0), way)
        for x, axis, way in zip(given, axes, ways, strict=True)
    ]
    lengths = [x.shape[0] for x in sequences]
    require(len(set(lengths)) == 1, f"its sequences have lengths {lengths}, which must be equal")
    items = {Tensor(x.shape[1:], x.dtype): x for x in sequences}
    turn, outputs = _turn(node, [*_standing_in(node, starts, 0), *items], slice(0, len(starts)))
    last, stacks = scan_of(builder, turn, lengths[0], starts, items, outputs[len(starts) :])
    axes, ways = (_each(node, f"scan_output_{x}", len(stacks)) for x in ("axes", "directions"))
    return last + [
        builder.move_axis(_flipped(node, y, way), 0, checked_axis(axis, y.rank))
        for y, axis, way in zip(stacks, axes, ways, strict=True)
    ]


@lowers("Loop", note="A number of turns that no input value decides")
def _loop(node: OnnxNode) -> Sequence[Value | None]:
    most = node.known_scalar(0, "the trip count") if node.has_input(0) else None
    if node.has_input(1) and not node.known_scalar(1, "the condition"):
        most = 0
    starts = node.inputs[2:]
    if all(isinstance(start, Tensor) for start in starts):
        with node.bodies.attempt():
            return _as_scan(node, _tensors(starts), most)
    return _unrolled(node, starts, most)


def _as_scan(node: OnnxNode, starts: Sequence[Tensor], most: int | None) -> list[Tensor]:
    number = Tensor((), INT64)
    inputs = [number, constant(True, BOOL), *_standing_in(node, starts, 2)]
    turn, (again, *outputs) = _turn(node, inputs, slice(2, None))
    count = turn.count(number, starts, again, most)
    numbers = {number: constant(np.arange(count), INT64)}
    last, stacks = scan_of(node.builder, turn, count, starts, numbers, outputs[len(starts) :])
    return last + stacks


def _unrolled(
    node: OnnxNode, states: Sequence[Value | None], most: int | None
) -> list[Value | None]:
    """For a body whose shapes, branches or sequences depend on the turn."""
    builder, body, rows = node.builder, node.graph("body"), list[list[Tensor]]()
    require(len(body.output) > len(states), f"its body must give each of its {len(states)} states")
    while most is None or len(rows) < most:
        limits.check_turns(len(rows) + 1)
        inputs = [constant(len(rows), INT64), constant(True, BOOL), *states]
        flag, *outputs = node.bodies.lower(body, inputs, [True] * len(body.output))
        states, items = outputs[: len(states)], _tensors(outputs[len(states) :])
        rows.append([builder.reshape(x, (1, *x.shape)) for x in items])
        if (again := _tensors([flag])[0].data) is None:
            raise NotConstant(
                "when it stops depends on the model's input values, but a call must take a fixed "
                "number of turns. Export it with a fixed count, or as LSTM, GRU or RNN"
            )
        if not again.all():
            break
    return [*states, *(builder.concat(column, 0) for column in zip(*rows, strict=True))]
