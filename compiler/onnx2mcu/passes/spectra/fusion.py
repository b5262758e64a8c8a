"""Follows each transform through the nodes behind it, for as long as one Spectrum can do it all."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops.moving import move_along
from onnx2mcu.ir.ops.spectrum import PARTS
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.passes.affine import affine_of
from onnx2mcu.passes.spectra.formulas import Compressed, through_formula
from onnx2mcu.passes.spectra.readings import Reading, side_by_side, viewed
from onnx2mcu.passes.spectra.stored import stored_transform


def fuse_spectra(graph: Graph) -> Graph:
    return rewrite(graph, _Follower(graph).rule)


class _Follower:
    def __init__(self, graph: Graph) -> None:
        self.readers = graph.readers()
        self.readings: dict[Tensor, Reading] = {}
        """Of the old graph's tensors."""

    def rule(self, builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        if len(node.outputs) > 1 or node.output.dtype != FLOAT or not node.output.size:
            return None
        followed = self._followed(node)
        result = followed or _transform(builder, node, inputs[0])
        if result is None:
            return None
        reading = result.logarithm if isinstance(result, Compressed) else result
        reading = replace(reading, origin=reading.origin.merged(node.origin))
        if isinstance(result, Compressed):
            logarithm = _computed(builder, reading, node.output)
            builder.origin = node.origin
            return builder.map(lambda x: ex.call("exp", x), logarithm)
        # Each branch gets a transform of its own, which only the range of energies is worth.
        if reading.op.log_lift is None or len(self.readers[node.output]) == 1:
            self.readings[node.output] = reading
        if followed and (reading.op.measure == PARTS or reading.is_lifted or node.is_movement):
            return None
        return _computed(builder, reading, node.output)

    def _followed(self, node: Node) -> Reading | Compressed | None:
        if any(x.data is None and x not in self.readings for x in node.inputs):
            return None
        if node.op.formula is not None:
            return through_formula(node, self.readings)
        if any(x not in self.readings for x in node.operands):
            return None
        readings = [self.readings[x] for x in node.operands]
        if node.is_movement:
            return _moved(node, readings)
        match node.op:
            case ops.Reduce(kind="sum", axes=axes):
                return _summed(readings[0], node.inputs[0], axes)
            case ops.Conv() as conv if _is_bare(conv) and conv.window.is_pointwise:
                if conv.weights.shape[3] == readings[0].columns:
                    bands = readings[0].weighted(conv.weights[:, 0, 0])
                    return bands and bands.shifted(conv.bias.astype(np.float64))
        return None


def _is_bare(conv: ops.Conv) -> bool:
    is_clamped = (conv.low, conv.high) != (-math.inf, math.inf)
    return conv.weights.dtype == FLOAT and conv.groups == 1 and not is_clamped


def _computed(builder: Builder, reading: Reading, like: Tensor) -> Tensor:
    builder.origin = reading.origin
    y, frames = builder.add(reading.op, reading.signal), reading.frames
    if len(frames) * reading.columns != y.size:
        rows = builder.reshape(y, (1, y.size // reading.columns, 1, reading.columns))
        shape = (1, len(frames), 1, reading.columns)
        y = builder.add(ops.Slice((0, frames.start, 0, 0), (1, frames.step, 1, 1), shape), rows)
    return builder.reshape(y, like.shape)


def _numbered(frames: int, columns: int, all_columns: int) -> Array:
    """Each element's frame and column as one number."""
    return np.add.outer(np.arange(frames) * all_columns, np.arange(columns))


def _placed(reading: Reading, numbers: Array) -> tuple[range, Array] | None:
    """The frames and columns of elements, if they lie frame by frame, all frames alike."""
    frames, columns = np.divmod(numbers.ravel(), reading.columns)
    kept = np.unique(frames)
    if kept[0] < 0 or frames.size % kept.size or len(np.unique(np.diff(kept))) > 1:
        return None
    frames, columns = frames.reshape(kept.size, -1), columns.reshape(kept.size, -1)
    if np.any(frames != kept[:, None]) or np.any(columns != columns[0]):
        return None
    step = int(kept[1] - kept[0]) if kept.size > 1 else 1
    return reading.frames[kept[0] : kept[-1] + 1 : step], columns[0]


def _moved(node: Node, readings: Sequence[Reading]) -> Reading | None:
    if (joined := side_by_side(readings)) is None:
        return None
    firsts = np.cumsum([1, *(reading.columns for reading in readings)])
    stand_ins = [
        (first + _numbered(len(own.frames), own.columns, joined.columns)).reshape(x.shape)
        for x, own, first in zip(node.operands, readings, firsts, strict=False)
    ]
    placed = _placed(joined, move_along(node.op, node.inputs, stand_ins) - 1)
    return placed and replace(joined.chosen(placed[1]), frames=placed[0])


def _summed(reading: Reading, x: Tensor, axes: tuple[int, ...]) -> Reading | None:
    numbers = np.arange(x.size).reshape(x.shape)
    terms = np.moveaxis(numbers, axes, range(-len(axes), 0))
    count = math.prod(x.shape[axis] for axis in axes)
    placed = _placed(reading, terms)
    if placed is None or len(placed[1]) % count:
        return None
    groups = placed[1].reshape(-1, count)
    if reading.is_squared:
        return reading.paired(*groups.T) if count == 2 else None
    matrix = np.zeros((len(groups), reading.columns))
    np.put_along_axis(matrix, groups, 1, 1)
    return reading.weighted(matrix)


def _transform(builder: Builder, node: Node, x: Tensor) -> Reading | None:
    """Of a node that is a Fourier transform, by its kind or by its weights."""
    match node.op:
        case ops.Spectrum(fixed=None) as op:
            pass
        case ops.Conv() as conv if (stored := _stored(conv, x)) is not None:
            op, shape = stored
            x = builder.reshape(x, shape)
        case _:
            return None
    # A window function or a gain that the model applies first belongs to the taper.
    origin, before = node.origin, viewed(x).producer
    if before is not None and (found := affine_of(before.op, before.inputs)):
        source, line = found[0], found[1].by_channel(found[0].shape, x.shape[3])
        if line is not None and not line.clamps and not line.offset.any():
            op = replace(op, taper=op.taper * np.tile(line.scale, op.window.size[0]))
            x, origin = builder.reshape(source, x.shape), origin.merged(before.origin)
    return Reading(x, op, range(node.output.size // len(op.picks)), origin)


def _stored(conv: ops.Conv, x: Tensor) -> tuple[ops.Spectrum, tuple[int, ...]] | None:
    """The transform that the weights hold, and the input's shape with time along the rows."""
    (batch, rows, columns, channels), window = x.shape, conv.window
    if not _is_bare(conv) or conv.bias.any() or window.span != window.size:
        return None
    if not window.is_pointwise:
        time, other = (1, 0) if rows == 1 else (0, 1)
        if x.shape[1 + other] + window.before[other] + window.after[other] != 1:
            return None
        size, stride = (window.size[time], 1), (window.strides[time], 1)
        window = ops.Window(size, stride, (1, 1), (window.before[time], 0), (window.after[time], 0))
    op = stored_transform(conv.weights.reshape(len(conv.weights), -1), window)
    return None if op is None else (op, (batch, rows * columns, 1, channels))
