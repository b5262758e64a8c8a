"""Names the layers that compute in float in a model that is otherwise in integers."""

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.quantize.stacks import all_nodes
from onnx2mcu.text import printable

_MOST_NAMED = 12


def float_islands(model: Model) -> list[str]:
    """Notices for the user: none for a model that is all integers, or all floats."""
    nodes = [node for node in all_nodes(model.graph) if not node.op.subgraphs]
    if not any(map(_is_quantized, nodes)):
        return []
    floats = [node for node in nodes if _computes_in_float(node)]
    layers = [node for node in floats if node.op.effect is not Effect.CONVERTS] or floats
    names = list(dict.fromkeys(f"'{printable(x.origin.name)}' ({x.op.label})" for x in layers))
    if not names:
        return []
    subject = "1 layer computes" if len(names) == 1 else f"{len(names)} layers compute"
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return [
        f"{subject} in float, which is slow on a chip without an FPU: "
        f"{', '.join(names[:_MOST_NAMED])}{more}."
    ]


def _is_quantized(node: Node) -> bool:
    if node.op.effect is Effect.CONVERTS or (node.op.has_weights and node.inputs[0].dtype != FLOAT):
        return True
    return any(x.quant is not None for x in (*node.inputs, *node.outputs))


def _computes_in_float(node: Node) -> bool:
    if node.op.effect is Effect.MOVES or node.op.needs_exact_values:
        return False
    steps = ex.walk(node.op.formula) if node.op.formula else ()
    return FLOAT in {x.dtype for x in (*node.inputs, *node.outputs)} | {x.dtype for x in steps}
