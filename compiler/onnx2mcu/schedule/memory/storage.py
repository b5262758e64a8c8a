"""Which tensors share a buffer: views, parts of a Concat, and work in place."""

from collections.abc import Mapping
from itertools import accumulate

from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.ops import Elementwise, Reshape
from onnx2mcu.ir.plan import Needs
from onnx2mcu.schedule.memory.placement import Buffer
from onnx2mcu.schedule.memory.views import alignment, lies_end_to_end, origin_of, slice_offset


class Storage:
    """Tensors are added in the order in which they are made."""

    def __init__(
        self, last_use: Mapping[Tensor, int], needs: Mapping[Node, Needs], partial_views: bool
    ) -> None:
        self.last_use, self.partial_views = last_use, partial_views
        self.where: dict[Tensor, tuple[Buffer, int]] = {}
        self.members: dict[Buffer, list[Tensor]] = {}
        self.align: dict[Tensor, int] = {}
        self.overread: dict[Tensor, int] = {}
        for node, wanted in needs.items():
            for tensor in map(origin_of, (*node.inputs, *node.outputs)):
                self.align[tensor] = max(self._align(tensor), wanted.align)
            for tensor in node.inputs:
                self.overread[tensor] = max(self.overread.get(tensor, 0), wanted.overread)

    def _align(self, tensor: Tensor) -> int:
        return self.align.get(tensor, alignment(tensor))

    def allocate(self, tensor: Tensor, stage: int, kind: str = "tensor") -> Buffer:
        buffer = Buffer(tensor, kind, tensor.arena_bytes, alignment(tensor), stage, stage)
        self.members[buffer] = []
        self._put(tensor, buffer, 0)
        return buffer

    def _put(self, tensor: Tensor, buffer: Buffer, offset: int) -> None:
        self.where[tensor] = buffer, offset
        self.members[buffer].append(tensor)
        buffer.last = max(buffer.last, self.last_use.get(tensor, -1))
        buffer.align = max(buffer.align, self._align(tensor))
        buffer.overread = max(buffer.overread, self.overread.get(tensor, 0))

    def _fills_its_buffer(self, tensor: Tensor) -> bool:
        if tensor not in self.where or tensor.by_address:
            return False
        buffer, _ = self.where[tensor]
        return buffer.size == tensor.nbytes and buffer.kind != "state"

    def try_view(self, node: Node, stage: int) -> bool:
        """Places the node's output so that the node has nothing to do, if that can be done."""
        if isinstance(node.op, Reshape):
            self._put(node.output, *self.where[node.inputs[0]])
            return True
        if not self.partial_views or node.inputs[0].by_address:
            return False
        if (offset := slice_offset(node)) is not None:
            buffer, start = self.where[node.inputs[0]]
            if (start + offset) % self._align(node.output):
                return False
            self._put(node.output, buffer, start + offset)
            return True
        return lies_end_to_end(node) and self._try_embedding(node, stage)

    def _try_embedding(self, concat: Node, stage: int) -> bool:
        if not all(map(self._fills_its_buffer, concat.inputs)):
            return False
        parts = [self.where[tensor][0] for tensor in concat.inputs]
        starts = zip(accumulate((part.size for part in parts), initial=0), parts, strict=False)
        if len(set(parts)) < len(parts) or any(start % part.align for start, part in starts):
            return False
        whole, offset = self.allocate(concat.output, stage), 0
        for part in parts:
            whole.first = min(whole.first, part.first)
            for tensor in self.members.pop(part):
                self._put(tensor, whole, offset + self.where[tensor][1])
            offset += part.size
        return True

    def try_in_place(self, node: Node, stage: int) -> bool:
        """Puts an Elementwise result over an input of its own shape and size that dies here."""
        if not isinstance(node.op, Elementwise):
            return False
        y = node.output
        for x in filter(self._fills_its_buffer, node.inputs):
            buffer, _ = self.where[x]
            sharers = [t for t in node.inputs if t in self.where and self.where[t][0] is buffer]
            if buffer.last == stage and all(
                (t.shape, t.nbytes) == (y.shape, y.nbytes) for t in sharers
            ):
                self._put(y, buffer, 0)
                return True
        return False
