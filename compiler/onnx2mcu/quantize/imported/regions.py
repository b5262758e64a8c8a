"""What a quantized model says, or leaves open, about the floats between its integers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.types import FLOAT, INT32, Quant
from onnx2mcu.lowering.elementwise import magnitude_of
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.quantize.imported.signs import recast, signed_type

_SMALL_TENSOR = 1024

Readers = Mapping[Tensor, Sequence[Node | None]]


def selects(node: Node) -> bool:
    """Every output is one of the input's values, or a constant: it commutes with quantization."""
    match node.op:
        case ops.Reduce(kind=kind):
            return kind in ("max", "min")
        case ops.Elementwise(expr=expr):
            return clamp_bounds(expr) is not None
    moves = ops.Reshape | ops.Transpose | ops.Slice | ops.Expand | ops.Gather | ops.Concat | ops.Pad
    return isinstance(node.op, moves | ops.MaxPool)


def clamp_bounds(expr: ex.Expr) -> list[float] | None:
    """The numbers that the expression clamps its input to, if that is all it does."""
    bounds = []
    while expr.function in ("min", "max") and expr.args[1].function == "literal":
        bounds.append(expr.args[1].value)
        expr = expr.args[0]
    return bounds if expr.function == "arg" else None


def stated_format(node: Node) -> Format | None:
    """The signed format of a Quantize or Dequantize that integer layers can work with."""
    if not isinstance(node.op, ops.Quantize | ops.Dequantize):
        return None
    stored = node.output if isinstance(node.op, ops.Quantize) else node.inputs[0]
    if stored.dtype.itemsize > 2 or not np.all(node.op.quant.scale > 0):
        return None
    return recast(Format(stored.dtype, node.op.quant), signed_type(stored.dtype))


def wanted_formats(graph: Graph) -> dict[Tensor, Format]:
    """The format that all of a tensor's readers put it in, or take it to be in."""
    readers = graph.readers()
    wanted: dict[Tensor, Format] = {}

    def wish(reader: Node | None) -> Format | None:
        if reader is None or not selects(reader):
            return stated_format(reader) if reader else None
        later = wanted.get(reader.output)
        return later if later and later.quant.axis is None else None

    for tensor in reversed([*graph.inputs, *(x for node in graph.nodes for x in node.outputs)]):
        first, *others = [wish(reader) for reader in readers[tensor]] or [None]
        if first and all(other and first.same_as(other) for other in others):
            wanted[tensor] = first
    return wanted


def safe_format(node: Node, inputs: Sequence[Tensor], readers: Readers) -> Format | None:
    """A format that the node's output cannot overflow."""
    try:
        with np.errstate(all="ignore"):
            magnitude = _magnitude(node, inputs)
    except NoIntegerForm:
        return None
    if not math.isfinite(magnitude):
        return None
    # The last step below a bound such as 1 stands for it, which saves a bit.
    covering = Format.covering(magnitude * (1 - 2**-15))
    if isinstance(node.op, ops.Conv | ops.MatMul) and _deserves_int32(node, inputs[0], readers):
        return Format(INT32, Quant.of(covering.quant.scale / 2**15))
    return covering


def _deserves_int32(node: Node, x: Tensor, readers: Readers) -> bool:
    """A sum's bound is far above its usual values, so int16 leaves it only about 10 bits."""
    users = readers[node.output]
    while len(users) == 1 and users[0] and isinstance(users[0].op, ops.Reshape | ops.Transpose):
        users = readers[users[0].output]
    is_cheap_or_needed = node.output.size <= _SMALL_TENSOR or x.dtype.itemsize > 1
    takers = (ops.Elementwise, ops.Softmax) if is_cheap_or_needed else ()
    return all(user is None or isinstance(user.op, takers) for user in users)


def _magnitude(node: Node, inputs: Sequence[Tensor]) -> float:
    op, x = node.op, inputs[0]
    if isinstance(op, ops.Elementwise):
        return magnitude_of(op.expr, inputs)
    sizes = [_held_magnitude(tensor) for tensor in inputs if tensor.quant or tensor.dtype == FLOAT]
    match op:
        case ops.Conv():
            gains = np.abs(op.real_weights).sum(axis=(1, 2, 3))
            ends = np.clip(op.bias + np.outer([-1, 1], gains * sizes[0]), op.low, op.high)
            return float(np.abs(ends).max())
        case ops.MatMul():
            return x.shape[-1] * math.prod(sizes)
        case ops.Softmax():
            return 2 * sizes[0] + math.log(x.shape[op.axis]) if op.log else 1.0
        case ops.Normalize():
            return math.sqrt(math.prod(x.shape[axis] for axis in op.axes))
        case ops.Reduce(kind="sum"):
            return sizes[0] * x.size / node.output.size
        case ops.CumSum():
            return sizes[0] * x.shape[op.axis]
        case ops.Resample():
            return sizes[0] * float(np.abs(op.weights).sum(axis=1).max())
        case ops.Pad():
            return max(sizes[0], abs(op.value))
    return max(sizes)


def _held_magnitude(x: Tensor) -> float:
    return Format.of(x).magnitude if x.data is None else float(np.abs(x.data).max(initial=0))
