"""The operators of ai.onnx.ml that scikit-learn's linear models and networks come with."""

import math

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.node import OnnxNode, Value
from onnx2mcu.frontend.onnx.ops.estimators import (
    ClassLabels,
    feature_rows,
    features,
    post_transform,
    transformed,
)
from onnx2mcu.frontend.onnx.ops.formulas import equal, less, mul, sub
from onnx2mcu.frontend.onnx.ops.indexing import gather
from onnx2mcu.frontend.onnx.ops.layers import dense
from onnx2mcu.frontend.onnx.ops.normalization import divide_unless_zero
from onnx2mcu.frontend.onnx.ops.reductions import l1_norm, l2_norm, reduce
from onnx2mcu.frontend.onnx.registry import ML, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, cast, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT, INT64


def _per_feature(values: Tensor, what: str, x: Tensor) -> Tensor:
    require(
        values.size in (1, x.shape[-1]),
        f"{what} has {values.size} values, but needs 1 or one for each of {x.shape[-1]} features",
    )
    return values


@lowers("Scaler", domain=ML)
def _scaler(node: OnnxNode) -> Tensor:
    x = features(node)
    offset, scale = (
        _per_feature(node.stored_weights(name), name, x)
        if name in node.attributes
        else constant(default, FLOAT)
        for name, default in (("offset", 0), ("scale", 1))
    )
    return node.builder.map(lambda value, o, s: mul(sub(value, o), s), x, offset, scale)


@lowers("Normalizer", domain=ML)
def _normalizer(node: OnnxNode) -> Tensor:
    builder, x = node.builder, features(node)
    kind, axes = node.choice("norm", "MAX", "L1", "L2"), [x.rank - 1]
    if kind == "MAX":
        norm = reduce("max", builder, x, axes)
    else:
        norm = (l1_norm if kind == "L1" else l2_norm)(builder, x, axes)
    return builder.map(divide_unless_zero, x, norm)


@lowers("Binarizer", domain=ML)
def _binarizer(node: OnnxNode) -> Tensor:
    x, threshold = node.input(0), node.number("threshold", 0)
    return node.builder.map(lambda value: cast(less(threshold, cast(value, FLOAT)), x.dtype), x)


@lowers("Imputer", domain=ML)
def _imputer(node: OnnxNode) -> Tensor:
    x = node.input(0, 1)
    if x.dtype == FLOAT:
        fills = node.stored_weights("imputed_value_floats")
        missing = node.number("replaced_value_float", 0, finite=False)
    else:
        fills = node.builder.cast(constant(node.ints("imputed_value_int64s"), INT64), x.dtype)
        missing = node.integer("replaced_value_int64", 0)

    def formula(value: Expr, fill: Expr) -> Expr:
        if math.isnan(missing):
            return where(equal(value, value), value, fill)
        return where(equal(cast(value, FLOAT if x.dtype == FLOAT else INT64), missing), fill, value)

    return node.builder.map(formula, x, _per_feature(fills, "the list of imputed values", x))


def _linear_scores(node: OnnxNode) -> Tensor:
    """[samples, scores]."""
    builder, x = node.builder, feature_rows(node)
    weights, bias = node.stored_weights("coefficients"), node.stored_weights("intercepts")
    count, rest = divmod(weights.size, x.shape[-1])
    require(
        count and not rest and bias.size in (0, count),
        f"{weights.size} coefficients and {bias.size} intercepts do not fit "
        f"the input's {x.shape[-1]} features",
    )
    weights = builder.reshape(weights, (count, x.shape[-1]))
    return dense(builder, x, weights, bias.data if bias.size else None)


@lowers("LinearRegressor", domain=ML)
def _linear_regressor(node: OnnxNode) -> Tensor:
    scores, targets = _linear_scores(node), node.integer("targets", 1)
    require(
        targets == scores.shape[1],
        f"targets is {targets}, but the coefficients give {scores.shape[1]}",
    )
    return transformed(node.builder, scores, post_transform(node))


@lowers("LinearClassifier", domain=ML)
def _linear_classifier(node: OnnxNode) -> list[Value]:
    builder, scores, labels = node.builder, _linear_scores(node), ClassLabels.of(node)
    transform = post_transform(node)
    if scores.shape[1] > 1:
        return labels.results(labels.of_best(scores), transformed(builder, scores, transform))
    if labels.count != 2:
        labels = ClassLabels(builder, np.arange(2), ("0", "1") if labels.names else ())
        return labels.results(
            labels.second_above(scores, 0), transformed(builder, scores, transform)
        )
    # As ONNX Runtime makes two scores of one.
    require(transform != "PROBIT", "PROBIT needs a score for each class")
    second = builder.apply("sigmoid", scores) if transform == "LOGISTIC" else scores
    both = builder.concat([builder.map(lambda score: sub(1, score), second), second], 1)
    return labels.results(labels.second_above(scores, 0), both)


@lowers("ArrayFeatureExtractor", domain=ML)
def _array_feature_extractor(node: OnnxNode) -> Tensor:
    builder, x, indices = node.builder, node.input(0, 1), node.input(1)
    x = builder.with_rank(x, max(x.rank, 2))
    return gather(builder, x, x.rank - 1, builder.reshape(indices, (indices.size,)))


@lowers("ZipMap", domain=ML, note="Dropped: its input is the output")
def _zip_map(node: OnnxNode) -> Tensor:
    x = node.input(0, 1)
    labels = ClassLabels.of(node)
    require(labels.count == x.shape[-1], f"it has {labels.count} labels for {x.shape[-1]} scores")
    return labels.named(node.builder.with_rank(x, max(x.rank, 2)))
