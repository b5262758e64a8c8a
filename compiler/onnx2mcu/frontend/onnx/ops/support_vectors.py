"""Support vector machines, and the distances that they share with nearest neighbours."""

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.limits import check_shape
from onnx2mcu.frontend.onnx.node import OnnxNode, Value
from onnx2mcu.frontend.onnx.ops import estimators
from onnx2mcu.frontend.onnx.ops.coupling import coupled_probabilities
from onnx2mcu.frontend.onnx.ops.formulas import add, less, mul, scale_and_shift, square, sub
from onnx2mcu.frontend.onnx.ops.layers import dense
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.frontend.onnx.registry import MICROSOFT, ML, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, cast, clamp, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.types import FLOAT, INT32, Array

_LEAST_PROBABILITY = 1e-7


def _squared_distances(builder: OnnxBuilder, x: Tensor, points: Tensor) -> Tensor:
    """[samples, points]. From differences: |x|^2 - 2xp + |p|^2 loses digits far from zero."""
    body = builder.for_body()
    rows, point = body.input(*x.type), body.input(points.shape[1:], FLOAT)
    total = reduce("sum", body, body.map(lambda a, b: square(sub(a, b)), rows, point), [1])
    _, distances = builder.add_all(Scan(body.graph(rows, total), 1), x, points)
    return builder.transpose(builder.reshape(distances, distances.shape[:2]), (1, 0))


@lowers("CDist", domain=MICROSOFT)
def _cdist(node: OnnxNode) -> Tensor:
    x, points = node.input(0), node.weights(1, "the points")
    require(
        x.rank == points.rank == 2 and x.shape[1] == points.shape[1] and x.size and points.size,
        f"shapes {list(x.shape)} and {list(points.shape)} must be rows of one length",
    )
    require(x.dtype == points.dtype == FLOAT, "its inputs must be floats")
    squares = _squared_distances(node.builder, x, points)
    is_root = node.choice("metric", "sqeuclidean", "euclidean") == "euclidean"
    return node.builder.apply("sqrt", squares) if is_root else squares


def _matrix(node: OnnxNode, name: str, *shape: int) -> Array:
    values = np.asarray(node.stored_weights(name).data)
    require(
        values.size == np.prod(shape, dtype=float),
        f"{name} has {values.size} values, but needs {' by '.join(map(str, shape))}",
    )
    return values.reshape(shape)


def _is_linear(node: OnnxNode) -> bool:
    return node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID") == "LINEAR"


def _kernel_values(node: OnnxNode, x: Tensor, vectors: Array) -> Tensor:
    """[samples, vectors], for a kernel that is not linear."""
    builder, kind = node.builder, node.string("kernel_type")
    parameters = node.numbers("kernel_params") or [0, 0, 0]
    require(len(parameters) == 3, f"kernel_params {parameters[:4]} must be gamma, coef0 and degree")
    gamma, offset, degree = parameters
    if kind == "RBF":
        squares = _squared_distances(builder, x, constant(vectors))
        return builder.map(lambda value: call("exp", mul(value, -gamma)), squares)

    def formula(product: Expr) -> Expr:
        base = scale_and_shift(product, gamma, offset)
        if kind == "SIGMOID":
            return call("tanh", base)
        quick = {2.0: square(base), 3.0: mul(square(base), base)}
        return quick.get(degree) or call("pow", base, degree)

    return builder.map(formula, dense(builder, x, constant(vectors)))


@lowers("SVMRegressor", domain=ML)
def _regressor(node: OnnxNode) -> Tensor:
    builder, x, count = node.builder, estimators.feature_rows(node), node.integer("n_supports", 0)
    weights = _matrix(node, "coefficients", 1, count or x.shape[1])
    if count:
        vectors = _matrix(node, "support_vectors", count, x.shape[1])
        if _is_linear(node):
            weights = weights.astype(np.float64) @ vectors
        else:
            x = _kernel_values(node, x, vectors)
    score = dense(builder, x, constant(weights, FLOAT), _matrix(node, "rho", 1))
    # ONNX Runtime applies no post_transform here.
    if node.flag("one_class"):
        return builder.map(lambda value: where(less(0, value), 1, -1), score)
    return score


