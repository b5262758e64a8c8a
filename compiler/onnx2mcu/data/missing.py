"""Which models have a use for samples with missing values."""

from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.ops.elementwise import Elementwise


def looks_for_nan(graph: Graph) -> bool:
    """As trees do, and IsNaN and Imputer, which compare a value with itself."""
    if any(node.op.needs_exact_values for node in graph.nodes):
        return True
    formulas = (node.op.expr for node in graph.nodes if isinstance(node.op, Elementwise))
    return any(
        step.function == "equal" and _is_same(*step.args)
        for formula in formulas
        for step in walk(formula)
    )


def _is_same(a: Expr, b: Expr) -> bool:
    return a is b or (a.function == b.function == "arg" and a.value == b.value)
