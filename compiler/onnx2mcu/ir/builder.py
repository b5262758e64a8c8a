"""The only way to make nodes: it checks arguments and limits, and folds constants."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from onnx2mcu.errors import require
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Graph, Node, Op, Origin, Tensor
from onnx2mcu.ir.ops import Elementwise, Reshape, Transpose
from onnx2mcu.ir.types import DTYPES, DType, Quant, Shape

MOST_ELEMENTS = 1 << 26


def check_size(shape: Sequence[int]) -> None:
    count = math.prod(shape)
    require(
        count <= MOST_ELEMENTS,
        f"a tensor of shape {list(shape)} has {count:,} elements, "
        f"over the limit of {MOST_ELEMENTS:,}",
    )


def constant(value: ArrayLike, dtype: DType | None = None, quant: Quant | None = None) -> Tensor:
    data = np.asarray(value, dtype)
    assert data.dtype in DTYPES, data.dtype
    return Tensor(data.shape, data.dtype, data, quant)


class Builder:
    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []
        self.origin = Origin("")
        """Given to each node that is added."""

    def input(self, shape: Shape, dtype: DType, quant: Quant | None = None) -> Tensor:
        check_size(shape)
        self.inputs.append(Tensor(shape, dtype, quant=quant))
        return self.inputs[-1]

    def add_all(
        self, op: Op, *inputs: Tensor, quants: Sequence[Quant | None] = ()
    ) -> tuple[Tensor, ...]:
        """The outputs of `op`. They are constants if all inputs are, or if they are empty."""
        types = op.infer(*(tensor.type for tensor in inputs))
        for shape, _ in types:
            check_size(shape)
        quants = quants or [None] * len(types)
        known = [tensor.data for tensor in inputs if tensor.data is not None]
        is_empty = all(0 in shape for shape, _ in types)
        if is_empty or len(known) == len(inputs):
            results = [np.zeros(*kind) for kind in types] if is_empty else op.run(*known)
            return tuple(constant(x, quant=quant) for x, quant in zip(results, quants, strict=True))
        outputs = tuple(
            Tensor(tuple(map(int, shape)), dtype, quant=quant)
            for (shape, dtype), quant in zip(types, quants, strict=True)
        )
        self.nodes.append(Node(op, inputs, outputs, self.origin))
        return outputs

    def add(self, op: Op, *inputs: Tensor, quant: Quant | None = None) -> Tensor:
        (output,) = self.add_all(op, *inputs, quants=[quant])
        return output

    def map(
        self, function: Callable[..., ex.Expr], *inputs: Tensor, quant: Quant | None = None
    ) -> Tensor:
        """An Elementwise node for `function`, which gets an expression for each input.

        Constants of one element become literals. Other inputs are brought to one rank.
        """
        rank = max(tensor.rank for tensor in inputs)
        inline = any(tensor.data is None for tensor in inputs)
        operands: dict[Tensor, ex.Expr] = {}
        args = []
        for tensor in inputs:
            if inline and tensor.data is not None and tensor.size == 1:
                args.append(ex.literal(tensor.data.item(), tensor.dtype))
            else:
                args.append(operands.setdefault(tensor, ex.arg(len(operands), tensor.dtype)))
        ranked = [self.reshape(x, (1,) * (rank - x.rank) + x.shape) for x in operands]
        return self.add(Elementwise(function(*args)), *ranked, quant=quant)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Adds no node where the shape is already right, and never a view of a view."""
        if tuple(shape) == x.shape:
            return x
        quant = x.quant if x.quant is not None and x.quant.axis is None else None
        if x.producer is not None and isinstance(x.producer.op, Reshape):
            x = x.producer.inputs[0]
            if tuple(shape) == x.shape:
                return x
        return self.add(Reshape(tuple(map(int, shape))), x, quant=quant)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        if list(perm) == list(range(x.rank)):
            return x
        return self.add(Transpose(tuple(map(int, perm))), x)

    def graph(self, *outputs: Tensor) -> Graph:
        return Graph.of(self.inputs, self.nodes, outputs)