def _margins(node: OnnxNode, x: Tensor, sizes: list[int]) -> Tensor:
    """[samples, pairs of classes]: above 0 where the first of the pair wins."""
    builder, classes, count = node.builder, len(sizes), sum(sizes)
    vectors = _matrix(node, "support_vectors", count, x.shape[1])
    weights = _matrix(node, "coefficients", classes - 1, count)
    first, second = np.triu_indices(classes, 1)
    offsets, cuts = _matrix(node, "rho", len(first)), np.cumsum(sizes)[:-1]
    # Each class's vectors give one part of the margin against each other class.
    blocks = np.split(weights, cuts, axis=1)
    halves = first * (classes - 1) + second - 1, second * (classes - 1) + first
    if _is_linear(node):
        check_shape((classes, classes, x.shape[1]))
        pairs = zip(blocks, np.split(vectors.astype(np.float64), cuts), strict=True)
        planes = np.concatenate([block @ own for block, own in pairs])
        return dense(builder, x, constant(planes[halves[0]] + planes[halves[1]], FLOAT), offsets)
    values = _kernel_values(node, x, vectors)
    if classes == 2:
        return dense(builder, values, constant(weights), offsets)
    nothing = builder.filled((x.shape[0], classes - 1), 0, FLOAT)
    parts = [
        dense(builder, own, constant(block)) if own.size else nothing
        for block, own in zip(blocks, builder.split(values, 1, sizes), strict=True)
    ]
    joined = builder.concat(parts, 1)
    terms = (builder.take(joined, 1, half) for half in halves)
    return builder.map(lambda a, b, c: add(add(a, b), c), *terms, constant(offsets))


def _pair_table(classes: int) -> Array:
    """[classes, classes]: the number of each pair. The diagonal repeats pair 0."""
    table = np.zeros((classes, classes), INT32)
    table[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    return table + table.T


def _sides(classes: int) -> Array:
    """1 where the row's class is the first of the pair, and -1 where it is the second."""
    return np.asarray(np.sign(np.arange(classes) - np.arange(classes)[:, None]))


def _votes(builder: OnnxBuilder, margins: Tensor, classes: int) -> Tensor:
    """[samples, classes]: wins less losses."""
    won = builder.map(lambda margin: sub(mul(cast(less(0, margin), INT32), 2), 1), margins)
    games = builder.take(won, 1, _pair_table(classes))
    results = builder.map(mul, games, constant(_sides(classes), INT32))
    return builder.reshape(reduce("sum", builder, results, [2]), (margins.shape[0], classes))


def _probabilities(node: OnnxNode, margins: Tensor, classes: int) -> Tensor:
    builder, sides = node.builder, _sides(classes)
    slopes, shifts = (constant(_matrix(node, f"prob_{x}", margins.shape[1])) for x in "ab")

    def chance(margin: Expr, slope: Expr, shift: Expr) -> Expr:
        plain = call("sigmoid", call("neg", scale_and_shift(margin, slope, shift)))
        return clamp(plain, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)

    firsts = builder.take(builder.map(chance, margins, slopes, shifts), 1, _pair_table(classes))
    beats = builder.map(scale_and_shift, firsts, constant(sides, FLOAT), constant(sides < 0, FLOAT))
    return coupled_probabilities(builder, beats)


@lowers("SVMClassifier", domain=ML, note="With support vectors, as scikit-learn's is exported")
def _classifier(node: OnnxNode) -> list[Value]:
    builder, labels, x = (
        node.builder,
        estimators.ClassLabels.of(node),
        estimators.feature_rows(node),
    )
    sizes, transform = node.ints("vectors_per_class", []), estimators.post_transform(node)
    require(
        len(sizes) == labels.count > 1 and min(sizes) >= 0 and sum(sizes),
        f"vectors_per_class {sizes[:8]} must count the support vectors of each of two or more "
        "classes. Export a linear model without them as LinearClassifier",
    )
    check_shape((labels.count, labels.count))
    scores = _margins(node, x, sizes)
    label = labels.of_best(_votes(builder, scores, labels.count))
    if node.numbers("prob_a"):
        scores = _probabilities(node, scores, labels.count)
    elif labels.count == 2:
        require(transform in ("NONE", "LOGISTIC"), f"{transform} needs a score for each class")
        return labels.results(label, estimators.opposed(builder, scores, transform == "LOGISTIC"))
    return labels.results(label, estimators.transformed(builder, scores, transform))
