"""How many samples numpy can take through a graph, at once and in all."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.model import Model, Samples
from onnx2mcu.ir.types import Array
from onnx2mcu.quantize.stacks import spent_after

_MOST_KEPT = 256
_FEWEST_KEPT = 8
_MANY_NODE_RUNS, _MOST_KEPT_IF_SLOW = 3000, 32
_MOST_ELEMENTS = 1 << 24
"""Values that are held at once, over all samples."""
_MOST_WORK = 1 << 32
_MACS_PER_ELEMENT = 40
"""What making an element costs numpy, in multiply-accumulates."""


def peak_elements(graph: Graph) -> int:
    """The most values that are alive at once, if the nodes run in their order."""
    live = peak = sum(x.size for x in graph.inputs)
    for node, spent in spent_after(graph).items():
        live += sum(x.size for x in node.outputs)
        peak = peak if isinstance(node.op, ops.Reshape) else max(peak, live)
        live -= sum(x.size for x in spent if x.data is None)
    return peak


def elements(graph: Graph) -> int:
    """The values that one run makes."""
    count = sum(x.size for x in graph.inputs)
    for node in graph.nodes:
        count += sum(x.size for x in node.outputs)
        count += sum(node.inputs[-1].shape[0] * elements(body) for body in node.op.subgraphs)
    return max(count, 1)


def node_runs(graph: Graph) -> int:
    """How often one run calls an operator. On small tensors that is what takes the time."""
    inner = (
        node.inputs[-1].shape[0] * node_runs(body)
        for node in graph.nodes
        for body in node.op.subgraphs
    )
    return len(graph.nodes) + sum(inner) + 1


def is_slow(graph: Graph) -> bool:
    """Its long recurrences make each trial dear, and each of their steps is a sample of its own."""
    return node_runs(graph) > _MANY_NODE_RUNS


def subset_size(graph: Graph, count: int) -> int:
    """How many of `count` samples the costly steps can afford."""
    work = graph.macs + _MACS_PER_ELEMENT * elements(graph)
    affordable = min(_MOST_WORK // work, _MOST_ELEMENTS // max(peak_elements(graph), 1))
    most = _MOST_KEPT_IF_SLOW if is_slow(graph) else _MOST_KEPT
    return min(count, most, max(affordable, _FEWEST_KEPT))


def batches(graph: Graph, numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    size = min(max(_MOST_ELEMENTS // elements(graph), 1), _MOST_KEPT)
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def stacked(
    model: Model,
    samples: Samples,
    numbers: Sequence[int] | Array,
    inputs: Iterable[int] | None = None,
) -> list[Array]:
    """Those samples, as the float graph takes them."""
    tensors = model.graph.inputs
    positions = range(len(tensors)) if inputs is None else inputs
    stacks = {i: np.empty((len(numbers), *tensors[i].shape), tensors[i].dtype) for i in positions}
    for row, number in enumerate(numbers):
        sample = samples[int(number)]
        for index, stack in stacks.items():
            stack[row] = model.inputs[index].to_stored(sample[index], stack.dtype)
    return list(stacks.values())
