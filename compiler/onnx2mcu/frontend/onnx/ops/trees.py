"""Tree ensembles, as scikit-learn, XGBoost and LightGBM are exported."""

from dataclasses import replace

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, Value
from onnx2mcu.frontend.onnx.ops import estimators, tree_tables
from onnx2mcu.frontend.onnx.ops.branches import splits_of
from onnx2mcu.frontend.onnx.ops.formulas import add, div, less, mul, sub
from onnx2mcu.frontend.onnx.ops.reductions import Kind, reduce
from onnx2mcu.frontend.onnx.ops.tree_tables import Ensemble
from onnx2mcu.frontend.onnx.registry import ML, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import call, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.forest import Forest, over_leaves
from onnx2mcu.ir.types import FLOAT, INT64, Array

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""Both in the order of TreeEnsemble's numbers."""


def _forest(trees: Ensemble, targets: int) -> Forest:
    require(
        np.all((trees.targets >= 0) & (trees.targets < targets)),
        f"a leaf votes for a class or target that is not one of the {targets}",
    )
    splits, voted = splits_of(trees.branches), trees.targets
    ends = []
    for combine in (np.fmin, np.fmax):
        by_leaf = np.full(trees.leaf_count, np.nan)
        combine.at(by_leaf, trees.leaves, voted)
        ends.append(np.nan_to_num(over_leaves(combine, by_leaf, splits.children, trees.roots)))
    # Boosting has trees for each class, whose leaves need only one number.
    is_narrow = np.array_equal(ends[0], ends[1])
    firsts = ends[0].astype(INT64) * is_narrow
    shape = (trees.leaf_count, 1 if is_narrow else targets)
    check_shape(shape)
    leaves = np.zeros(shape, FLOAT)
    np.add.at(leaves, (trees.leaves, voted * (not is_narrow)), trees.weights.astype(FLOAT))
    require(np.isfinite(leaves).all(), "a leaf's weight is NaN or infinite: check the training")
    tests = splits.features, splits.limits, splits.nan_is_low, splits.children
    return Forest(*tests, trees.roots, leaves, firsts, targets)


def _sums(node: OnnxNode, trees: Ensemble, targets: int) -> Tensor:
    x, forest = estimators.feature_rows(node), _forest(trees, targets)
    node.parameters.update(map(constant, (forest.limits, forest.leaves)))
    return node.builder.add(forest, x)


def _by_tree(node: OnnxNode, trees: Ensemble, targets: int) -> Tensor:
    """[samples, trees, targets]."""
    x, forest, count = estimators.feature_rows(node), _forest(trees, targets), len(trees.roots)
    apart = replace(
        forest, firsts=forest.firsts + np.arange(count) * targets, targets=count * targets
    )
    return node.builder.reshape(node.builder.add(apart, x), (x.shape[0], count, targets))


def _extremes(node: OnnxNode, trees: Ensemble, targets: int, kind: Kind) -> Tensor:
    """Of the votes that are cast. A target that gets none is 0."""
    builder, neutral = node.builder, np.inf if kind == "min" else -np.inf
    counts = _by_tree(node, replace(trees, weights=np.ones_like(trees.weights)), targets)
    votes = builder.map(
        lambda vote, count: where(less(0, count), vote, neutral),
        _by_tree(node, trees, targets),
        counts,
    )
    best = builder.reshape(reduce(kind, builder, votes, [1]), (counts.shape[0], targets))
    return builder.map(lambda value: where(call("equal", value, neutral), 0, value), best)


def _aggregated(node: OnnxNode, trees: Ensemble, aggregate: str) -> Tensor:
    targets = node.integer("n_targets", least=1)
    check_shape([targets])
    if aggregate in ("MIN", "MAX"):
        return _extremes(node, trees, targets, "min" if aggregate == "MIN" else "max")
    sums = _sums(node, trees, targets)
    if aggregate == "SUM":
        return sums
    return node.builder.map(lambda total: div(total, len(trees.roots)), sums)


def _base_values(node: OnnxNode, *counts: int) -> Array:
    base = tree_tables.floats(node, "base_values").astype(FLOAT)
    require(
        len(base) in (0, *counts) and np.isfinite(base).all(),
        f"base_values must be {counts[-1]} finite numbers, not {base[:8].tolist()}",
    )
    return base


def _raised(node: OnnxNode, sums: Tensor, base: Array) -> Tensor:
    return node.builder.map(add, sums, constant(base, FLOAT)) if base.any() else sums


