"""Follows an axis whose length depends on the data, such as the rows behind a suppression.

Such a tensor has room for the most rows, and a count. That is sound for as long as each row is
computed from its own row alone, which the operators' axis maps tell. Anything else is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx.builder import LEAST_ROOM, Counted, OnnxBuilder
from onnx2mcu.frontend.onnx.node import OnnxNode, TensorList, Value
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.detections import count_port, zeroed_beyond
from onnx2mcu.ir.graph import Node, Origin, Tensor
from onnx2mcu.ir.model import Port, Rows
from onnx2mcu.ir.ops.movement import with_size
from onnx2mcu.ir.ops.moving import move_along
from onnx2mcu.ir.traits import AxisMap, Kept, Windowed
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, INT64, Array

_Lower = Callable[[OnnxNode], Sequence[Value | None]]
_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}
_ACROSS_ROWS = (
    "it works across rows whose number depends on the data, behind a NonMaxSuppression. Export "
    "the model without its post-processing, and give --boxes"
)


class CountedRows:
    def __init__(self, builder: OnnxBuilder) -> None:
        self._builder, self._counted = builder, builder.ledger.counted
        self._shapes: dict[Tensor, tuple[Array, Counted]] = {}
        """Parts of such a tensor's shape. The count is masked, over minus the room."""
        self._cut_counts: dict[tuple[Tensor, int], Tensor] = {}
        """One tensor for equal counts, so that their rows can be joined."""

    def lower(self, node: OnnxNode, lower: _Lower) -> Sequence[Value | None]:
        """`lower(node)`, with a record of where the counted axes go."""
        tensors = [x for x in node.inputs if isinstance(x, Tensor)]
        if not any(x in self._counted or x in self._shapes for x in tensors):
            return lower(node)
        if node.op == "Shape" and tensors[0] in self._counted:
            return [self._shape(node)]
        node, sized = self._with_known_shape(node)
        node = self._with_first_rows_taken(node)
        start = len(self._builder.nodes)
        results = lower(node)
        self._follow(self._builder.nodes[start:])
        require(not any(isinstance(x, TensorList) for x in results), _ACROSS_ROWS)
        made = [x for x in results if isinstance(x, Tensor)]
        if sized is not None and node.op != "Reshape":
            return [self._as_counted(made[0], *sized)]
        if any(x in self._counted for x in tensors):
            require(all(x in self._counted for x in made), _ACROSS_ROWS)
        return [self._settled(x) if isinstance(x, Tensor) else x for x in results]

    def _shape(self, node: OnnxNode) -> Tensor:
        x, counted = node.input(0), self._counted[node.input(0)]
        sizes = np.array(x.shape, INT64)
        sizes[counted.axis] *= -1
        sizes = sizes[node.integer("start", 0) : node.integer("end", x.rank)]
        if not np.any(sizes < 0):
            return constant(sizes)

        def formula(size: ex.Expr, count: ex.Expr) -> ex.Expr:
            return ex.where(ex.call("less", size, 0), ex.cast(count, INT64), size)

        shape = self._builder.map(formula, constant(sizes), counted.count)
        self._shapes[shape] = np.ma.masked_less(sizes, 0), counted
        return shape

    def _settled(self, x: Tensor) -> Tensor:
        """A part of a shape that holds no count is a constant."""
        if x in self._shapes and not np.ma.is_masked(sizes := self._shapes[x][0]):
            return constant(np.ma.getdata(sizes), x.dtype)
        return x

    def _with_known_shape(self, node: OnnxNode) -> tuple[OnnxNode, tuple[int, Counted] | None]:
        """With the room in place of the count in a shape; and that count's axis, from the end."""
        position = _SHAPE_INPUTS.get(node.op)
        if position is None or not node.has_input(position):
            return node, None
        if (found := self._shapes.get(node.input(position))) is None:
            return node, None
        is_count, sizes = np.ma.getmaskarray(found[0]), np.ma.getdata(found[0])
        require(is_count.sum() == 1, _ACROSS_ROWS)
        inputs = list(node.inputs)
        inputs[position] = constant(np.where(is_count, -sizes, sizes), INT64)
        return replace(node, inputs=inputs), (int(is_count.argmax()) - is_count.size, found[1])

    def _as_counted(self, x: Tensor, axis: int, counted: Counted) -> Tensor:
        if x not in self._counted:
            # A tensor of its own, as `x` may have other uses.
            x = self._builder.add(ops.Expand(x.shape), x)
            self._counted[x] = replace(counted, axis=axis % x.rank)
        return x

    def _with_first_rows_taken(self, node: OnnxNode) -> OnnxNode:
        """What is left of a Slice, once its work along a counted axis is done."""
        if node.op != "Slice" or (counted := self._counted.get(x := node.input(0))) is None:
            return node
        starts, ends = node.known_ints(1, "starts"), node.known_ints(2, "ends")
        axes = node.moved_ints("axes", 3) or range(len(starts))
        steps = node.moved_ints("steps", 4) or [1] * len(starts)
        for at, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=False)):
            if axis % x.rank == counted.axis:
                require(start == 0 and end > 0 and step == 1, _ACROSS_ROWS)
                x, ends[at] = self._first_rows(x, counted, end), x.shape[axis]
        return replace(node, inputs=[x, node.inputs[1], constant(ends, INT64), *node.inputs[3:]])

    def _first_rows(self, x: Tensor, counted: Counted, most: int) -> Tensor:
        if most >= counted.most:
            return x
        count = self._builder.map(lambda n: ex.call("min", n, most), counted.count)
        count = self._cut_counts.setdefault((counted.count, most), count)
        shape = with_size(x.shape, counted.axis, max(most, LEAST_ROOM))
        rows = self._builder.add(ops.Slice((0,) * x.rank, (1,) * x.rank, shape), x)
        self._counted[rows] = replace(counted, count=count, most=most)
        return rows

    def _follow(self, added: Sequence[Node]) -> None:
        for node in added:
            self._follow_shape(node)
            pairs = zip(node.inputs, node.axis_maps, strict=True)
            found = {_after(self._counted[x], axes) for x, axes in pairs if x in self._counted}
            require(len(found) <= 1, _ACROSS_ROWS)
            self._counted.update({y: counted for y in node.outputs for counted in found})

    def _follow_shape(self, node: Node) -> None:
        known = [self._shapes[x] for x in node.inputs if x in self._shapes]
        if not known or any(x.data is None and x not in self._shapes for x in node.inputs):
            return
        if len({counted.count for _, counted in known}) > 1:
            return
        steps = [step.function for step in ex.walk(node.op.formula)] if node.op.formula else []
        if node.is_movement:
            parts = [self._shapes.get(x, (np.asarray(x.data),))[0] for x in node.operands]
            sizes, is_count = (
                move_along(node.op, node.inputs, [side(part) for part in parts])
                for side in (np.ma.getdata, np.ma.getmaskarray)
            )
            self._shapes[node.output] = np.ma.array(sizes, mask=is_count.astype(BOOL)), known[0][1]
        elif steps == ["arg", "cast"] and node.output.dtype in (INT32, INT64):
            self._shapes[node.output] = known[0]

    def finish(self, outputs: Sequence[tuple[Port, Tensor]]) -> list[tuple[Port, Tensor]]:
        """With zeros in the spare rows, and each count as one more output at the end."""
        builder, finished = self._builder, []
        # A loop gathers its body's results without asking `lower`.
        for node in builder.nodes:
            reads_rows = any(x in self._counted for x in node.inputs)
            is_lost = reads_rows and node.outputs[0] not in self._counted
            makes_rows = any(y in self._counted for g in node.op.subgraphs for y in g.readers())
            require(
                not is_lost and not makes_rows, f"node {quoted(node.origin.name)}: {_ACROSS_ROWS}"
            )
        counts: dict[Tensor, Port] = {}
        for port, x in outputs:
            if counted := self._counted.get(x):
                axis, builder.origin = counted.axis, Origin(port.name)
                require(
                    all(size == 1 for size in x.shape[:axis]),
                    f"output {quoted(port.name)} has a length that depends on the data, along axis "
                    f"{axis}. That must be its first axis",
                )
                counts.setdefault(counted.count, count_port(port.name))
                at = len(outputs) + list(counts).index(counted.count)
                rows = Rows(at, axis, _box_column(x, axis), counted.is_centred)
                x = builder.slice(x, {axis: range(counted.most)})
                x = zeroed_beyond(builder, x, axis, counted.count)
                port = replace(port, shape=x.shape, rows=rows)
            finished.append((port, x))
        return finished + [(port, count) for count, port in counts.items()]


def _after(counted: Counted, axes: AxisMap) -> Counted:
    match axes[counted.axis]:
        case Kept(to) | Windowed(to, size=1, stride=1, before=0, after=0):
            return replace(counted, axis=to)
    raise InputError(_ACROSS_ROWS)


def _box_column(x: Tensor, axis: int) -> int | None:
    """Where a box's four numbers start in a row: at a part of four, or else at the front."""
    if x.dtype != FLOAT or x.rank != axis + 2 or x.shape[-1] < 4:
        return None
    while (node := x.producer) and (isinstance(node.op, ops.Reshape) or node.op.formula):
        x = max(node.inputs, key=lambda y: y.size)
    if node and isinstance(node.op, ops.Concat) and node.op.axis == x.rank - 1:
        widths = [part.shape[-1] for part in node.inputs]
        return sum(widths[: widths.index(4)]) if 4 in widths else 0
    return 0
