"""Lowers the nodes of a graph in order, and reads on past a failure to find all the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
import onnx

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx import ports, protos, schemas, structure
from onnx2mcu.frontend.onnx.builder import OnnxBuilder, SharedState
from onnx2mcu.frontend.onnx.counted import CountedRows
from onnx2mcu.frontend.onnx.limits import LimitReached, check_shape
from onnx2mcu.frontend.onnx.node import BodyLost, NotConstant, OnnxNode, Value
from onnx2mcu.frontend.onnx.ops import OPERATORS
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.frontend.onnx.scope import Binding, Lost, Scope, decode
from onnx2mcu.frontend.onnx.simplify import Simplifier, can_fold
from onnx2mcu.frontend.onnx.words import through_words
from onnx2mcu.ir.graph import Origin, Tensor
from onnx2mcu.text import printable

_WAYS_OUT = {
    "NonZero": "Its output's shape depends on the data: use a mask with Where. Export a detector "
    "without its post-processing, and give --boxes",
    "Compress": "Its output's shape depends on the data: use a mask with Where",
    "Unique": "Its output's shape depends on the data: compute it outside the model",
}
_GENERAL_WAY_OUT = "Replace it with operators from docs/operators.md, or cut it off the model"


@dataclass(frozen=True)
class RunTimeNode:
    """An ONNX node that computes something at run time."""

    name: str
    op: str
    output: Tensor
    macs: int
    parameters: frozenset[Tensor]


class Walker:
    def __init__(self, functions: structure.Functions) -> None:
        self.builder = OnnxBuilder(SharedState())
        self.rows = CountedRows(self.builder)
        self.steps: list[RunTimeNode] = []
        self._unknown: dict[tuple[str, str], list[str]] = {}
        """The nodes of each operator that we do not know."""
        self.faults: list[str] = []
        self.simplifier = Simplifier()
        self._functions = functions
        self._searched: set[structure.FunctionKey] = set()
        self._names: Counter[str] = Counter()
        self._visited = 0
        self._stand_ins: set[Tensor] = set()

    @property
    def problems(self) -> list[str]:
        found = []
        for (domain, op), nodes in self._unknown.items():
            others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
            found.append(
                f"operator {printable(f'{domain}.{op}' if domain else op)} is not supported "
                f"(node {quoted(nodes[0])}{others}). {_WAYS_OUT.get(op, _GENERAL_WAY_OUT)}"
            )
        return found + self.faults

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> None:
        """Binds the names of `outputs` in `scope`."""
        structure.check_depth(scope.depth)
        order, needed = structure.needed_nodes(nodes, outputs, [*scope.values, *scope.stored])
        self._visited += len(order)
        structure.check_node_count(self._visited)
        for proto in order:
            name = self._unique(scope.prefix + structure.name_of(proto))
            wanted = [bool(output) and output in needed for output in proto.output]
            results = self._attempt(proto, name, wanted, scope)
            for position, output in enumerate(proto.output):
                if wanted[position]:
                    scope.values[output] = (
                        self._stand_in(output, scope) if results is None else results[position]
                    )

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 1
        return unique

    def _attempt(
        self, proto: onnx.NodeProto, name: str, wanted: list[bool], scope: Scope
    ) -> Sequence[Binding] | None:
        """The node's results, or None once the reason for their loss is on record."""
        op, domain, inputs = protos.text(proto.op_type), protos.domain_of(proto.domain), []
        about = f"node {quoted(name)} ({printable(op)})"
        try:
            bindings = [scope.read(source, self.builder) for source in proto.input]
            inputs = [value for value in bindings if not isinstance(value, Lost)]
            if len(inputs) < len(bindings):
                self._find_unknown(proto, name, scope)
                return None
            opset, attributes = scope.opsets.get(domain, 1), scope.attributes_of(proto)
            bodies = _Bodies(self, scope)
            node = OnnxNode(name, op, opset, inputs, wanted, attributes, self.builder, bodies)
            if self._knows(proto, scope):
                results = self._lower(node, proto, scope)
            elif can_fold(node, domain) and (folded := self.simplifier.fold(node, domain)):
                decoded = {at: decode(tensor, self.builder) for at, tensor in folded.items()}
                results = [decoded.get(position) for position in range(len(wanted))]
            else:
                self._find_unknown(proto, name, scope)
                return None
        except LimitReached as error:
            raise LimitReached(error if scope.depth else f"{about}: {error}") from error
        except BodyLost:
            return None
        except InputError as error:
            # Behind a stand-in, we cannot tell what would have been a constant.
            if not isinstance(error, NotConstant) or self._stand_ins.isdisjoint(inputs):
                self.faults.append(f"{about}: {error}")
            self._find_unknown(proto, name, scope)
            return None
        if not self._stand_ins.isdisjoint(inputs):
            self._stand_ins.update(x for x in results if isinstance(x, Tensor) and x.data is None)
        return results

    def _knows(self, proto: onnx.NodeProto, scope: Scope) -> bool:
        domain, op = protos.domain_of(proto.domain), protos.text(proto.op_type)
        return (
            (domain, op) in OPERATORS
            or structure.function_key(proto) in self._functions
            or schemas.has_body(domain, op, scope.opsets.get(domain, 1))
        )

    def _find_unknown(self, proto: onnx.NodeProto, name: str, scope: Scope) -> None:
        """Records the unknown operators in a node that cannot be lowered, and in all it holds."""
        key = structure.function_key(proto)
        inner = [node for graph in protos.subgraphs(proto) for node in graph.node]
        if not self._knows(proto, scope):
            self._unknown.setdefault((key[0], protos.text(proto.op_type)), []).append(name)
        elif key in self._functions and key not in self._searched:
            self._searched.add(key)
            inner += self._functions[key].node
        for node in inner:
            self._find_unknown(node, structure.name_of(node), scope)

    def is_sound(self, value: Binding) -> bool:
        """It depends on nothing that could not be lowered."""
        return not isinstance(value, Lost) and value not in self._stand_ins

    @contextmanager
    def attempt(self) -> Iterator[None]:
        faults, steps, nodes = len(self.faults), len(self.steps), len(self.builder.nodes)
        unknown = {key: list(names) for key, names in self._unknown.items()}
        try:
            yield
        except LimitReached:
            raise
        except InputError:
            del self.faults[faults:], self.steps[steps:], self.builder.nodes[nodes:]
            self._unknown = unknown

    def _stand_in(self, name: str, scope: Scope) -> Binding:
        """Where the file gives a lost tensor's type, its readers can still be checked."""
        declared = scope.declared.get(name, onnx.ValueInfoProto())
        dims = ports.dimensions(declared)
        shape = tuple(dim for dim in dims or () if isinstance(dim, int) and dim)
        if dims is None or len(shape) < len(dims):
            return Lost.VALUE
        try:
            check_shape(shape)
            tensor = Tensor(shape, protos.computed_type(declared.type.tensor_type.elem_type))
        except InputError:
            return Lost.VALUE
        self._stand_ins.add(tensor)
        return tensor

    def _lower(self, node: OnnxNode, proto: onnx.NodeProto, scope: Scope) -> Sequence[Binding]:
        domain, key = protos.domain_of(proto.domain), structure.function_key(proto)
        require(
            node.op == "DequantizeLinear" or not any(map(scope.has_four_bits, proto.input)),
            "4-bit integers are supported only as the weights of a DequantizeLinear",
        )
        results: Sequence[Binding]
        if key in self._functions and not schemas.is_standard(domain, node.op, node.opset):
            results = self._call(self._functions[key], node, scope)
        else:
            require(domain in scope.opsets, f"the file names no opset for domain {quoted(domain)}")
            schemas.check_signature(node, domain)
            if (domain, node.op) in OPERATORS:
                results = through_words(node, lambda plain: self._apply(plain, domain))
            elif schemas.has_body(domain, node.op, node.opset):
                results = self._call(schemas.body_of(node, domain), node, scope)
            else:
                results = self._call(self._functions[key], node, scope)
        for position, wanted in enumerate(node.wanted):
            if wanted and (position >= len(results) or results[position] is None):
                raise InputError(f"output {position} is read, but the operator does not give it")
        return results

    def _apply(self, node: OnnxNode, domain: str) -> Sequence[Value | None]:
        self.builder.origin = Origin(node.name, (node.name,))
        start, first_step = len(self.builder.nodes), len(self.steps)
        with np.errstate(all="ignore"):
            results = self.rows.lower(node, OPERATORS[domain, node.op].results)
        # The nodes of a subgraph have steps of their own, unless they now lie in a Scan's body.
        added = [new for new in self.builder.nodes[start:] if new.origin.name == node.name]
        node.parameters.update(x for inner in self.steps[first_step:] for x in inner.parameters)
        if added:
            output = next((x for x in results if isinstance(x, Tensor)), added[-1].outputs[0])
            macs = sum(new.macs for new in added)
            self.steps.append(
                RunTimeNode(node.name, node.op, output, macs, frozenset(node.parameters))
            )
        return results

    def _call(self, function: onnx.FunctionProto, node: OnnxNode, scope: Scope) -> list[Binding]:
        require(
            len(node.inputs) <= len(function.input),
            f"it has {len(node.inputs)} inputs, but its function takes {len(function.input)}",
        )
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        inner = Scope(
            {**scope.opsets, **protos.opsets_of(function.opset_import)},
            f"{node.name[-structure.LONGEST_NAME :]}/",
            scope.depth + 1,
            attributes={**defaults, **node.attributes},
            values=dict.fromkeys(function.input),
        )
        inner.values.update(zip(function.input, node.inputs, strict=False))
        return self.run_body(function.node, function.output, node.wanted, inner)

    def run_body(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        wanted: Sequence[bool],
        scope: Scope,
    ) -> list[Binding]:
        names = [name if is_read else "" for name, is_read in zip(outputs, wanted, strict=False)]
        self.run(nodes, list(filter(None, names)), scope)
        return [scope.read(name, self.builder) for name in names]


@dataclass(frozen=True)
class _Bodies:
    walker: Walker
    scope: Scope

    def lower(
        self, graph: onnx.GraphProto, inputs: Sequence[Value | None], wanted: Sequence[bool]
    ) -> list[Value | None]:
        walker, outer, origin = self.walker, self.scope, self.walker.builder.origin
        require(
            len(graph.input) == len(inputs),
            f"its subgraph takes {len(graph.input)} inputs, but gets {len(inputs)}",
        )
        inner = Scope(outer.opsets, outer.prefix, outer.depth + 1, outer, outer.attributes)
        inner.enter(graph)
        inner.values.update(zip((value.name for value in graph.input), inputs, strict=True))
        results = walker.run_body(graph.node, [value.name for value in graph.output], wanted, inner)
        walker.builder.origin = origin
        if not all(map(walker.is_sound, results)):
            raise BodyLost
        return [value for value in results if not isinstance(value, Lost)]

    def attempt(self) -> AbstractContextManager[None]:
        return self.walker.attempt()
