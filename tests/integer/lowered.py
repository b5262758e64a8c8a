"""Lowers one float node, and measures it against that node on the same real values."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import FLOAT, INT8, INT16, Quant, limits
from onnx2mcu.lowering import Format, lower

STYLES = ["exponent", "free", "channels"]
DTYPES = [INT8, INT16]


def format_for(values, dtype, style):
    """A format that covers `values`; `channels` has a scale for each index of the last axis."""
    least, most = limits(dtype)
    axes = tuple(range(values.ndim - 1)) if style == "channels" else None
    low = np.minimum(values.min(axes), 0).astype(np.float64)
    high = np.maximum(values.max(axes), 1e-3).astype(np.float64)
    if style == "exponent":
        return Format(dtype, Quant.of(2.0 ** np.ceil(np.log2(max(-low, high) / most))))
    scale = (high - low) / (most - least)
    return Format(dtype, Quant.of(scale, np.rint(least - low / scale), values.ndim - 1))


@dataclass
class Lowered:
    graph: Graph
    stored: list
    got: np.ndarray
    want: np.ndarray
    """In steps of the output, not rounded."""

    @property
    def error(self):
        return np.abs(self.got - self.want).max()

    @property
    def steps(self):
        exprs = [node.op.expr for node in self.graph.nodes if isinstance(node.op, ops.Elementwise)]
        return [step for expr in exprs for step in ex.walk(expr)]

    @property
    def functions(self):
        return [x.function for x in self.steps if x.function not in ("arg", "literal", "cast")]

    @property
    def table_bytes(self):
        return sum(
            {id(x.value): x.value.nbytes for x in self.steps if x.function == "lookup"}.values()
        )


def lowered(make, reals, dtype, style, output=None):
    """`make(builder, *inputs)` adds the float node. None if it has no integer form."""
    reals = [np.asarray(x, FLOAT) if x.dtype.kind == "f" else x for x in reals]
    formats = [format_for(x, dtype, style) if x.dtype == FLOAT else None for x in reals]
    stored = [f.quant.quantize(x, dtype) if f else x for f, x in zip(formats, reals, strict=True)]
    exact = [f.quant.dequantize(x) if f else x for f, x in zip(formats, stored, strict=True)]
    floats, integers = Builder(), Builder()
    result = make(floats, *(floats.input(x.shape, x.dtype) for x in exact))
    (want,) = run_graph(floats.graph(result), exact)
    output = output or format_for(np.nan_to_num(want * 1.0, posinf=0, neginf=0), dtype, style)
    new = {
        old: integers.input(x.shape, x.dtype, held and held.quant)
        for old, x, held in zip(floats.inputs, stored, formats, strict=True)
    }
    node = result.producer
    tensor = lower(integers, node, [new.get(x, x) for x in node.inputs], output)
    if tensor is None:
        assert not integers.nodes
        return None
    graph = integers.graph(tensor)
    (got,) = run_graph(graph, stored)
    if want.dtype == FLOAT:
        assert Format.of(tensor).same_as(output)
        want = want / output.scales(want.ndim) + output.zeros(want.ndim)
        want = np.clip(want, *limits(output.dtype))
    found = Lowered(graph, stored, got.astype(np.float64), want)
    assert got.shape == want.shape
    assert all(x.dtype != FLOAT for node in graph.nodes for x in node.inputs + node.outputs)
    assert all(step.dtype != FLOAT for step in found.steps)
    return found


def mapped(function, *constants):
    return lambda builder, *inputs: builder.map(function, *inputs, *constants)


def applied(op):
    return lambda builder, *inputs: builder.add(op, *inputs)
