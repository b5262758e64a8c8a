"""How a tensor's elements lie in another tensor, after any chain of Transposes and Reshapes."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from onnx2mcu.ir.types import Shape


class Piece(NamedTuple):
    """One digit of an index along `axis`: (index // step) % size."""

    axis: int
    size: int
    step: int = 1


class Move(NamedTuple):
    """A Transpose of memory seen as `shape`, with as few axes as will do."""

    shape: Shape
    perm: tuple[int, ...]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _joined(group: Iterable[Piece]) -> tuple[Piece, ...]:
    """Neighbouring digits of one axis as one. A unit piece only marks a place, so stays alone."""
    pieces = list(group)
    joined: list[Piece] = []
    for piece in [piece for piece in pieces if piece.size != 1] or pieces[:1]:
        if joined and joined[-1].axis == piece.axis and joined[-1].step == piece.size * piece.step:
            piece = piece._replace(size=joined.pop().size * piece.size)
        joined.append(piece)
    return tuple(joined)


@dataclass(frozen=True)
class Layout:
    """For each axis of the stored tensor, the pieces of `shape` that it holds, outermost first."""

    shape: Shape
    groups: tuple[tuple[Piece, ...], ...]

    @staticmethod
    def of(shape: Shape, groups: Iterable[Iterable[Piece]]) -> "Layout":
        return Layout(shape, tuple(map(_joined, groups)))

    @staticmethod
    def plain(shape: Shape) -> "Layout":
        return Layout(shape, tuple((Piece(axis, size),) for axis, size in enumerate(shape)))

    @property
    def stored_shape(self) -> Shape:
        return tuple(math.prod(piece.size for piece in group) for group in self.groups)

    @property
    def pieces(self) -> list[Piece]:
        """Those that hold anything, in the order of memory."""
        return [piece for group in self.groups for piece in group if piece.size != 1]

    def stored_axes(self, *axes: int) -> tuple[int, ...]:
        """The stored axes that hold a piece of any of `axes`."""
        return tuple(i for i, group in enumerate(self.groups) if any(p.axis in axes for p in group))

    def transposed(self, perm: Sequence[int]) -> "Layout":
        groups = ([p._replace(axis=perm.index(p.axis)) for p in group] for group in self.groups)
        return Layout.of(tuple(self.shape[axis] for axis in perm), groups)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same memory under another shape, or None where the new axes cut across pieces."""
        if (direct := self._recut(shape)) is not None:
            return direct
        flat = self._recut((math.prod(shape),))
        assert flat is not None
        merged = Layout.of(flat.shape, [flat.pieces])._recut(shape)
        if merged is None:
            return None
        plain = Layout.plain(shape)
        return plain if merged.same_order(plain) else Layout.of(shape, ([p] for p in merged.pieces))

    def _recut(self, shape: Shape) -> "Layout | None":
        old, new = _strides(self.shape), _strides(shape)
        units = self._matching_units(shape)
        groups: list[list[Piece]] = []
        for group in self.groups:
            groups.append([Piece(units[p.axis], 1) for p in group if p.axis in units])
            for piece in group:
                low = old[piece.axis] * piece.step
                high = low * piece.size
                for axis, (size, stride) in enumerate(zip(shape, new, strict=True)):
                    start, end = max(low, stride), min(high, stride * size)
                    if start >= end:
                        continue
                    if start % low or start % stride or high % end or stride * size % end:
                        return None
                    if end % start:
                        return None
                    groups[-1].append(Piece(axis, end // start, start // stride))
        return Layout.of(shape, groups)

    def _matching_units(self, shape: Shape) -> dict[int, int]:
        """Which axis of size 1 each of ours becomes, so that a single channel keeps its place."""
        free = {axis: stride for axis, stride in enumerate(_strides(shape)) if shape[axis] == 1}
        matches = {}
        for axis, stride in enumerate(_strides(self.shape)):
            match = next((new for new in free if free[new] == stride), None)
            if self.shape[axis] == 1 and match is not None:
                matches[axis] = match
                del free[match]
        return matches

    def separated(self, key: Callable[[int], Hashable]) -> "Layout":
        """The same order of memory, where no stored axis mixes axes of unlike `key`."""
        groups = [
            list(run) for group in self.groups for _, run in groupby(group, lambda p: key(p.axis))
        ]
        if len(groups) == sum(map(bool, self.groups)):
            return self
        return Layout.of(self.shape, groups)

    def isolated(self, *axes: int) -> "Layout":
        """The nearest layout in which each of `axes` is one stored axis. It may move data."""
        layout = self
        for axis in axes:
            layout = layout._isolated(axis)
        return layout

    def _isolated(self, axis: int) -> "Layout":
        whole = Piece(axis, self.shape[axis])
        places = [(i, j, p) for i, group in enumerate(self.groups) for j, p in enumerate(group)]
        own = [(i, j) for i, j, piece in places if piece.axis == axis]
        later = [(i, j) for i, j, piece in places if piece.axis > axis and piece.size != 1]
        i, j = (own or later or [(len(self.groups), 0)])[0]
        groups = [[piece for piece in group if piece.axis != axis] for group in self.groups]
        host = groups[i] if i < len(groups) else []
        groups[i : i + 1] = [part for part in (host[:j], [whole], host[j:]) if part]
        return Layout.of(self.shape, groups)

    def resized(self, shape: Shape) -> "Layout":
        """The like layout of another shape. An axis that changes is isolated, or shrinks to 1."""
        groups: list[list[Piece]] = []
        placed = set()
        for group in self.groups:
            groups.append([])
            for piece in group:
                if shape[piece.axis] == self.shape[piece.axis]:
                    groups[-1].append(piece)
                elif piece.axis not in placed:
                    groups[-1].append(Piece(piece.axis, shape[piece.axis]))
                    placed.add(piece.axis)
        return Layout.of(shape, groups)

    def fitted(self, shape: Shape) -> "Layout":
        """The like layout of any other shape of the same rank."""
        changed = [axis for axis, size in enumerate(shape) if size != self.shape[axis]]
        return self.isolated(*changed).resized(shape)

    def same_order(self, other: "Layout") -> bool:
        return _joined(self.pieces) == _joined(other.pieces)

    def move_to(self, other: "Layout") -> Move | None:
        """What rearranges this memory into `other`, or None where one Transpose cannot."""
        ours, theirs = _joined(self.pieces), _joined(other.pieces)
        cuts = [{size} for size in self.shape]
        for piece in ours + theirs:
            cuts[piece.axis].add(piece.step)
        if any(high % low for steps in cuts for low, high in pairwise(sorted(steps))):
            return None

        def digits(pieces: Sequence[Piece]) -> list[Piece]:
            return [
                Piece(piece.axis, high // low, low)
                for piece in pieces
                for high, low in pairwise(sorted(cuts[piece.axis], reverse=True))
                if piece.step <= low < piece.step * piece.size
            ]

        source = digits(ours)
        return shortest_move([d.size for d in source], [source.index(d) for d in digits(theirs)])


def shortest_move(shape: Sequence[int], perm: Sequence[int]) -> Move:
    """Drops axes of size 1, and joins those that stay neighbours."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in perm if axis in kept):
        if runs and kept.index(runs[-1][-1]) + 1 == kept.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    ordered = sorted(runs)
    sizes = tuple(math.prod(shape[axis] for axis in run) for run in ordered)
    return Move(sizes, tuple(ordered.index(run) for run in runs))
