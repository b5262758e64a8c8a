"""Leaves out the positions that no output reads, as all but the last step of a causal network."""

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph
from onnx2mcu.passes.positions.assembly import PositionMap
from onnx2mcu.passes.positions.demands import demands_of
from onnx2mcu.passes.simplify import simplify

_WORTHWHILE = 0.9
"""The share of the MACs that may be left. A cut costs copies, and ends a chain of streamed rows."""


def trim_positions(graph: Graph) -> Graph:
    parts, builder = demands_of(graph, {}).parts, Builder()
    assembly = PositionMap(builder)
    for x in graph.inputs:
        assembly.pieces[x] = [(None, builder.input(x.shape, x.dtype, x.quant))]
    for node in graph.nodes:
        for part in parts.get(node, ()):
            assembly.add(node, part, node.origin)
    trimmed = builder.graph(*map(assembly.fetch, graph.outputs))
    return simplify(trimmed) if trimmed.macs < _WORTHWHILE * graph.macs else graph
