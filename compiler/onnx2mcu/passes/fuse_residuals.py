"""Makes a residual Add the last step of the Conv that feeds it, so that no tensor lies between."""

from collections.abc import Sequence

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops import Conv, Elementwise, FusedConv
from onnx2mcu.ir.rewrite import rewrite
from onnx2mcu.passes.sole_readers import SoleReaders


def fuse_residuals(graph: Graph) -> Graph:
    sole = SoleReaders(graph)
    position = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.outputs}

    def rule(builder: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor | None:
        sole.visit(node, inputs)
        if not isinstance(node.op, Elementwise) or len(set(inputs)) < 2:
            return None
        if any(x.shape != node.output.shape or x.data is not None for x in inputs):
            return None
        latest_first = sorted(range(len(inputs)), key=lambda i: -position.get(node.inputs[i], -1))
        for x in (inputs[i] for i in latest_first):
            source = sole.producer(x)
            if source and isinstance(source.op, Conv) and x.dtype == node.output.dtype:
                operands = list(dict.fromkeys([x, *inputs]))
                args = [ex.arg(operands.index(other), other.dtype) for other in inputs]
                fused = FusedConv(source.op, ex.substitute(node.op.expr, args))
                builder.origin = source.origin.merged(node.origin)
                return builder.add(fused, *source.inputs, *operands[1:])
        return None

    return rewrite(graph, rule)
