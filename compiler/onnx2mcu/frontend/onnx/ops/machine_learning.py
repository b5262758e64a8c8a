"""The operators of ai.onnx.ml that scikit-learn's linear models and networks come with."""

import math

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.formulas import add, div, equal, less, mul, square, sub
from onnx2mcu.frontend.onnx.ops.indexing import gather
from onnx2mcu.frontend.onnx.ops.layers import dense
from onnx2mcu.frontend.onnx.ops.normalization import divide_unless_zero
from onnx2mcu.frontend.onnx.ops.reductions import l1_norm, l2_norm, reduce
from onnx2mcu.frontend.onnx.registry import ML, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import ArgReduce, Softmax
from onnx2mcu.ir.types import FLOAT, INT64

_NEARLY_ZERO = 1e-7


def _features(node: OnnxNode) -> Tensor:
    x = node.input(0, 1)
    require(x.size, f"the input of shape {list(x.shape)} has a size of zero")
    return node.builder.cast(x, FLOAT)


def _per_feature(values: Tensor, what: str, x: Tensor) -> Tensor:
    require(
        values.size in (1, x.shape[-1]),
        f"{what} has {values.size} values, but needs 1 or one for each of {x.shape[-1]} features",
    )
    return values


@lowers("Scaler", domain=ML)
def _scaler(node: OnnxNode) -> Tensor:
    x = _features(node)
    offset, scale = (
        _per_feature(node.stored_weights(name), name, x)
        if name in node.attributes
        else constant(default, FLOAT)
        for name, default in (("offset", 0), ("scale", 1))
    )
    return node.builder.map(lambda value, o, s: mul(sub(value, o), s), x, offset, scale)


@lowers("Normalizer", domain=ML)
def _normalizer(node: OnnxNode) -> Tensor:
    builder, x = node.builder, _features(node)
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


@lowers("Imputer", domain=ML, note="Floats")
def _imputer(node: OnnxNode) -> Tensor:
    x, name = node.input(0, 1), "imputed_value_floats"
    require(x.dtype == FLOAT, f"only floats can be imputed, not {x.dtype.name}")
    missing = node.number("replaced_value_float", 0, finite=False)

    def formula(value: Expr, fill: Expr) -> Expr:
        if math.isnan(missing):
            return where(equal(value, value), value, fill)
        return where(equal(value, missing), fill, value)

    return node.builder.map(formula, x, _per_feature(node.stored_weights(name), name, x))


def _linear_scores(node: OnnxNode) -> Tensor:
    """[samples, scores]."""
    builder, x = node.builder, _features(node)
    require(x.rank <= 2, f"the input must be [samples, features], not shape {list(x.shape)}")
    weights, bias = node.stored_weights("coefficients"), node.stored_weights("intercepts")
    count, rest = divmod(weights.size, x.shape[-1])
    require(
        count and not rest and bias.size in (0, count),
        f"{weights.size} coefficients and {bias.size} intercepts do not fit "
        f"the input's {x.shape[-1]} features",
    )
    weights = builder.reshape(weights, (count, x.shape[-1]))
    return dense(builder, builder.with_rank(x, 2), weights, bias.data if bias.size else None)


def _probit(p: Expr) -> Expr:
    """By Winitzki's approximation of the inverse error function, which ONNX Runtime uses."""
    a, x = 0.147, sub(mul(p, 2), 1)
    logarithm = call("log", mul(sub(1, x), add(1, x)))
    middle = add(mul(logarithm, 0.5), 2 / (math.pi * a))
    root = sub(call("sqrt", sub(square(middle), div(logarithm, a))), middle)
    return mul(mul(call("sign", x), call("sqrt", root)), math.sqrt(2))


def _post_transform(node: OnnxNode) -> str:
    return node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")


def _transformed(node: OnnxNode, scores: Tensor) -> Tensor:
    builder, transform = node.builder, _post_transform(node)
    if transform == "PROBIT":
        return builder.map(_probit, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return builder.apply("sigmoid", scores)
    if transform == "SOFTMAX_ZERO":
        scores = builder.map(
            lambda s: where(less(_NEARLY_ZERO, call("abs", s)), s, -math.inf), scores
        )
    return builder.add(Softmax(1), scores)


@lowers("LinearRegressor", domain=ML)
def _linear_regressor(node: OnnxNode) -> Tensor:
    scores, targets = _linear_scores(node), node.integer("targets", 1)
    require(
        targets == scores.shape[1],
        f"targets is {targets}, but the coefficients give {scores.shape[1]}",
    )
    return _transformed(node, scores)


def _require_numeric_labels(node: OnnxNode) -> None:
    require(
        not node.strings("classlabels_strings"),
        "its class labels are strings, which are not supported. Train with integer labels "
        "(scikit-learn's LabelEncoder makes them)",
    )


@lowers("LinearClassifier", domain=ML, note="Integer labels")
def _linear_classifier(node: OnnxNode) -> list[Tensor]:
    _require_numeric_labels(node)
    builder, scores, labels = node.builder, _linear_scores(node), node.ints("classlabels_ints", [])
    samples, count = scores.shape
    if count > 1:
        require(len(labels) == count, f"it has {len(labels)} labels for {count} classes")
        best = builder.reshape(builder.add(ArgReduce(1), scores), (samples,))
        return [gather(builder, constant(labels, INT64), 0, best), _transformed(node, scores)]
    no, yes = (constant(label, INT64) for label in (labels if len(labels) == 2 else (0, 1)))
    label = builder.map(lambda score, a, b: where(less(0, score), a, b), scores, yes, no)
    if len(labels) == 2:
        # As ONNX Runtime makes two scores of one.
        require(_post_transform(node) != "PROBIT", "PROBIT needs a score for each class")
        if _post_transform(node) == "LOGISTIC":
            scores = builder.apply("sigmoid", scores)
        scores = builder.concat([builder.map(lambda score: sub(1, score), scores), scores], 1)
    else:
        scores = _transformed(node, scores)
    return [builder.reshape(label, (samples,)), scores]


@lowers("ArrayFeatureExtractor", domain=ML)
def _array_feature_extractor(node: OnnxNode) -> Tensor:
    builder, x, indices = node.builder, node.input(0, 1), node.input(1)
    x = builder.with_rank(x, max(x.rank, 2))
    return gather(builder, x, x.rank - 1, builder.reshape(indices, (indices.size,)))


@lowers("ZipMap", domain=ML, note="Dropped: its input is the output")
def _zip_map(node: OnnxNode) -> Tensor:
    x = node.input(0, 1)
    count = len(node.ints("classlabels_int64s", []) or node.strings("classlabels_strings"))
    require(count == x.shape[-1], f"it has {count} labels for {x.shape[-1]} scores")
    return node.builder.with_rank(x, max(x.rank, 2))
