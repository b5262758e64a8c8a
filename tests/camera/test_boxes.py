"""Suppression and what follows it give ONNX Runtime's rows."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import onnx2mcu
from onnx2mcu import frontend, passes
from onnx2mcu.errors import InputError
from onnx2mcu.folder.stored import open_folder
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.reference import run_model
from onnx2mcu.ir.types import FLOAT, INT8, INT16, INT32, INT64
from onnx2mcu.judge import RIGHT, RowJudge
from support.c import assert_c_matches
from support.onnx_graphs import OnnxGraph, run_onnx

UNBOUNDED = 2**63 - 1


def loaded(path, most=None):
    model = frontend.load(path, {}, None, most).model
    return replace(model, graph=passes.finish(passes.prepare(model.graph)))


def assert_rows(g, path, *outputs, samples=None):
    samples, model = samples or g.samples(6), loaded(g.save(path, *outputs))
    for wanted, got in zip(run_onnx(path, samples), run_model(model, samples), strict=True):
        for port, want, have in zip(model.outputs, wanted, got, strict=False):
            if port.rows:
                count = got[port.rows.count].item()
                have, spare = np.split(have, [count], port.rows.axis)
                assert not spare.any()
            np.testing.assert_allclose(have, want, atol=1e-6, strict=True)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(
    "limits", [([3], [0.3], [0.5]), ([UNBOUNDED], [0.1]), ([1],), ([9], [1.0], [2.0])]
)
def test_the_rows_are_onnx_runtimes(centred, limits, tmp_path):
    g = OnnxGraph()
    scores = g.Round(g.input(2, 3, 20, low=-3, high=3))  # Many are equal.
    rows = g.NonMaxSuppression(g.input(2, 20, 4), scores, *limits, center_point_box=centred)
    assert_rows(g, tmp_path / "net.onnx", rows)


@pytest.mark.parametrize(
    ("corners", "scores", "op", "labelled"),
    [
        (FLOAT, FLOAT, ops.Suppress(400, 90, 0.4, None), False),
        (INT8, INT8, ops.Suppress(150, 150, 0.2, -20), True),
        (INT16, INT8, ops.Suppress(9, 2, 0.0, 100), False),
        (INT32, INT16, ops.Suppress(500, 200, 0.1, None), True),
    ],
)
def test_the_c_sweeps_through_more_candidates_than_it_holds(corners, scores, op, labelled):
    builder, rng = Builder(), np.random.default_rng(0)
    inputs = [builder.input((2, 200, 4), corners), builder.input((2, 2, 200), scores)]
    inputs += [builder.input((2, 200), INT64)] if labelled else []
    reach = {INT16: 2**15, INT32: 2**23}.get(corners, 128)
    samples = [
        [
            rng.integers(-n, n, x.shape).astype(x.dtype)
            for x, n in zip(inputs, (reach, 128, 2), strict=False)
        ]
        for _ in range(3)
    ]
    assert_c_matches(builder.graph(*builder.add_all(op, *inputs)), samples)


def picked(g, per_class=5):
    """The kept boxes [rows, 4] and scores [rows], as torchvision's export finds them."""
    boxes, scores = g.input(30, 4), g.input(30)
    rows = g.NonMaxSuppression(
        g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1]), [per_class], [0.2], [0.7]
    )
    kept = g.Squeeze(g.Gather(rows, [2], axis=1), [1])
    return g.Gather(boxes, kept), g.Gather(scores, kept)


@pytest.mark.parametrize("per_class", [1, 8])
def test_shapes_and_slices_behind_it(per_class, tmp_path):
    g = OnnxGraph()
    boxes, scores = picked(g, per_class)
    count, one = g.Shape(scores), numpy_helper.from_array(np.ones(1, FLOAT))
    ones = g.ConstantOfShape(g.Concat(count, [1], axis=0), value=one)
    column = g.Reshape(scores, g.Concat(count, [-1], axis=0), allowzero=0)
    table = g.Concat(ones, g.MatMul(boxes, g.weights(4, 4)), column, axis=1)
    best = g.Unsqueeze(g.Slice(table, [0], [3], [0]), [0])
    width, first = g.Gather(g.Shape(boxes), 1), g.Slice(boxes, [0, 1], [1, 3])
    outputs = table, best, first, g.Mul(g.Cast(count, to=TensorProto.INT32), g.Cast(width, to=6))
    samples = [x for x in g.samples(8) if x[1].max() > 0.7]
    assert_rows(g, tmp_path / "net.onnx", *outputs, samples=samples)


@pytest.mark.parametrize(
    "across",
    [
        lambda g, x: g.ReduceMean(x, axes=[0]),
        lambda g, x: g.Softmax(x, axis=0),
        lambda g, x: g.Slice(x, [0], [-1], [0]),
        lambda g, x: g.Gather(x, 0),
        lambda g, x: g.Concat(x, x, axis=0),
        lambda g, x: g.Reshape(x, [-1]),
        lambda g, x: g.Size(x),
        lambda g, x: g.Transpose(x),
    ],
)
def test_work_across_the_rows_is_refused(across, tmp_path):
    g = OnnxGraph()
    with pytest.raises(InputError, match="depends on the data"):
        loaded(g.save(tmp_path / "net.onnx", across(g, picked(g)[0])))


