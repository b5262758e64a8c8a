"""Judges outputs whose rows change in number and order, by pairing them with the reference's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.ops.suppression import areas
from onnx2mcu.ir.types import Array
from onnx2mcu.judge.verdict import BEST, RIGHT, Finding, Standard

_SAME_BOX = 0.7
"""The least intersection over union."""
_RIGHT_MISSES = 0.1
"""The share of lost or made-up rows that counts as RIGHT."""
_NEAR = 0.05
"""Of a column's largest value, where rows hold no box."""


def _table(port: Port, value: Array, count: int) -> Array:
    assert port.rows is not None
    return value.reshape(-1, math.prod(port.shape[port.rows.axis + 1 :]))[:count]


def _corners(port: Port, table: Array) -> Array:
    assert port.rows is not None and port.rows.box is not None
    box = table[:, port.rows.box : port.rows.box + 4].astype(np.float64)
    if not port.rows.is_centred:
        return box
    return np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2])


def _likeness(ports: Sequence[Port], wants: Sequence[Array], gots: Sequence[Array]) -> Array:
    """[wanted row, given row]: 1 for the same box, and 0 for another class."""
    likeness = np.ones((len(wants[0]), len(gots[0])))
    boxed = next((port for port in ports if port.rows and port.rows.box is not None), None)
    for port, want, got in zip(ports, wants, gots, strict=True):
        others = np.ones(want.shape[1], bool)
        if port.rows and port.rows.box is not None:
            others[port.rows.box : port.rows.box + 4] = False
        if port is boxed:
            corners = _corners(port, want)[:, None], _corners(port, got)[None]
            shared, union = areas(*corners)
            is_equal = np.isclose(*corners, rtol=1e-3).all(-1)
            likeness *= np.where(is_equal, 1, shared / np.maximum(union, 1e-30))
        for wanted, given in zip(want.T[others].astype(float), got.T[others], strict=True):
            gaps = np.abs(np.subtract.outer(wanted, given))
            if np.all(wanted % 1 == 0):
                likeness *= gaps < 0.5
            elif boxed is None:
                likeness *= gaps <= _NEAR * np.abs(wanted).max()
    return likeness


def _pairs(likeness: Array) -> tuple[list[int], list[int]]:
    """Each row at most once, the most alike first."""
    paired: dict[int, int] = {}
    alike = np.argwhere(likeness >= _SAME_BOX)
    for wanted, given in alike[np.argsort(-likeness[tuple(alike.T)], kind="stable")].tolist():
        if wanted not in paired and given not in paired.values():
            paired[wanted] = given
    return list(paired), list(paired.values())


def _padded(port: Port, table: Array) -> Array:
    whole = np.zeros(port.shape, table.dtype)
    whole.flat[: table.size] = table.ravel()
    return whole


@dataclass
class _Tally:
    """Of the outputs that share one count."""

    members: list[int]
    paired: int = 0
    wanted: int = 0
    given: int = 0


class RowJudge:
    """Takes the public outputs sample by sample. The reference may have more rows than fit."""

    def __init__(self, model: Model) -> None:
        public = model.public_outputs
        self._ports = [model.outputs[index] for index in public]
        self._tallies: dict[int, _Tally] = {}
        for index, port in enumerate(self._ports):
            if port.rows:
                self._tallies.setdefault(public.index(port.rows.count), _Tally([]))
                self._tallies[public.index(port.rows.count)].members.append(index)

    @property
    def judged(self) -> set[int]:
        """The outputs that only this judge can make sense of."""
        return {i for count, tally in self._tallies.items() for i in (count, *tally.members)}

    def add(
        self, want: Sequence[Array], got: Sequence[Array], *, keep_order: bool = False
    ) -> tuple[list[Array], list[Array]]:
        """Both sides in the ports' shapes, with only the rows that pair, in the same places.

        With `keep_order`, they are as they came if the reference's rows fit.
        """
        want, got = list(want), list(got)
        for count, tally in self._tallies.items():
            ports = [self._ports[index] for index in tally.members]
            wants, gots = (
                [_table(self._ports[i], side[i], side[count].item()) for i in tally.members]
                for side in (want, got)
            )
            room = len(_table(ports[0], got[tally.members[0]], math.prod(ports[0].shape)))
            chosen, places = _pairs(_likeness(ports, wants, gots))
            tally.paired += len(chosen)
            tally.wanted += min(len(wants[0]), room)
            tally.given += len(gots[0])
            if not keep_order or len(wants[0]) > room:
                wants, gots = [x[chosen] for x in wants], [x[places] for x in gots]
            for index, port, wanted, given in zip(tally.members, ports, wants, gots, strict=True):
                want[index], got[index] = _padded(port, wanted), _padded(port, given)
            want[count] = np.minimum(want[count], room)
        return want, got

    def findings(self, standard: Standard) -> list[Finding]:
        """The share that pairs, of the wanted or the given rows, whichever are more."""
        found = []
        for tally in self._tallies.values():
            if rows := max(tally.wanted, tally.given):
                misses = max(rows - tally.paired - standard.forgiven, 0) / rows
                sqnr = RIGHT.sqnr + 20 * math.log10(_RIGHT_MISSES / misses) if misses else BEST
                name = self._ports[tally.members[0]].name
                found.append(Finding(name, "", sqnr, tally.paired / rows))
        return found
