"""What a quantized model says, or leaves open, about the floats between its integers."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Readers, Tensor
from onnx2mcu.ir.types import INT32, Quant
from onnx2mcu.lowering.elementwise import magnitude_of
from onnx2mcu.lowering.formats import Format, NoIntegerForm
from onnx2mcu.lowering.forms import FORMS
from onnx2mcu.lowering.ranged import Ranged
from onnx2mcu.quantize.imported.signs import recast, signed_type

_SMALL_TENSOR = 1024


def selects(node: Node) -> bool:
    """Every output is one of the input's values, or a constant: it commutes with quantization."""
    return node.op.effect.keeps_values and len(node.outputs) == 1


def stated_format(node: Node) -> Format | None:
    """The signed format of a Quantize or Dequantize that integer layers can work with."""
    if not isinstance(node.op, ops.Conversion):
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
    if _deserves_int32(node, inputs[0], readers):
        return Format(INT32, Quant.of(covering.quant.scale / 2**15))
    return covering


def _deserves_int32(node: Node, x: Tensor, readers: Readers) -> bool:
    """A sum's bound is far above its usual values, so int16 leaves it only about 10 bits."""
    form = FORMS.get(type(node.op))
    if form is None or not form.gives_int32:
        return False
    users = readers[node.output]
    while len(users) == 1 and users[0] and isinstance(users[0].op, ops.Rearrangement):
        users = readers[users[0].output]
    is_cheap_or_needed = node.output.size <= _SMALL_TENSOR or x.dtype.itemsize > 1
    forms = [FORMS.get(type(user.op)) for user in users if user is not None]
    return all(is_cheap_or_needed and form is not None and form.takes_int32 for form in forms)


def _magnitude(node: Node, inputs: Sequence[Tensor]) -> float:
    if isinstance(node.op, ops.Elementwise):
        return magnitude_of(node.op.expr, inputs)
    return node.op.magnitude(node.inputs, [_held_magnitude(x) for x in inputs])


def _held_magnitude(x: Tensor) -> float:
    if x.data is not None:
        return float(np.abs(x.data.astype(np.float64)).max(initial=0))
    return Format.of(x).magnitude if x.quant else Ranged.of(x).magnitude