def test_a_bound_keeps_the_best_rows_in_the_models_order(tmp_path):
    g = OnnxGraph()
    rows = g.NonMaxSuppression(g.input(1, 40, 4), g.input(1, 3, 40), [UNBOUNDED], [0.3])
    path, (sample,) = g.save(tmp_path / "net.onnx", rows), g.samples(1)
    ((every,),), ((got, count),) = run_onnx(path, [sample]), run_model(loaded(path, 7), [sample])
    best = np.sort(np.argsort(-sample[1][tuple(every.T)])[:7])
    assert count == 7 and got.tolist() == every[best].tolist()


CENTRES = np.array([[20, 20, 10, 10], [21, 20, 10, 10], [20, 21, 10, 10], [60, 60, 8, 4]], FLOAT)
CORNERS = np.hstack([CENTRES[:, :2] - CENTRES[:, 2:] / 2, CENTRES[:, :2] + CENTRES[:, 2:] / 2])
SCORES = np.array([[0.6, 0.1], [0.9, 0.5], [0.1, 0.7], [0.2, 0.1]], FLOAT)
HEADS = {
    "apart": [CORNERS, SCORES],
    "ssd": [np.hstack([SCORES[:, :1] + 1, SCORES]), CORNERS],
    "yolov5": [np.hstack([CENTRES, np.full((4, 1), 0.5, FLOAT), 2 * SCORES])],
    "yolov8": [np.hstack([CENTRES, SCORES]).T],
}


@pytest.mark.parametrize("head", HEADS)
def test_each_head_gives_each_class_its_best_box(head, tmp_path):
    g, sample = OnnxGraph(opset=9), [x[None] for x in HEADS[head]]
    path = g.save(tmp_path / "net.onnx", *(g.Relu(g.input(*x.shape)) for x in sample))
    onnx2mcu.compile(path, tmp_path / "out", onnx2mcu.Options(boxes=head))
    ((rows, count),) = run_model(open_folder(tmp_path / "out").model, [sample])
    first = int(head == "ssd")
    wanted = [[16, 15, 26, 25, 0.9, first], [15, 16, 25, 26, 0.7, first + 1], [0] * 6, [0] * 6]
    assert count == 2
    np.testing.assert_allclose(rows, wanted, 1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"boxes": "yolo"}, "The heads are"),
        ({"boxes": "yolov8:50"}, "from 0 to 1"),
        ({"boxes": "ssd"}, r"takes two outputs.*gives float32\[1, 6, 2100\]"),
        ({"boxes": "yolov5"}, "other way round"),
        ({"max_boxes": 5}, "no NonMaxSuppression"),
        ({"boxes": "yolov8", "max_boxes": 0}, "at least 1"),
    ],
)
def test_refusals(options, words, tmp_path):
    g = OnnxGraph()
    path = g.save(tmp_path / "net.onnx", g.Relu(g.input(1, 6, 2100)))
    with pytest.raises(InputError, match=words):
        onnx2mcu.compile(path, tmp_path / "out", onnx2mcu.Options(**options))


def end_to_end(g):
    """As YOLOv7 exports it: each box has its best class, and the classes lie far apart."""
    features = g.input(1, 24, 8)
    corners = np.add.outer(np.arange(24) * 15.0, [0, 0, 60, 60])
    boxes = g.Add(g.Mul(g.MatMul(features, g.weights(8, 4)), 3.0), corners)
    classes = g.Sigmoid(g.MatMul(features, 3 * g.rng.standard_normal((8, 5))))
    score, kind = g.ReduceMax(classes, axes=[2]), g.Cast(g.ArgMax(classes, axis=2), to=1)
    apart = g.Add(boxes, g.Mul(kind, 7680.0))
    rows = g.NonMaxSuppression(apart, g.Transpose(score, perm=[0, 2, 1]), [20], [0.3], [0.9])
    where = g.Gather(rows, [0, 2], axis=1)
    image = g.Cast(g.Gather(rows, [0], axis=1), to=1)
    return g.Concat(image, *(g.GatherND(x, where) for x in (boxes, kind, score)), axis=1)


def test_in_integers_the_classes_are_exact_and_the_boxes_are_found(tmp_path):
    g = OnnxGraph()
    path = g.save(tmp_path / "net.onnx", end_to_end(g))
    options = onnx2mcu.Options(quantize="int8", calibration=g.save_samples(tmp_path / "a.npz", 40))
    manifest = onnx2mcu.compile(path, tmp_path / "out", options)
    assert not any(layer["dtype"] == "float32" for layer in manifest["layers"])
    assert manifest["outputs"][0]["rows"] == 1
    result = onnx2mcu.verify(tmp_path / "out", g.save_samples(tmp_path / "b.npz", 20, seed=2))
    assert result.passed and result.bit_exact
    assert result.accuracy.parts[0].agreement > 0.9
    ((rows, _),) = run_model(open_folder(tmp_path / "out").model, g.samples(1))
    assert set(rows[:, 5]) <= {0, 1, 2, 3, 4} and rows[:, 5].any()


def test_the_judge_pairs_rows_by_overlap_and_class(tmp_path):
    g = OnnxGraph()
    judge = RowJudge(loaded(g.save(tmp_path / "net.onnx", end_to_end(g))))
    want, got = np.zeros((2, 20, 7), FLOAT)
    want[:4] = [[0, x, 0, x + 10, 10, 1, 0.95] for x in (0.5, 20, 40, 60)]
    got[:4] = want[3::-1]
    got[0, 1] += 1
    got[1, 1] += 5
    got[2, 5] += 1
    judge.add([want, np.array([4])], [got, np.array([4])])
    assert judge.findings(RIGHT)[0].agreement == 0.5
