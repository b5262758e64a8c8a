"""The order of a graph's nodes, and the model's size with every function written out."""

from collections.abc import Iterable, Mapping, Sequence

import onnx

from onnx2mcu.errors import InputError
from onnx2mcu.frontend.onnx import protos
from onnx2mcu.frontend.onnx.limits import MOST_NESTING, MOST_NODES, LimitReached
from onnx2mcu.frontend.onnx.protos import quoted

LONGEST_NAME = 500
FunctionKey = tuple[str, str, str]
Functions = Mapping[FunctionKey, onnx.FunctionProto]


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(protos.domain_of(f.domain), f.name, f.overload): f for f in model.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return protos.domain_of(node.domain), node.op_type, node.overload


def name_of(node: onnx.NodeProto) -> str:
    return protos.text(node.name or next(filter(None, node.output), node.op_type))[:LONGEST_NAME]


def check_extent(graph: onnx.GraphProto, functions: Functions) -> None:
    """Counts without expanding, so a small file that stands for billions of nodes costs nothing."""
    sizes: dict[FunctionKey, int | None] = {}

    def called(key: FunctionKey, depth: int) -> int:
        if key not in sizes:
            sizes[key] = None
            sizes[key] = count(functions[key].node, depth)
        size = sizes[key]
        if size is None:
            raise LimitReached(
                f"function {quoted(key[1])} calls itself: this recursion is a cycle that would "
                f"nest past the limit of {MOST_NESTING}"
            )
        return size

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        check_depth(depth)
        total = len(nodes)
        check_node_count(total)
        for node in nodes:
            total += sum(count(inner.node, depth + 1) for inner in protos.subgraphs(node))
            if functions and (key := function_key(node)) in functions:
                total += called(key, depth + 1)
        check_node_count(total)
        return total

    count(graph.node, 0)


def check_depth(depth: int) -> None:
    if depth > MOST_NESTING:
        raise LimitReached(
            f"functions and subgraphs are nested deeper than the limit of {MOST_NESTING}"
        )


def check_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise LimitReached(
            f"the model has {count:,} nodes or more, counting each call of a function, "
            f"over the limit of {MOST_NODES:,}"
        )


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside themselves."""
    names = list(node.input)
    for graph in protos.subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own.update(value.name for value in graph.input)
        own.update(tensor.name for tensor in graph.initializer)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in used + [v.name for v in graph.output] if name not in own]
    return [name for name in names if name]


def behind_identities(graph: onnx.GraphProto, name: str) -> str:
    copied = {
        x.output[0]: x.input[0]
        for x in graph.node
        if x.op_type == "Identity" and x.input and x.output
    }
    while name in copied:
        name = copied.pop(name)
    return name


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `outputs` need, in an order that can run, and every name that is read.

    Nodes that are in order already keep it.
    """
    sources = [reads(node) for node in nodes]
    needed, kept = set(outputs), []
    for index in reversed(_sorted(nodes, sources, _producers(nodes, given))):
        if not needed.isdisjoint(nodes[index].output):
            kept.append(nodes[index])
            needed.update(sources[index])
    return kept[::-1], needed


def _producers(nodes: Sequence[onnx.NodeProto], given: Iterable[str]) -> dict[str, int]:
    taken, producers = set(given), dict[str, int]()
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in taken:
                raise InputError(
                    f"node {quoted(name_of(node))} defines tensor {quoted(name)} a second time: "
                    "each name must be unique"
                )
            producers[name] = index
    return producers


def _sorted(
    nodes: Sequence[onnx.NodeProto], sources: Sequence[Sequence[str]], producers: Mapping[str, int]
) -> list[int]:
    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, expanded = stack.pop()
        if expanded:
            done[index] = None
        elif index not in entered:
            entered.add(index)
            stack.append((index, True))
            stack += [(producers[n], False) for n in reversed(sources[index]) if n in producers]
        elif index not in done:
            raise InputError(
                f"the graph has a cycle: node {quoted(name_of(nodes[index]))} depends on its own "
                "output. Export recurrent state as an input and an output, and use --state"
            )
    return list(done)
