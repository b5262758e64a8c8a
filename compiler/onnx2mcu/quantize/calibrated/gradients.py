"""Carries a gradient backwards through one float node. Everything here is a stack."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.quantize.stacks import merged, run_node

_NUDGE = np.float32(2.0**-9)


def summed_to(gradient: Array, shape: Sequence[int]) -> Array:
    """Undoes a broadcast."""
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _through_window(window: ops.Window, x: Array, of_tap: Callable[[int, int], Array]) -> Array:
    """Adds up what each tap of the window hands back to the place that it read."""
    batch, rows, columns, channels = x.shape
    (top, left), (bottom, right) = window.before, window.after
    padded = np.zeros((batch, top + rows + bottom, left + columns + right, channels), FLOAT)
    (sy, sx), (dy, dx) = window.strides, window.dilations
    height, width = window.positions(x.shape)
    for row, column in np.ndindex(window.size):
        padded[:, row * dy :: sy, column * dx :: sx][:, :height, :width] += of_tap(row, column)
    return padded[:, top : top + rows, left : left + columns]


def before_clamp(conv: ops.Conv, y: Array, gradient: Array) -> Array:
    return np.asarray(gradient * ((y > conv.low) & (y < conv.high)))


def _conv(conv: ops.Conv, x: Array, y: Array, gradient: Array) -> Array:
    gradient, weights = before_clamp(conv, y, gradient), conv.real_weights
    if conv.is_depthwise:
        return _through_window(conv.window, x, lambda r, c: gradient * weights[:, r, c, 0])
    by_group = gradient.reshape(-1, conv.groups, len(weights) // conv.groups).swapaxes(0, 1)

    def of_tap(row: int, column: int) -> Array:
        matrices = weights[:, row, column].reshape(conv.groups, by_group.shape[2], -1)
        products = by_group @ np.ascontiguousarray(matrices)
        return np.asarray(products.swapaxes(0, 1).reshape(*y.shape[:3], -1))

    return _through_window(conv.window, x, of_tap)


def _pool(op: ops.MaxPool | ops.MeanPool, x: Array, y: Array, gradient: Array) -> Array:
    if isinstance(op, ops.MeanPool):
        share = gradient / op.divisors[..., None].astype(FLOAT)
        return _through_window(op.window, x, lambda *_: share)
    taps = op.window.taps(x, -np.inf)
    return _through_window(op.window, x, lambda r, c: gradient * (taps[:, :, :, r, c] == y))


def _elementwise(node: Node, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
    x = xs[index]
    size = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    nudge = _NUDGE * (size + size.mean())
    (nudged,) = run_node(node, [*xs[:index], x + nudge, *xs[index + 1 :]])
    slope = np.nan_to_num((nudged - y) / nudge, copy=False, posinf=0, neginf=0)
    return summed_to(gradient * slope, x.shape)


def _movement(node: Node, index: int, gradient: Array) -> Array:
    """Finds where each element went by moving the elements' own numbers, counted from 1."""
    x, op = node.inputs[index], node.op
    places = [np.zeros(other.shape, np.int64) for other in node.inputs]
    places[index] = np.arange(1, x.size + 1).reshape(x.shape)
    if isinstance(op, ops.Gather):
        places[1] = np.asarray(node.inputs[1].data)
    (sources,) = (replace(op, value=0) if isinstance(op, ops.Pad) else op).run(*places)
    count = len(gradient)
    bins = np.arange(count)[:, None] * (x.size + 1) + sources.ravel()
    sums = np.bincount(bins.ravel(), gradient.ravel(), count * (x.size + 1))
    return sums.reshape(count, -1)[:, 1:].reshape(count, *x.shape).astype(FLOAT)


def _softmax(op: ops.Softmax, y: Array, gradient: Array) -> Array:
    if op.log:
        return np.asarray(gradient - np.exp(y) * gradient.sum(op.axis + 1, keepdims=True))
    return np.asarray(y * (gradient - (gradient * y).sum(op.axis + 1, keepdims=True)))


def _normalize(op: ops.Normalize, x: Array, y: Array, gradient: Array) -> Array:
    def mean(values: Array) -> Array:
        return np.asarray(values.mean(tuple(axis + 1 for axis in op.axes), keepdims=True))

    if op.center:
        x, gradient = x - mean(x), gradient - mean(gradient)
    return np.asarray((gradient - y * mean(gradient * y)) / np.sqrt(mean(x * x) + op.epsilon))


def _spread(x: Array, gradient: Array) -> Array:
    """A stand-in for the rare operators: it keeps the gradient's energy."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], FLOAT), x.shape)
    return np.asarray(signs * np.sqrt(np.square(gradient).sum() / np.float32(x.size)))


def is_movement(node: Node) -> bool:
    """Each output element is a copy of an input element that is known beforehand, or padding."""
    if isinstance(node.op, ops.Gather):
        return node.inputs[1].data is not None
    kinds = ops.Reshape | ops.Transpose | ops.Slice | ops.Expand | ops.Concat | ops.Pad
    return isinstance(node.op, kinds)


def backward(node: Node, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
    """The gradient at input `index`, given all inputs, the first output and its gradient."""
    op, x = node.op, xs[index]
    match op:
        case ops.Conv():
            return _conv(op, merged(x), merged(y), merged(gradient)).reshape(x.shape)
        case ops.MaxPool() | ops.MeanPool():
            return _pool(op, merged(x), merged(y), merged(gradient)).reshape(x.shape)
        case ops.Elementwise():
            return _elementwise(node, index, xs, y, gradient)
        case ops.Reshape():
            return gradient.reshape(x.shape)
        case ops.MatMul():
            other = xs[1 - index].swapaxes(-1, -2)
            return summed_to(other @ gradient if index else gradient @ other, x.shape)
        case ops.Reduce(kind="sum" | "mean"):
            share = np.float32(y.size / x.size if op.kind == "mean" else 1)
            return np.broadcast_to(gradient * share, x.shape)
        case ops.Reduce(kind="max" | "min"):
            return np.asarray(gradient * (x == y))
        case ops.Softmax():
            return _softmax(op, y, gradient)
        case ops.Normalize():
            return _normalize(op, x, y, gradient)
    return _movement(node, index, gradient) if is_movement(node) else _spread(x, gradient)
