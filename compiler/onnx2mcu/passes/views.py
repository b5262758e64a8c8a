"""Tensors that have not been rearranged yet, and the copies that do it."""

from dataclasses import dataclass

from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.graph import Origin, Tensor
from onnx2mcu.passes.layout import Layout, Move, shortest_move


@dataclass(frozen=True)
class View:
    stored: Tensor
    layout: Layout
    skipped: Origin | None = None
    """The model's own Transposes and Reshapes that the layout stands for."""

    @staticmethod
    def plain(tensor: Tensor) -> "View":
        return View(tensor, Layout.plain(tensor.shape))


class Copies:
    """Makes each rearrangement of a tensor once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Tensor, Move | None], Tensor] = {}

    def cost(self, view: View, layout: Layout) -> int:
        """The bytes that `fetch` would move at run time."""
        if view.stored.data is not None or view.layout.same_order(layout):
            return 0
        return 0 if (view.stored, view.layout.move_to(layout)) in self._made else view.stored.nbytes

    def fetch(self, builder: Builder, view: View, layout: Layout) -> Tensor:
        """A tensor that holds `view` in `layout`."""
        if view.layout.same_order(layout):
            return builder.reshape(view.stored, layout.stored_shape)
        move = view.layout.move_to(layout)
        if move is None:
            plain = self.fetch(builder, view, Layout.plain(layout.shape))
            return self.fetch(builder, View.plain(plain), layout)
        if (view.stored, move) not in self._made:
            reader = builder.origin
            builder.origin = view.skipped or reader
            shape, perm = _whole_axes(view.layout, layout, move)
            self._made[view.stored, move] = builder.transpose(
                builder.reshape(view.stored, shape), perm
            )
            builder.origin = reader
        return builder.reshape(self._made[view.stored, move], layout.stored_shape)


def _whole_axes(source: Layout, target: Layout, move: Move) -> Move:
    """`move` on the stored axes as they are, where it only reorders them: it needs no Reshape."""
    unused = dict(enumerate(source.groups))
    perm = []
    for group in target.groups:
        axis = next((axis for axis in unused if unused[axis] == group), None)
        if axis is None:
            return move
        perm.append(axis)
        del unused[axis]
    if unused:
        return move
    assert shortest_move(source.stored_shape, perm) == move
    return Move(source.stored_shape, tuple(perm))