@lowers("TreeEnsembleRegressor", domain=ML)
def _regressor(node: OnnxNode) -> Tensor:
    aggregate = node.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    sums = _aggregated(node, tree_tables.by_ids(node, "target"), aggregate)
    scores = _raised(node, sums, _base_values(node, sums.shape[1]))
    return estimators.transformed(node.builder, scores, estimators.post_transform(node))


def _numbered(node: OnnxNode, name: str, choices: tuple[str, ...], default: int) -> str:
    number = node.integer(name, default)
    require(0 <= number < len(choices), f"{name} is {number}, not from 0 to {len(choices) - 1}")
    return choices[number]


@lowers("TreeEnsemble", domain=ML)
def _ensemble(node: OnnxNode) -> Tensor:
    aggregate = _numbered(node, "aggregate_function", _AGGREGATES, 1)
    sums = _aggregated(node, tree_tables.by_positions(node), aggregate)
    transform = _numbered(node, "post_transform", _TRANSFORMS, 0)
    return estimators.transformed(node.builder, sums, transform)


@lowers("TreeEnsembleClassifier", domain=ML)
def _classifier(node: OnnxNode) -> list[Value]:
    trees, labels = tree_tables.by_ids(node, "class"), estimators.ClassLabels.of(node)
    require(labels.count > 1, "it needs at least two class labels")
    if labels.count == 2:
        return (_two_scores if trees.targets.any() else _one_score)(node, trees, labels)
    scores = _raised(node, _sums(node, trees, labels.count), _base_values(node, labels.count))
    transform = estimators.post_transform(node)
    return labels.results(
        labels.of_best(scores), estimators.transformed(node.builder, scores, transform)
    )


def _majority(trees: Ensemble) -> float:
    """The probability above which the second class wins.

    Trees with pure leaves often tie, and then ONNX Runtime's float32 sum lies on one side of 0.5.
    """
    shares = np.unique(trees.weights[trees.weights != 0])
    if len(shares) != 1:
        return 0.5
    losing = np.sum(np.cumsum(np.full(len(trees.roots), shares[0], FLOAT)) <= 0.5)
    return float((losing + 0.5) * shares[0])


def _one_score(node: OnnxNode, trees: Ensemble, labels: estimators.ClassLabels) -> list[Value]:
    """As exporters write two classes: all votes are for class 0, and speak for class 1."""
    builder, base, transform = (
        node.builder,
        _base_values(node, 1, 2),
        estimators.post_transform(node),
    )
    score = _raised(node, _sums(node, trees, 1), base[:1])
    is_probability = bool(np.all(trees.weights >= 0))
    threshold = (0.5 if base[:1].any() else _majority(trees)) if is_probability else 0
    label = labels.second_above(score, threshold)
    if len(base) == 2:
        scores = builder.pad(score, (0, 0), (0, 1))
        return labels.results(label, estimators.transformed(builder, scores, transform))
    require(transform != "PROBIT", "PROBIT needs a score for each class")
    if is_probability and transform != "LOGISTIC":
        scores = builder.concat([builder.map(lambda p: sub(1, p), score), score], 1)
        return labels.results(label, scores)
    return labels.results(label, estimators.opposed(builder, score, transform == "LOGISTIC"))


def _two_scores(node: OnnxNode, trees: Ensemble, labels: estimators.ClassLabels) -> list[Value]:
    """Two classes with votes for class 1, by ONNX Runtime's rules. ONNX states none."""
    builder, base, is_voted = node.builder, _base_values(node, 1, 2), not trees.targets.all()
    scores, is_probability = _sums(node, trees, 2), np.all(trees.weights >= 0)
    if len(base) == 2:
        margin = _raised(node, builder.slice(scores, {1: range(1)}), base[1:])
        scores = builder.map(mul, margin, constant([-1 if is_voted else 0, 1], FLOAT))
    elif is_voted:
        scores = _raised(node, scores, np.append(base, [0] * (2 - len(base))))
    second = builder.slice(scores, {1: range(1, 2)})
    if is_voted:
        node.notice(
            "with votes for both of two classes, the label is ONNX Runtime's: 1 where the second "
            "score is above 0, and otherwise 0"
        )
    label = (labels.by_position if is_voted else labels).second_above(
        second, 0.5 if is_probability and not is_voted else 0
    )
    transform = estimators.post_transform(node)
    return labels.results(label, estimators.transformed(builder, scores, transform))
