"""Removes the rows and columns of a kernel that only ever lie on zero padding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Conv, Window
from onnx2mcu.ir.rewrite import rewrite


def trim_kernels(graph: Graph) -> Graph:
    return rewrite(graph, _rule)


def _rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
    conv, x = node.op, inputs[0]
    if not isinstance(conv, Conv) or conv.pad_value != 0:
        return None
    window = conv.window
    taps, before, after = [], [], []
    for i in (0, 1):
        size, dilation = window.size[i], window.dilations[i]
        travel = (node.output.shape[1 + i] - 1) * window.strides[i]
        # Taps that end before the input starts, and taps that start after it ends.
        leading = max(window.before[i] - travel, 0) // dilation
        beyond = window.span[i] - window.before[i] - x.shape[1 + i]
        trailing = min(max(beyond, 0), window.after[i]) // dilation
        if leading + trailing >= size:
            return None
        taps.append(slice(leading, size - trailing))
        before.append(window.before[i] - leading * dilation)
        after.append(window.after[i] - trailing * dilation)
    weights = np.ascontiguousarray(conv.weights[:, taps[0], taps[1]])
    if weights.shape == conv.weights.shape:
        return None
    size_now = (weights.shape[1], weights.shape[2])
    trimmed = Window(
        size_now, window.strides, window.dilations, (before[0], before[1]), (after[0], after[1])
    )
    return builder.add(replace(conv, weights=weights, window=trimmed), x)
