"""Chooses each node's kernel from the target's families."""

from collections.abc import Mapping

from onnx2mcu.backend import plain
from onnx2mcu.backend.isa import mac16, riscv, scalar, smlad
from onnx2mcu.backend.kernel import Family, Kernel, Request
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.ops import FusedConv
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import window_of, work_rows
from onnx2mcu.targets import Placement, Target, cycles

FAMILIES: Mapping[str, Family] = {
    "mac16": mac16.candidates,
    "riscv": riscv.candidates,
    "smlad": smlad.candidates,
    "scalar": scalar.candidates,
}


class Selection:
    """The planner asks about a node many times, so each choice is made once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._chosen: dict[tuple[Node, int], Kernel] = {}

    def kernel(self, node: Node, rows: int) -> Kernel:
        if (node, rows) not in self._chosen:
            self._chosen[node, rows] = self._select(node, rows)
        return self._chosen[node, rows]

    def needs(self, node: Node, rows: int) -> Needs:
        kernel = self.kernel(node, rows)
        return kernel.needs._replace(rows=max(1, min(kernel.needs.rows, rows)))

    def _select(self, node: Node, rows: int) -> Kernel:
        op, inputs = node.op, node.inputs
        if isinstance(op, FusedConv):
            op, inputs = op.conv, inputs[:1]
        if window_of(node) and work_rows(node) == 1:
            rows = node.output.shape[1]  # Each image of a batch is one call.
        request = Request(op, inputs, node.outputs, self.target, rows)
        families = [*(FAMILIES[name] for name in self.target.kernels), plain.candidates]
        kernels = (kernel for family in families for kernel in family(request))
        return min(kernels, key=lambda kernel: cycles(kernel.work, self.target, Placement()))
