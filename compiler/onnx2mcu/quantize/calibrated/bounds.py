"""Limits that follow from the operators: what a tensor can hold, and what its readers can tell."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node, Readers, Tensor
from onnx2mcu.ir.types import BOOL, FLOAT, Array, limits
from onnx2mcu.lowering import keeps_format
from onnx2mcu.quantize.calibrated.algebra import is_function_of_one
from onnx2mcu.quantize.calibrated.ranges import Extremes

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)

_FAR = 2.0 ** np.arange(-30, 40, 0.25)
_SOFTMAX_DEPTH = np.float32(16)
"""A logit this far below its row's largest has a probability that 16 bits cannot show."""


def _probes(span: Bounds) -> Array:
    """Dense where values were seen, and ever sparser on both sides."""
    near = np.linspace(*span, 1025)
    return np.unique(np.concatenate([near, _FAR, -_FAR, [0]]).astype(FLOAT))


def _evaluate(node: Node, x: Array) -> Array:
    return node.op.run(x)[0].astype(np.float64)


def byte_bounds(node: Node | None) -> Bounds | None:
    """The exact range of a function of a byte, such as a pixel that is cast to float."""
    if node is None or not is_function_of_one(node) or node.inputs[0].dtype.itemsize > 1:
        return None
    dtype = node.inputs[0].dtype
    least, most = (0, 1) if dtype == BOOL else limits(dtype)
    results = _evaluate(node, np.arange(least, most + 1).astype(dtype))
    return (float(results.min()), float(results.max())) if np.isfinite(results).all() else None


def possible(node: Node | None, seen: Extremes, spans: Mapping[Tensor, Bounds]) -> Bounds:
    """What the node can give for any input."""
    if node is None:
        return UNBOUNDED
    if not is_function_of_one(node) or node.inputs[0] not in spans:
        return byte_bounds(node) or node.op.output_range
    results = np.append(_evaluate(node, _probes(spans[node.inputs[0]])), seen.span)
    results = results[~np.isnan(results)]
    return float(results.min(initial=math.inf)), float(results.max(initial=-math.inf))


def _responsive(node: Node, span: Bounds, tolerance: float) -> Bounds:
    """Outside these bounds the function is flat, as hard-swish is below -3."""
    x = _probes(span)
    y = _evaluate(node, x)
    with np.errstate(invalid="ignore"):
        rising, falling = (np.flatnonzero(~(np.abs(y - end) <= tolerance)) for end in y[[0, -1]])
    if not (rising.size and falling.size):
        return UNBOUNDED
    low, high = float(x[max(rising[0] - 1, 0)]), float(x[min(falling[-1] + 1, len(x) - 1)])
    return (low, high) if low < high else UNBOUNDED


def useful(tensor: Tensor, readers: Readers, spans: Mapping[Tensor, Bounds], steps: int) -> Bounds:
    """What the readers, and those of its copies, can tell apart in `steps` steps."""
    found, open_ends = [], list(readers[tensor])
    for node in open_ends:
        if node is not None and keeps_format(node) and node.is_movement:
            open_ends += readers[node.output]
        elif node is None or not is_function_of_one(node) or node.output not in spans:
            return UNBOUNDED
        else:
            low, high = spans[node.output]
            found.append(_responsive(node, spans[tensor], (high - low) / steps / 2))
    lows, highs = zip(*found or [UNBOUNDED], strict=True)
    return min(lows), max(highs)


def without_masks(stack: Array, readers: Sequence[Node | None]) -> Array:
    """Lifts logits that a Softmax ignores anyway, so that a mask of -1e9 sets no range."""
    match readers:
        case [Node(op=ops.Softmax(axis=axis, log=False))]:
            floor = stack.max(axis + 1, keepdims=True) - _SOFTMAX_DEPTH
            return np.asarray(np.maximum(stack, floor))
    return stack
