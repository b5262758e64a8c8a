"""A plan's layers as C functions, ready for the model's templates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.backend.operand import Operand
from onnx2mcu.backend.plain import fused_map
from onnx2mcu.backend.symbols import Symbols
from onnx2mcu.backend.titles import titles_of
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import FusedConv
from onnx2mcu.ir.plan import Call, Needs, Plan, Stage
from onnx2mcu.ir.rows import window_of, work_rows
from onnx2mcu.resources import render


@dataclass(frozen=True)
class Layer:
    node: Node
    index: int
    title: str
    function: str
    kernel: str
    body: str
    rows: int | None
    """The rows of work, if the function takes a range of them."""
    takes_scratch: bool
    can_fail: bool
    weight_bytes: int
    constants: dict[str, int]
    """The bytes of each array that it is the first to use."""
    inner: "Program | None"
    halves: list[str]
    """The bodies of the functions FUNCTION_half_0 and so on, which two cores run."""


@dataclass(frozen=True)
class Turns:
    """The calls of a streamed stage, as two tables."""

    takers: list[tuple[Layer, int]]
    """A layer, and the offset of its scratch."""
    calls: list[tuple[int, int, int]]
    """A taker's number, and its first and last row."""
    ctype: str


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

    def scratch(self, call: Call) -> int:
        return self.plan.scratch.get(call.node, 0)

    def turns(self, stage: Stage) -> Turns:
        takers = {(call.node, self.scratch(call)) for call in stage.calls}
        ordered = sorted(takers, key=lambda taker: (self.layers[taker[0]].index, taker[1]))
        number = {taker: index for index, taker in enumerate(ordered)}
        calls = [(number[c.node, self.scratch(c)], c.first, c.last) for c in stage.calls]
        most = max(map(max, calls))
        ctype = "uint8_t" if most < 1 << 8 else "uint16_t" if most < 1 << 16 else "int"
        return Turns([(self.layers[node], offset) for node, offset in ordered], calls, ctype)


class _Writer:
    def __init__(
        self, plan: Plan, kernels: Mapping[Node, Kernel], symbols: Symbols, stem: str
    ) -> None:
        self.plan, self.kernels, self.symbols, self.stem = plan, kernels, symbols, stem
        self.program = Program(f"{stem}_all", plan)

    def _operand(self, node: Node, tensor: Tensor, label: str, needs: Needs) -> Operand:
        batched = window_of(node) is not None and node.output.shape[0] > 1
        operand = Operand(tensor.shape, tensor.dtype, tensor in node.outputs, batched=batched)
        if tensor.data is not None:
            symbol = self.symbols.constant(label, tensor.data, needs.align, needs.overread)
            return replace(operand, symbol=symbol)
        offset, ring = self.plan.places[tensor]
        return replace(operand, offset=offset, ring=ring, by_address=tensor.by_address)

    def _rendered(self, kernel: Kernel, stem: str, operands: Mapping[str, object]) -> str:
        symbols = self.symbols
        symbols.headers.update(kernel.headers)
        return render(
            f"kernels/{kernel.template}.c.j2",
            **{**operands, **kernel.params},
            const=symbols.named(stem, kernel.constants, kernel.needs.align),
            routine={key: symbols.routine(routine) for key, routine in kernel.routines.items()},
        )

    def _body(self, node: Node, kernel: Kernel, function: str) -> str:
        symbols, needs = self.symbols, kernel.needs
        # Constant positions lie in a table of the kernel's own.
        read = [x for x in node.inputs if x.data is None or x in node.operands]
        inputs = [self._operand(node, x, f"{function}_input{i}", needs) for i, x in enumerate(read)]
        outputs = [self._operand(node, y, function, needs) for y in node.outputs]
        operands = {"x": inputs[0], "y": outputs[0], "inputs": inputs, "outputs": outputs}
        body = self._rendered(kernel, function, operands)
        if kernel.finish:
            in_place = {**operands, "x": outputs[0], "inputs": [outputs[0], *inputs[1:]]}
            finish = self._rendered(kernel.finish, f"{function}_fused", in_place)
            body = render("kernels/plain/fused.c.j2", body=body, finish=finish)
        elif isinstance(node.op, FusedConv):
            mapped = fused_map(node.op, node, kernel.channels)
            tables = symbols.named(f"{function}_fused", mapped.expression.tables)
            values = {"body": body, "map": mapped, "const": tables}
            body = render("kernels/plain/fused.c.j2", **operands, **values)
        if any(x.by_address for x in inputs):
            body = render("kernels/plain/row_by_row.c.j2", body=body)
        if outputs[0].batched:
            body = render("kernels/plain/batch.c.j2", **operands, body=body)
        return body

    def add(self, node: Node, title: str, streamed: bool) -> None:
        index, kernel, inner = len(self.program.layers), self.kernels[node], None
        function, bytes_before = f"{self.stem}_{index}", self.symbols.constant_bytes
        known = len(self.symbols.constants)
        if node in self.plan.bodies:
            inner = write_program(self.plan.bodies[node], self.kernels, self.symbols, function)
            params = {**kernel.params, "body": inner}
            kernel = replace(kernel, params=params, can_fail=inner.can_fail)
        is_image = window_of(node) is not None and node.output.shape[0] == 1
        rows = work_rows(node) if is_image or work_rows(node) > 1 else None
        halves = {f"{function}_half_{i}": half for i, half in enumerate(kernel.halves)}
        bodies = [self._body(node, half, name) for name, half in halves.items()]
        if halves:
            body = render(
                f"kernels/{kernel.template}.c.j2",
                name=self.symbols.prefix,
                functions=list(halves),
                halving=kernel.needs.halving,
                takes_rows=rows is not None,
            )
        else:
            body = self._body(node, kernel, function)
        self.program.layers[node] = Layer(
            node,
            index,
            title,
            function,
            kernel.label,
            body,
            rows,
            streamed or kernel.needs.scratch > 0,
            kernel.can_fail,
            self.symbols.constant_bytes - bytes_before,
            {
                name: x.values.nbytes
                for name, x in islice(self.symbols.constants.items(), known, None)
            },
            inner,
            bodies,
        )


def write_program(
    plan: Plan, kernels: Mapping[Node, Kernel], symbols: Symbols, stem: str
) -> Program:
    """Functions are named STEM_0, STEM_1 and so on, and STEM_all runs them."""
    writer = _Writer(plan, kernels, symbols, stem)
    stage_of = {node: stage for stage in plan.stages if stage.calls for node in stage.nodes}
    for node, title in titles_of(list(stage_of)).items():
        writer.add(node, title, streamed=len(stage_of[node].nodes) > 1)
    return writer.program
