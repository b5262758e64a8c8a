"""Keeps the best of each crowd of overlapping boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.errors import require
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.ops.opaque import Opaque
from onnx2mcu.ir.tags import stored_as
from onnx2mcu.ir.types import FLOAT, INT32, INT64, Array, Type

OVERLAP_BITS = 12
CORNER_BITS = 24
"""Integer corners have at most so many bits, with their sign, so that areas fit 64."""


def areas(box: Array, others: Array) -> tuple[Array, Array]:
    """Of the intersection and of the union with each other box. Any two opposite corners do."""
    (low, high), (lows, highs) = (
        (np.minimum(x[..., :2], x[..., 2:]), np.maximum(x[..., :2], x[..., 2:]))
        for x in (box, others)
    )
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    return shared, (high - low).prod(-1) + (highs - lows).prod(-1) - shared


@stored_as("Suppress", "rows per_class overlap threshold")
@dataclass(frozen=True)
class Suppress(Opaque):
    """ONNX's NonMaxSuppression of boxes [images, n, 4] by scores [images, classes, n].

    It gives int64 rows of (image, class, box) in that order and then best first, with zeros in the
    spare rows; and their count, as int32 [1]. Of equal scores, the first leads. With a third input,
    integer labels [images, n], a box suppresses only those of its own label.
    """

    rows: int
    """Where more boxes survive, those with the best scores are kept."""
    per_class: int
    overlap: float
    """A box goes if its intersection over union with a kept one is more."""
    threshold: float | None
    """A score must be more. For integer scores, it is a stored value."""

    @property
    def label(self) -> str:
        return "NonMaxSuppression"

    @property
    def whole_overlap(self) -> int:
        """For integer boxes."""
        return round(self.overlap * (1 << OVERLAP_BITS))

    def infer(self, *inputs: Type) -> list[Type]:
        boxes, scores, *labels = (x.shape for x in inputs)
        require(
            len(scores) == 3 and boxes == (scores[0], scores[2], 4) and 0 not in scores,
            f"boxes of shape {list(boxes)} and scores of shape {list(scores)} must be "
            "[images, boxes, 4] and [images, classes, boxes]",
        )
        require(0 <= self.overlap <= 1, f"iou_threshold {self.overlap:g} must lie from 0 to 1")
        assert labels in ([], [boxes[:2]]) and self.rows > 0
        return [Type((self.rows, 3), INT64), Type((1,), INT32)]

    def run(self, *inputs: Array) -> list[Array]:
        boxes, scores, *labels = (x if x.dtype == FLOAT else x.astype(INT64) for x in inputs)
        passes = scores == scores if self.threshold is None else scores > self.threshold
        left = np.argwhere(passes)[np.argsort(-scores[passes], kind="stable")]
        kept, taken = list[Array](), np.zeros(scores.shape[:2], int)
        while len(left) and len(kept) < self.rows and self.per_class:
            (image, kind, box), left = left[0], left[1:]
            kept.append(np.array([image, kind, box]))
            taken[image, kind] += 1
            goes = (left[:, 0] == image) & (left[:, 1] == kind)
            if taken[image, kind] < self.per_class:
                for label in labels:
                    goes &= label[image, left[:, 2]] == label[image, box]
                goes[goes] = self._overlaps(boxes[image, box], boxes[image, left[goes, 2]])
            left = left[~goes]
        rows = np.zeros((self.rows, 3), INT64)
        rows[: len(kept)] = np.reshape(sorted(kept, key=lambda row: tuple(row[:2])), (-1, 3))
        return [rows, np.array([len(kept)], INT32)]

    def _overlaps(self, box: Array, others: Array) -> Array:
        shared, union = areas(box, others)
        if box.dtype != FLOAT:
            return np.asarray(shared << OVERLAP_BITS > union * self.whole_overlap)
        with np.errstate(all="ignore"):
            return np.asarray(shared / union > np.float32(self.overlap))

    def magnitude(self, inputs: Sequence[Tensor], bounds: Sequence[float]) -> float:
        return max(inputs[1].shape) - 1

    def gradient(self, index: int, xs: Sequence[Array], y: Array, gradient: Array) -> Array:
        return np.zeros(xs[index].shape, FLOAT)
