"""The loop of a recurrence around its body, which is a program of its own."""

from dataclasses import replace

from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.backend.plain.work import loops, straight
from onnx2mcu.ir.graph import Node
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.plan import Needs, Plan
from onnx2mcu.targets import Work


def scan(op: Scan, node: Node, body: Plan, body_work: Work) -> Kernel:
    """The backend adds `body`, the Program, to its params. Its scratch is the body's arena."""
    steps, ports = node.inputs[op.carried].shape[0], (*body.graph.inputs, *body.graph.outputs)
    copies = sum((straight(6) + Work(port.nbytes / 2, port.nbytes / 4) for port in ports), Work())
    work = replace(loops([steps], body_work + copies), sweeps=steps * body_work.sweeps)
    needs = Needs(body.size, align=body.align)
    return Kernel("plain/scan", {"scan": op, "steps": steps}, work=work, needs=needs)
