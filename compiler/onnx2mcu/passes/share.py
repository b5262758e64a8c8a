"""Computes equal nodes once."""

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.graph import Graph, Node, Origin, Tensor
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.ir.tags import BY_CLASS


def share(graph: Graph) -> Graph:
    known: dict[Hashable, tuple[Tensor, ...]] = {}
    constants: dict[Tensor, Hashable] = {}
    origins: dict[Node, Origin] = {}

    def identity(tensor: Tensor) -> Hashable:
        if tensor.data is not None and tensor not in constants:
            constants[tensor] = _contents(tensor.data)
        return constants.get(tensor, tensor)

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        key = (_contents(node.op), *map(identity, inputs))
        if key not in known:
            known[key] = builder.add_all(node.op, *inputs, quants=[x.quant for x in node.outputs])
        elif (first := known[key][0].producer) is not None:
            origins[first] = origins.get(first, first.origin).merged(node.origin)
        return known[key]

    return rewrite(graph, rule, origins)


def _contents(value: object) -> Hashable:
    """Equal for operators that compute the same. A Scan's body is equal only to itself."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, Expr):
        number = {step: index for index, step in enumerate(walk(value))}
        return tuple(
            (step.function, step.dtype, _contents(step.value), *(number[x] for x in step.args))
            for step in number
        )
    if isinstance(value, Graph):
        return value
    if stored := BY_CLASS.get(type(value)):
        parts = tuple(_contents(getattr(value, name)) for name in stored.fields.values())
        return stored.tag, parts
    return repr(value)  # Tells -0.0 from 0.0.
