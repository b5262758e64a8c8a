"""NonMaxSuppression."""

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import LEAST_ROOM, Counted
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.registry import lowers
from onnx2mcu.ir.detections import corners_of
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.suppression import Suppress
from onnx2mcu.ir.types import FLOAT

_MANY_ROWS = 1000


@lowers("NonMaxSuppression", note="Constant thresholds and bound. See [Cameras](cameras.md#boxes)")
def _non_max_suppression(node: OnnxNode) -> Tensor:
    builder, ledger, boxes, scores = node.builder, node.builder.ledger, node.input(0), node.input(1)
    per_class, overlap, threshold = (
        node.known_scalar(position, what) if node.has_input(position) else None
        for position, what in enumerate(
            ("max_output_boxes_per_class", "iou_threshold", "score_threshold"), 2
        )
    )
    require(boxes.dtype == scores.dtype == FLOAT, "boxes and scores must be floats")
    require(threshold is None or not np.isnan(threshold), "score_threshold is NaN")
    require(
        per_class and per_class > 0,
        "max_output_boxes_per_class is 0 or missing, so it never gives a box. Export it with one",
    )
    Suppress(1, 1, overlap or 0.0, threshold).infer(boxes.type, scores.type)
    images, classes, count = scores.shape
    per_class = min(int(per_class or 0), count)
    most = images * classes * per_class
    if ledger.most_boxes is not None:
        most = min(most, ledger.most_boxes)
    elif most > _MANY_ROWS:
        node.notice(f"it needs room for {most:,} rows. --max-boxes N keeps only the best N")
    is_centred = node.flag("center_point_box")
    op = Suppress(most, per_class, overlap or 0.0, threshold)
    rows, filled = builder.add_all(op, corners_of(builder, boxes) if is_centred else boxes, scores)
    if rows.data is not None:
        return builder.slice(rows, {0: range(int(np.asarray(filled.data)[0]))})
    rows = builder.pad(rows, (0, 0), (max(LEAST_ROOM - most, 0), 0))
    ledger.counted[rows] = Counted(0, filled, most, is_centred)
    return rows
