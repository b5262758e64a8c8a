"""Random trees as exporters write them, and samples that lie on their thresholds."""

import numpy as np

from support.onnx_graphs import OnnxGraph

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
EDGES = np.float32([-np.inf, -2.5, -1e-42, -0.0, 0.0, 0.1, 1, 3e38, np.inf])
ML = "ai.onnx.ml"


def ml_graph(seed=0, version=3):
    g = OnnxGraph(seed=seed)
    g.opsets[ML] = version
    return g


def tree_attributes(rng, voter, votes, trees=6, depth=4, features=5, edges=EDGES):
    """`votes(tree)` gives a leaf's (target, weight) pairs."""
    nodes, leaves = [], []

    def grow(tree, first, levels):
        place, own = len(nodes), len(nodes) - first
        nodes.append((tree, own, 0, 0.0, "LEAF", 0, 0, 0))
        if not levels or (own and rng.random() < 0.2):
            leaves.extend((tree, own, target, float(weight)) for target, weight in votes(tree))
        else:
            test = int(rng.integers(features)), float(rng.choice(edges)), str(rng.choice(MODES))
            children = [grow(tree, first, levels - 1) for _ in range(2)]
            nodes[place] = (tree, own, *test, *children, int(rng.integers(2)))
        return own

    for tree in range(trees):
        grow(tree, len(nodes), depth)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{voter}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {"domain": ML, **dict(zip(names, map(list, columns), strict=True))}


def on_the_edges(count=40, shape=(2, 5)):
    """Thresholds, their neighbours, and NaN of either sign."""
    near = [EDGES, np.nextafter(EDGES, np.float32(9)), np.nextafter(EDGES, np.float32(-9))]
    values = np.concatenate([*near, np.float32([np.nan, -np.nan] * 2)])
    return [[x] for x in np.random.default_rng(1).choice(values, (count, *shape))]


def activities(names=("sit", "walk", "fall")):
    """A forest with string labels, and its two outputs."""
    g = ml_graph()
    trees = tree_attributes(
        g.rng,
        "class",
        lambda tree: enumerate(g.rng.dirichlet(np.ones(len(names))) / 6),
        edges=np.linspace(-0.5, 0.5, 9),
    )
    label, scores = g.TreeEnsembleClassifier(
        g.input(1, 5), classlabels_strings=names, outputs=2, **trees
    )
    return g, g.Identity(label), g.ZipMap(scores, classlabels_strings=names, domain=ML)
