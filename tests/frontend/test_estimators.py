"""scikit-learn's operators give ONNX Runtime's labels and scores."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from onnx2mcu import passes, quantize
from onnx2mcu.ir import ops
from onnx2mcu.ir.ops.movement import IndexOutOfRange
from onnx2mcu.ir.reference import run_graph, run_model
from onnx2mcu.ir.types import INT8
from support.c import assert_same, reference, run_in_c
from support.estimators import EDGES, ML, ml_graph, on_the_edges, tree_attributes


def regressor(g, votes, x=None, targets=1, trees=6, **attributes):
    tables = tree_attributes(g.rng, "target", votes, trees) | attributes
    return g.TreeEnsembleRegressor(x or g.input(2, 5), n_targets=targets, **tables)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_every_branch_and_aggregate(front, aggregate, transform, targets):
    g = ml_graph()
    y = regressor(
        g,
        lambda tree: [(int(g.rng.integers(targets)), g.rng.normal())],
        targets=targets,
        aggregate_function=aggregate,
        post_transform=transform,
        base_values=[0.5] if targets == 1 else None,
    )
    front.matches_on(g.proto(y), on_the_edges())


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("base", [None, [0.25], [0.25, -0.5]])
@pytest.mark.parametrize("low", [0, -0.2])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]])
def test_two_classes(front, transform, base, low, voted):
    g = ml_graph()
    trees = tree_attributes(g.rng, "class", lambda _: [(i, g.rng.uniform(low, 0.2)) for i in voted])
    options = {"classlabels_int64s": [5, 7], "post_transform": transform, "base_values": base}
    outputs = g.TreeEnsembleClassifier(g.input(2, 5), outputs=2, **options, **trees)
    front.matches_on(g.proto(*outputs), on_the_edges(10))


@pytest.mark.parametrize("count", [10, 20])
def test_a_tie_of_pure_leaves_falls_as_in_onnx_runtime(front, count):
    g = ml_graph()
    trees = tree_attributes(g.rng, "class", lambda tree: [(0, tree % 2 / count)], count, 1)
    outputs = g.TreeEnsembleClassifier(g.input(2, 5), classlabels_int64s=[0, 1], outputs=2, **trees)
    front.matches_on(g.proto(*outputs), on_the_edges(1))


@pytest.mark.parametrize("missing", [0, 1])
def test_membership(front, missing):
    g = ml_graph(version=5)
    tensors = {
        "nodes_splits": np.float32([0, 0]),
        "nodes_modes": np.uint8([6, 6]),
        "leaf_weights": np.float32([1, 2, 4]),
        "membership_values": np.float32([1, -2, 3, np.nan, 0, np.nan]),
    }
    y = g.TreeEnsemble(
        g.input(2, 5), domain=ML, n_targets=2, tree_roots=[0], nodes_featureids=[0, 1],
        nodes_truenodeids=[0, 1], nodes_trueleafs=[1, 1], nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1], leaf_targetids=[0, 1, 0],
        nodes_missing_value_tracks_true=[missing] * 2,
        **{name: numpy_helper.from_array(value) for name, value in tensors.items()},
    )  # fmt: skip
    values = g.rng.choice(np.float32([np.nan, 0.5, *range(-3, 5)]), (50, 2, 5))
    front.matches_on(g.proto(y), [[x] for x in values])


def test_the_c_gives_the_very_bits_for_every_layout_of_records(front):
    g = ml_graph()
    x, normal = g.input(2, 5), g.rng.normal
    outputs = [
        regressor(g, lambda tree: [(tree % 3, normal())], x, 3),
        regressor(g, lambda tree: enumerate(normal(size=9)), x, 9),
        regressor(g, lambda tree: [(0, 10 ** g.rng.uniform(-4, 6))], x, trees=1),
        regressor(g, lambda tree: [(0, normal())], x, trees=900),
        g.TreeEnsembleRegressor(
            x, n_targets=1, **tree_attributes(g.rng, "target", lambda _: [(0, 3)], 2, depth=0)
        ),
    ]
    samples = on_the_edges()
    graph = front.matches_on(g.proto(*outputs), samples).graph
    assert_same(run_in_c(graph, samples), reference(graph, samples), tolerance=0)


def test_small_leaves_keep_their_digits_beside_large_ones(front):
    g = ml_graph()
    weights = itertools.cycle([1.234e-3, 5e6])
    trees = tree_attributes(g.rng, "target", lambda _: [(0, next(weights))], 1, 1, edges=[0.1])
    model = front.load(g, g.TreeEnsembleRegressor(g.input(2, 5), n_targets=1, **trees))
    assert set(np.ravel(list(run_model(model, on_the_edges())))) == {*np.float32([1.234e-3, 5e6])}


def test_an_isolation_forest_becomes_one_layer(front):
    g = ml_graph()
    x, depths = g.input(1, 5), []
    for _ in range(4):
        leaf = regressor(g, lambda _: [(0, g.rng.integers(6))], x, trees=1)
        table = {"keys_int64s": range(6), "values_floats": g.rng.uniform(1, 9, 6).tolist()}
        depths.append(g.Log(g.LabelEncoder(g.Cast(leaf, to=TensorProto.INT64), domain=ML, **table)))
    samples = on_the_edges(shape=(1, 5))
    graph = front.matches_on(g.proto(g.Sum(*depths)), samples).graph
    joined = passes.prepare(graph)
    assert [type(node.op) for node in joined.nodes] == [ops.Forest]
    assert_same(reference(joined, samples), reference(graph, samples), 1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes_truenodeids": 0}, "cycle"),
        ({"nodes_falsenodeids": 99}, "no node 99"),
        ({"nodes_featureids": 5}, "5 features"),
        ({"nodes_modes": "BRANCH"}, "'BRANCH'"),
        ({"target_ids": 1}, "not one of the 1"),
        ({"target_weights": np.nan}, "NaN"),
    ],
)
def test_a_damaged_tree_is_refused(front, change, words):
    g = ml_graph()
    trees = tree_attributes(g.rng, "target", lambda _: [(0, 1)])
    for name, value in change.items():
        trees[name][0] = value
    y = g.TreeEnsembleRegressor(g.input(1, 5), n_targets=1, **trees)
    assert words in front.refusal(g.proto(y))


def test_quantizing_leaves_trees_and_what_feeds_them_exact(front):
    g = ml_graph()
    x = g.input(1, 5)
    smooth = tree_attributes(g.rng, "target", lambda _: [(0, g.rng.normal())], edges=[-0.2, 0, 0.3])
    y = g.TreeEnsembleRegressor(g.MatMul(x, g.weights(5, 5)), n_targets=1, **smooth)
    model = front.load(g, y, g.MatMul(x, g.weights(5, 3)))
    model = type(model)(passes.prepare(model.graph), model.inputs, model.outputs)
    samples = g.samples(300, seed=2)
    for rounded in (
        quantize.quantize(model, g.samples(64), "int8").model,
        quantize.quantize_weights(model, INT8),
    ):
        got, wanted = (list(zip(*run_model(m, samples), strict=True)) for m in (rounded, model))
        np.testing.assert_array_equal(got[0], wanted[0])
        assert 0 < np.abs(np.subtract(got[1], wanted[1])).max() < 0.1


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("sizes", [[3, 2], [2, 3, 1, 2]])
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vector_machines(front, kernel, sizes, probabilities):
    g, classes, count = ml_graph(), len(sizes), sum(sizes)
    pairs, x = classes * (classes - 1) // 2, g.input(3, 4)

    def numbers(size):
        return g.rng.normal(size=size).tolist()

    shared = {"domain": ML, "kernel_type": kernel, "kernel_params": [0.4, 0.5, 3.0]}
    shared["support_vectors"] = numbers(count * 4)
    outputs = g.SVMClassifier(
        x, outputs=2, classlabels_ints=range(3, 3 + classes), vectors_per_class=sizes,
        coefficients=numbers((classes - 1) * count), rho=numbers(pairs), **shared,
        **({"prob_a": numbers(pairs), "prob_b": numbers(pairs)} if probabilities else {}),
    )  # fmt: skip
    value = g.SVMRegressor(x, n_supports=count, coefficients=numbers(count), rho=[0.1], **shared)
    front.matches(g, *outputs, value)


def test_a_quantized_svm_keeps_the_probabilities_of_its_surest_rows(front):
    g = ml_graph()
    outputs = g.SVMClassifier(
        g.input(1, 3), outputs=2, domain=ML, kernel_type="LINEAR", kernel_params=[1.0, 0.0, 1.0],
        classlabels_ints=range(3), vectors_per_class=[1] * 3, support_vectors=np.eye(3).ravel(),
        coefficients=[1.0, -1, -1, 1, 1, -1], rho=[0.0] * 3, prob_a=[-3.0] * 3, prob_b=[0.0] * 3,
    )  # fmt: skip
    model = front.matches(g, *outputs)
    model = replace(model, graph=passes.prepare(model.graph))
    calibration, test = np.split(g.rng.uniform(-1, 1, (200, 1, 1, 3)).astype(np.float32), 2)
    rounded = quantize.quantize(model, calibration, "int8").model
    got, wanted = ([row[1] for row in run_model(m, test)] for m in (rounded, model))
    np.testing.assert_allclose(got, wanted, atol=0.03)


@pytest.mark.parametrize("keys", [[3, -1, 0, 2], [7, -(2**40), 100, 2, 0], [np.nan, *EDGES[4:]]])
def test_label_encoder(front, keys):
    g, is_float = ml_graph(version=4), isinstance(keys[0], float)
    dtype, name = (np.float32, "keys_floats") if is_float else (np.int64, "keys_int64s")
    table = {name: np.array(keys, dtype).tolist(), "values_floats": g.rng.normal(size=len(keys))}
    x = np.array([*keys, -5, 1, 4, 2**50], dtype)
    y = g.LabelEncoder(g.input(len(x), dtype=dtype), default_float=9.0, domain=ML, **table)
    front.matches_on(g.proto(y), [[x]])


def test_an_unknown_category_gives_zeros_or_a_status(front):
    g = ml_graph()
    x = g.input(2, 1)
    lenient = g.OneHotEncoder(x, cats_int64s=[0, 4], domain=ML)
    front.matches_on(g.proto(lenient), [[np.float32([[np.nan], [3]])], [np.float32([[4.5], [0]])]])
    strict = g.OneHotEncoder(x, cats_int64s=[0, 4], zeros=0, domain=ML)
    graph = front.matches_on(g.proto(strict), [[np.float32([[4], [0]])]]).graph
    with pytest.raises(IndexOutOfRange):
        run_graph(graph, [np.float32([[4], [3]])])
