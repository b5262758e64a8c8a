"""Which values the C must give exactly, and how far the others may stray."""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir.graph import Graph, Node
from onnx2mcu.ir.model import Model
from onnx2mcu.ir.rounding import behind, rounded_tensors
from onnx2mcu.ir.traits import Effect
from onnx2mcu.ir.types import Array

RELATIVE = 1e-4
"""Of a tensor's largest value. Adding n floats in another order moves the sum by up to
n * 6e-8, and typically by the root of n times that; C libraries differ by a few times 6e-8."""
ABSOLUTE = 1e-6
"""For results that cancel against a 1 inside an expression, as in log(1 + exp(x))."""


def exact_outputs(model: Model) -> list[bool]:
    """For each public output, whether no rounding reaches it, not even through a state."""
    graph, rounded = model.graph, rounded_tensors(model.graph)
    while True:
        carried = {
            graph.inputs[s.input] for s in model.states if graph.outputs[s.output] in rounded
        }
        if carried <= rounded:
            return [graph.outputs[index] not in rounded for index in model.public_outputs]
        rounded |= behind(graph, carried)


def has_quantized_layers(graph: Graph) -> bool:
    """Whether integers stand for real numbers in it. Pixel bytes cast to float do not."""

    def is_quantized(node: Node) -> bool:
        return (
            any(map(has_quantized_layers, node.op.subgraphs))
            or node.op.effect is Effect.CONVERTS
            or any(tensor.quant for tensor in node.inputs + node.outputs)
            or (node.macs > 0 and node.inputs[0].dtype.itemsize <= 2)
        )

    return any(map(is_quantized, graph.nodes))


def gaps(want: Array, have: Array) -> Array:
    """|want - have|: zero for equal values and two NaNs, and above zero for any others."""
    with np.errstate(all="ignore"):
        gap = np.abs(want.astype(np.float64) - have.astype(np.float64))
    if want.dtype.kind != "f":  # float64 cannot tell large integers apart.
        return np.where(want == have, 0.0, np.maximum(gap, 1))
    same = (want == have) | (np.isnan(want) & np.isnan(have))
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def peak(values: Array) -> float:
    """The largest finite magnitude."""
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


def allowance(want: Array) -> float:
    """How far rounding alone may move a value."""
    if want.dtype.kind == "f":
        return max(RELATIVE, float(np.finfo(want.dtype).eps)) * peak(want) + ABSOLUTE
    return 0.0 if want.dtype.kind == "b" else 1.0


def mismatch(want: Array, have: Array, allowed: float) -> str | None:
    """Words for how `have` strays further than allowed, if it does."""
    gap = gaps(want, have)
    wrong = int(np.count_nonzero(gap > allowed))
    if not wrong:
        return None
    worst = np.unravel_index(gap.argmax(), gap.shape)
    beyond = f" by more than {allowed:.2g}" if allowed else ""
    return (
        f"{wrong} of {want.size} values differ{beyond}; at {list(map(int, worst))} "
        f"the C gives {have[worst]!s} instead of {want[worst]!s}"
    )


def output_mismatch(
    names: Sequence[str], want: Sequence[Array], have: Sequence[Array], exact: Sequence[bool]
) -> str | None:
    """Of the first output that differs. Integers get no allowance here."""
    for name, wanted, had, is_exact in zip(names, want, have, exact, strict=True):
        allowed = 0.0 if is_exact or wanted.dtype.kind != "f" else allowance(wanted)
        if words := mismatch(wanted, had, allowed):
            return f"output {name}: {words}"
    return None
