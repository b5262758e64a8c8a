"""A plan's layers as C functions, ready for the model's templates."""

from dataclasses import dataclass, field, replace

from onnx2mcu.backend.expression import steps_of
from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.backend.operand import Operand
from onnx2mcu.backend.selection import Selection
from onnx2mcu.backend.symbols import Symbols
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import FusedConv, Scan
from onnx2mcu.ir.plan import Plan, Stage
from onnx2mcu.ir.rows import window_of, work_rows
from onnx2mcu.resources import render
from onnx2mcu.targets import Work


@dataclass(frozen=True)
class Layer:
    node: Node
    index: int
    function: str
    kernel: str
    body: str
    rows: int | None
    """The rows of work, if the function takes a range of them."""
    scratch: int | None
    can_fail: bool
    weight_bytes: int
    inner: "Program | None"


@dataclass
class Program:
    """The layers of the model, or of a recurrence's body, and the function that runs them."""

    function: str
    plan: Plan
    layers: dict[Node, Layer] = field(default_factory=dict)

    @property
    def can_fail(self) -> bool:
        return any(layer.can_fail for layer in self.layers.values())

    def operand(self, tensor: Tensor) -> Operand:
        return Operand(tensor.shape, tensor.dtype, True, self.plan.places[tensor].offset)


class _Writer:
    def __init__(self, program: Program, selection: Selection, symbols: Symbols, stem: str) -> None:
        self.program, self.selection, self.symbols, self.stem = program, selection, symbols, stem

    def _operand(self, tensor: Tensor, label: str, writable: bool, batched: bool) -> Operand:
        operand = Operand(tensor.shape, tensor.dtype, writable, batched=batched)
        if tensor.data is not None:
            return replace(operand, symbol=self.symbols.constant(label, tensor.data))
        offset, ring = self.program.plan.places[tensor]
        return replace(operand, offset=offset, ring=ring)

    def _render(self, kernel: Kernel, function: str, **operands: object) -> str:
        symbols = self.symbols
        symbols.headers.update(kernel.headers)
        return render(
            f"kernels/{kernel.template}.c.j2",
            **{**operands, **kernel.params},
            const={k: symbols.constant(f"{function}_{k}", v) for k, v in kernel.constants.items()},
            routine={key: symbols.routine(routine) for key, routine in kernel.routines.items()},
        )

    def add(self, node: Node, stage: Stage) -> None:
        plan, index, op = self.program.plan, len(self.program.layers), node.op
        function, bytes_before = f"{self.stem}_{index}", self.symbols.constant_bytes
        inner = None
        if isinstance(op, Scan):
            inner = write_program(plan.bodies[node], self.selection, self.symbols, function)
            kernel = Kernel(
                "plain/scan", {"scan": op, "step": inner}, work=Work(), can_fail=inner.can_fail
            )
        else:
            kernel = self.selection.kernel(node, stage.most_rows[node])
        windowed = window_of(node) is not None
        batched = windowed and node.output.shape[0] > 1
        inputs = [
            self._operand(x, f"{function}_input{i}", False, batched)
            for i, x in enumerate(node.inputs)
        ]
        outputs = [self._operand(y, function, True, batched) for y in node.outputs]
        operands = {"x": inputs[0], "y": outputs[0], "inputs": inputs, "outputs": outputs}
        body = self._render(kernel, function, **operands)
        if isinstance(op, FusedConv):
            steps = steps_of(op.expr)
            fused = Kernel(
                "plain/fused", {"body": body, "expression": steps}, steps.tables, work=Work()
            )
            body = self._render(fused, f"{function}_fused", **operands)
        if batched:
            body = self._render(
                Kernel("plain/batch", {"body": body}, work=Work()), function, **operands
            )
        takes_rows = (windowed and not batched) or work_rows(node) > 1
        self.program.layers[node] = Layer(
            node,
            index,
            function,
            kernel.label,
            body,
            work_rows(node) if takes_rows else None,
            plan.scratch.get(node),
            kernel.can_fail,
            self.symbols.constant_bytes - bytes_before,
            inner,
        )


def write_program(plan: Plan, selection: Selection, symbols: Symbols, stem: str) -> Program:
    """Functions are named STEM_0, STEM_1 and so on, and STEM_all runs them."""
    writer = _Writer(Program(f"{stem}_all", plan), selection, symbols, stem)
    for stage in plan.stages:
        for node in stage.nodes if stage.calls else ():
            writer.add(node, stage)
    return writer.program
