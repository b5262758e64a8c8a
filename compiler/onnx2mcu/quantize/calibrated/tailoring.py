"""Formats beyond one scale about zero: a scale for each part of an output, and offsets."""

from collections.abc import Iterable, Mapping

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.judge import is_label
from onnx2mcu.lowering import keeps_format
from onnx2mcu.quantize.calibrated.evidence import Evidence
from onnx2mcu.quantize.calibrated.ranges import Extremes
from onnx2mcu.quantize.calibrated.ties import FIXED, Ties
from onnx2mcu.quantize.stacks import all_nodes

_COARSE = 32
"""An output's largest value, over the spread of its finest part, that is worth own scales."""
_MOST_SCALES = 1024
_FAR = 2
"""Values lie far from zero if a range that held it would be so many times wider."""


def output_axes(evidence: Evidence) -> dict[int, int | None]:
    """The outputs that one scale about zero would blur, with the axis of their own scales."""
    model, yardstick, axes = evidence.model, evidence.kept.yardstick, dict[int, int | None]()
    for place, index in enumerate(model.public_outputs):
        wanted, parts = (
            np.nan_to_num(evidence.kept.wanted[place], posinf=0, neginf=0),
            yardstick.parts[place],
        )
        if is_label(model.outputs[index]) or model.graph.outputs[index].dtype != FLOAT or not parts:
            continue
        means = wanted.mean(0)
        finest = min(yardstick.spread(place, part) for part in parts)
        if all(x.is_probability for x in parts) or np.abs(wanted).max() < _COARSE * finest:
            continue
        axis = next(iter(parts)).axis
        if axis is None and np.ptp(means) > _COARSE * finest:
            others = [tuple(np.delete(range(means.ndim), axis)) for axis in range(means.ndim)]
            axis = int(np.argmax([means.mean(rest).var() for rest in others]))
        axes[index] = axis if axis is not None and means.shape[axis] <= _MOST_SCALES else None
    return axes


def _offsets_allowed(node: Node, ties: Ties) -> tuple[bool, bool]:
    """In what the node reads, and in what it writes."""
    op = node.op
    if isinstance(op, ops.Conv):
        return not op.window.is_padded, (op.low, op.high) == (-np.inf, np.inf)
    if isinstance(op, ops.Spectrum):
        return False, op.bias is not None
    hands_on = (
        keeps_format(node) or node.is_movement or (isinstance(op, ops.Reduce) and op.kind == "mean")
    )
    is_free = (hands_on and not op.fills) or node in ties.absorbing
    return is_free, is_free


def shiftable(graph: Graph, ties: Ties, pinned: Iterable[Tensor]) -> Array:
    """For each gain's number, whether every node that meets it can fold an offset into a constant,
    or hand it on. The `pinned` tensors need their zero."""
    blocked = list(pinned)
    for node in all_nodes(graph):
        reads, writes = _offsets_allowed(node, ties)
        blocked += (() if reads else node.inputs) + (() if writes else node.outputs)
    allowed = np.arange(ties.count) != FIXED
    for tensor in blocked:
        allowed[ties.numbers.get(tensor, FIXED)] = False
    return np.asarray(allowed)


def far_from_zero(ties: Ties, extremes: Mapping[Tensor, Extremes]) -> Array:
    """For each gain's number."""
    reach = np.full((2, ties.count), -np.inf)
    for tensor, seen in extremes.items():
        for side in (0, 1):
            np.maximum.at(reach[side], ties.numbers[tensor].ravel(), seen.top[0, side].ravel())
    width = reach.sum(0)
    return np.asarray((width > 0) & (reach.max(0) > _FAR * width))
