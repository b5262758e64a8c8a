"""Follows a tensor's elements back through the nodes that only move them."""

from collections.abc import Callable

import numpy as np

from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import INT64, Array
from onnx2mcu.quantize.calibrated.algebra import variables

NOWHERE = -1


def origins(
    graph: Graph, tensor: Tensor, is_passed: Callable[[Node], bool] = lambda node: False
) -> dict[Tensor, Array]:
    """For each tensor that it copies from, the flat index that each of its elements has there.

    `is_passed` picks elementwise nodes of one variable that count as copies too.
    """
    path, leaves = [], {tensor: None}
    for node in reversed(graph.nodes):
        if node.outputs[0] in leaves and (node.is_movement or is_passed(node)):
            del leaves[node.output]
            leaves |= dict.fromkeys(node.operands if node.is_movement else variables(node))
            path.append(node)
    starts = dict(zip(leaves, np.cumsum([0, *(x.size for x in leaves)]).tolist(), strict=False))
    numbers = {x: np.arange(start, start + x.size).reshape(x.shape) for x, start in starts.items()}
    for node in reversed(path):
        if node.is_movement:
            op = node.op.carrying(INT64, [NOWHERE] * len(node.op.fills))
            positions = [np.asarray(x.data) for x in node.inputs[len(node.operands) :]]
            (numbers[node.output],) = op.run(*(numbers[x] for x in node.operands), *positions)
        else:
            numbers[node.output] = np.broadcast_to(numbers[variables(node)[0]], node.output.shape)
    found = numbers[tensor]
    return {
        x: np.where((found >= start) & (found < start + x.size), found - start, NOWHERE)
        for x, start in starts.items()
    }
