"""Tells a rule which producers it may absorb."""

from collections.abc import Sequence

from onnx2mcu.ir.graph import Graph, Node, Tensor


class SoleReaders:
    """The tensors of a graph under rewriting that one node reads, and nothing else."""

    def __init__(self, graph: Graph) -> None:
        self._old = {
            tensor
            for tensor, readers in graph.readers().items()
            if len(set(readers)) == 1 and readers[0] is not None
        }
        self._new: set[Tensor] = set()

    def visit(self, node: Node, inputs: Sequence[Tensor]) -> None:
        """Call it for each node, before asking about the node's inputs."""
        pairs = zip(node.inputs, inputs, strict=True)
        self._new.update(new for old, new in pairs if old in self._old)

    def add(self, tensor: Tensor) -> None:
        """For a tensor that a rule makes and reads itself."""
        self._new.add(tensor)

    def producer(self, tensor: Tensor) -> Node | None:
        """The node that makes `tensor`, if it has no other reader."""
        return tensor.producer if tensor in self._new else None
