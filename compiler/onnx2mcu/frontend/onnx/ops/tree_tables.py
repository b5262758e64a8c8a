"""Reads the two forms in which ai.onnx.ml lists an ensemble's trees."""

from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import InputError, require
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.branches import MEMBER, MODES, Branches
from onnx2mcu.frontend.onnx.protos import quoted
from onnx2mcu.ir.types import INT64, Array

_LEAF = -1
_MODE_NUMBERS = {"LEAF": _LEAF} | {name: number for number, name in enumerate(MODES[:MEMBER])}


@dataclass(frozen=True)
class Ensemble:
    branches: Branches
    roots: Array
    leaf_count: int
    leaves: Array
    """Each vote's leaf. A leaf may have any number of votes."""
    targets: Array
    weights: Array


def _columns(node: OnnxNode, count: int, *names: str) -> list[Array]:
    columns = [np.array(node.ints(name, []), INT64) for name in names]
    for name, column in zip(names, columns, strict=True):
        require(len(column) == count, f"{name} has {len(column)} values, but needs {count}")
    return columns


def _nan_is_true(node: OnnxNode, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _columns(node, count, name)[0] != 0 if node.ints(name, []) else np.zeros(count, bool)


def floats(node: OnnxNode, name: str) -> Array:
    """float64 from a list, or from the tensor that may stand for it."""
    if f"{name}_as_tensor" in node.attributes:
        return node.doubles(f"{name}_as_tensor")
    return np.array(node.numbers(name, finite=False), np.float64)


def _positions(known: Array, wanted: Array) -> Array:
    """Where each [tree, node] pair of `wanted` stands in `known`."""
    pairs = np.concatenate([known, wanted])
    trees, nodes = (np.unique(column, return_inverse=True)[1] for column in pairs.T)
    codes = np.unique(trees * len(pairs) + nodes, return_inverse=True)[1]
    places = np.full(len(pairs), -1)
    places[codes[: len(known)]] = np.arange(len(known))
    require((places >= 0).sum() == len(known), "two nodes of one tree have the same id")
    found = places[codes[len(known) :]]
    for tree, missing in wanted[found < 0][:1]:
        raise InputError(f"tree {tree} has no node {missing}, but it is referred to")
    return found


def by_ids(node: OnnxNode, voter: str) -> Ensemble:
    """Nodes with ids, leaves among them. `voter` starts the names of the votes' attributes."""
    thresholds, weights = floats(node, "nodes_values"), floats(node, f"{voter}_weights")
    names, count = node.strings("nodes_modes"), len(thresholds)
    require(count and len(names) == count, f"it has {len(names)} nodes_modes for {count} nodes")
    for name in set(names) - _MODE_NUMBERS.keys():
        raise InputError(f"mode {quoted(name)} must be one of {', '.join(_MODE_NUMBERS)}")
    modes = np.array([_MODE_NUMBERS[name] for name in names])
    parts = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    trees, ids, features, *ends = _columns(node, count, *(f"nodes_{part}" for part in parts))
    *voters, targets = _columns(node, len(weights), *(f"{voter}_{x}" for x in (*parts[:2], "ids")))
    is_branch = modes != _LEAF
    links = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    wanted = [*(np.stack([trees, end], 1)[is_branch] for end in ends), np.stack(voters, 1)]
    found = links[_positions(np.stack([trees, ids], 1), np.concatenate(wanted))]
    children, votes = np.split(found, [2 * is_branch.sum()])
    columns = features, modes, thresholds, _nan_is_true(node, count)
    features, modes, thresholds, nan_is_true = (column[is_branch] for column in columns)
    branches = Branches(features, modes, thresholds, nan_is_true, children.reshape(2, -1).T)
    roots = links[np.sort(np.unique(trees, return_index=True)[1])]
    kept = votes < 0  # Old exporters give branches weights too, which never count.
    return Ensemble(branches, roots, count - len(modes), ~votes[kept], targets[kept], weights[kept])


def by_positions(node: OnnxNode) -> Ensemble:
    """TreeEnsemble's form: branches and leaves in lists of their own."""
    thresholds, weights = node.doubles("nodes_splits"), node.doubles("leaf_weights")
    modes, count = node.array("nodes_modes").ravel(), len(thresholds)
    require(
        len(modes) == count and np.isin(modes, range(len(MODES))).all(),
        f"nodes_modes needs a value from 0 to {MEMBER} for each of {count} nodes",
    )
    (features,), (targets,) = (
        _columns(node, count, "nodes_featureids"),
        _columns(node, len(weights), "leaf_targetids"),
    )
    children = []
    for side in ("true", "false"):
        ids, is_leaf = _columns(node, count, f"nodes_{side}nodeids", f"nodes_{side}leafs")
        require(
            np.all((ids >= 0) & (ids < np.where(is_leaf, len(weights), count))),
            f"nodes_{side}nodeids refers to a node or a leaf that does not exist",
        )
        children.append(np.where(is_leaf, ~ids, ids))
    roots = np.array(node.ints("tree_roots"), INT64)
    require(
        roots.size and np.all((roots >= 0) & (roots < count)),
        f"tree_roots must name some of the {count} nodes",
    )
    members = _members(node, int(np.sum(modes == MEMBER)))
    nan_is_true = _nan_is_true(node, count)
    branches = Branches(features, modes, thresholds, nan_is_true, np.stack(children, 1), members)
    return Ensemble(branches, roots, len(weights), np.arange(len(weights)), targets, weights)


def _members(node: OnnxNode, count: int) -> list[Array]:
    if not count:
        return []
    values = node.doubles("membership_values")
    sets = [part for part in np.split(values, np.flatnonzero(np.isnan(values)) + 1) if part.size]
    require(len(sets) == count, f"membership_values has {len(sets)} sets for {count} branches")
    return [part[~np.isnan(part)] for part in sets]
