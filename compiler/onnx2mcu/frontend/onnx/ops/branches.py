"""ONNX's seven kinds of branch as the IR's one: a feature's ordinal is at most a limit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir.ops.forest import ordinals
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array

MODES = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))
_BELOW_ALL = int(ordinals(np.array(-np.inf))) - 1


@dataclass(frozen=True)
class Branches:
    """Links are as in `ir.ops.Forest`."""

    features: Array
    modes: Array
    thresholds: Array
    """float64, which holds any of the file's types."""
    nan_is_true: Array
    children: Array
    """[branches, 2]: the link where the test holds, and the link where it does not."""
    members: Sequence[Array] = ()
    """For each MEMBER branch in turn."""


@dataclass(frozen=True)
class Splits:
    """The fields of `ir.ops.Forest`. Branch i starts at split i."""

    features: Array
    limits: Array
    nan_is_low: Array
    children: Array


def _nearest(thresholds: Array) -> tuple[Array, Array]:
    """The ordinals of the last float32 below each threshold, and of the last that is not above."""
    rounded = thresholds.astype(FLOAT)
    own = np.where(np.isnan(thresholds), _BELOW_ALL, ordinals(rounded))
    return own - (rounded >= thresholds), own - (rounded > thresholds)


def splits_of(branches: Branches) -> Splits:
    modes = branches.modes
    below, at_most = _nearest(branches.thresholds)
    limits = np.where(np.isin(modes, (LT, GTE)), below, at_most)
    # NaN differs from everything, and nothing is above it.
    is_flipped = np.isin(modes, (GTE, GT)) & ~np.isnan(branches.thresholds) | (modes == NEQ)
    splits = Splits(
        branches.features,
        limits.astype(INT32),
        (branches.nan_is_true | (modes == NEQ)) ^ is_flipped,
        np.where(is_flipped[:, None], branches.children[:, ::-1], branches.children),
    )
    sets = {int(i): branches.thresholds[i : i + 1] for i in np.flatnonzero(modes >= EQ)}
    sets.update(zip(np.flatnonzero(modes == MEMBER).tolist(), branches.members, strict=True))
    return _with_searches(splits, sets) if sets else splits


def _with_searches(splits: Splits, sets: dict[int, Array]) -> Splits:
    """Each of these splits is to go low for the members of a set. It becomes a binary search."""
    columns = splits.features, splits.limits, splits.nan_is_low, *splits.children.T
    rows: list[list[int]] = np.stack(columns, 1).astype(INT64).tolist()

    def search(own: Sequence[int], edges: Sequence[int], start: int, stop: int) -> int:
        """The link for a value that is above edges[:start], and not above edges[stop:]."""
        feature, _, nan_is_member, member, stranger = own
        if start == stop:
            return member if start % 2 else stranger
        middle = (start + stop) // 2
        links = search(own, edges, start, middle), search(own, edges, middle + 1, stop)
        # NaN ends up above all edges, or just past the first.
        rows.append([feature, edges[middle], nan_is_member and middle > 0, *links])
        return len(rows) - 1

    for split, values in sets.items():
        members = np.unique(_nearest(values)[1])
        if members.size:
            edges = np.stack([members - 1, members], 1).ravel().tolist()
            search(rows[split], edges, 0, len(edges))
            rows[split] = rows.pop()
        else:
            rows[split][1] = _BELOW_ALL
    table = np.array(rows, INT64)
    return Splits(table[:, 0], table[:, 1].astype(INT32), table[:, 2] != 0, table[:, 3:])
