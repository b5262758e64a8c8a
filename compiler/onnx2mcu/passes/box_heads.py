"""Adds a score threshold and suppression to a detector that was exported without them."""

from dataclasses import dataclass, replace

from onnx2mcu.errors import InputError, require
from onnx2mcu.ir import expr as ex
from onnx2mcu.ir import ops
from onnx2mcu.ir.builder import Builder
from onnx2mcu.ir.detections import corners_of, count_port, part, zeroed_beyond
from onnx2mcu.ir.graph import Graph, Origin, Tensor
from onnx2mcu.ir.model import Model, Port, Rows
from onnx2mcu.ir.types import FLOAT

HEADS = {
    "ssd": "two outputs, corners [1, N, 4] and scores [1, N, 1 + C] with the background first",
    "apart": "two outputs, corners [1, N, 4] and scores [1, N, C]",
    "yolov5": "one output [1, N, 5 + C]",
    "yolov8": "one output [1, 4 + C, N]",
}
USUAL_ROWS = 100
_NAME = "detections"


@dataclass(frozen=True)
class BoxHead:
    kind: str
    threshold: float = 0.25
    overlap: float = 0.45

    @staticmethod
    def parse(text: str) -> "BoxHead":
        kind, *words = (word.strip() for word in text.lower().split(":"))
        form = f"--boxes {text!r} must have the form HEAD[:SCORE[:IOU]], as yolov8:0.5 has"
        require(kind in HEADS, f"{form}. The heads are: {', '.join(HEADS)}.")
        try:
            numbers = list(map(float, words))
        except ValueError:
            raise InputError(f"{form}.") from None
        require(
            len(numbers) <= 2 and all(0 <= number <= 1 for number in numbers),
            f"{form}, with SCORE and IOU from 0 to 1.",
        )
        return BoxHead(kind, *numbers)


def with_boxes(model: Model, head: BoxHead, most: int | None) -> Model:
    """Its one output is then rows of x1, y1, x2, y2, score and class, best first."""
    require(
        not any(isinstance(node.op, ops.Suppress) for node in model.graph.nodes),
        "--boxes adds a suppression, but the model has its own. Leave --boxes out.",
    )
    require(not model.states, "--boxes does not go with a model that has state.")
    own = Builder()
    own.origin = Origin(_NAME)
    ends = [own.input(x.shape, x.dtype) for x in model.graph.outputs]
    ending = own.graph(*_detections(own, ends, head, most or USUAL_ROWS))
    builder, new = Builder(), dict(zip(ending.inputs, model.graph.outputs, strict=True))
    for node in ending.nodes:
        builder.origin = node.origin
        results = builder.add_all(node.op, *(new.get(x, x) for x in node.inputs))
        new.update(zip(node.outputs, results, strict=True))
    outputs = [new[y] for y in ending.outputs]
    graph = Graph.of(model.graph.inputs, [*model.graph.nodes, *builder.nodes], outputs)
    rows = Port(_NAME, outputs[0].shape, FLOAT, rows=Rows(count=1, axis=0, box=0))
    return replace(model, graph=graph, outputs=(rows, count_port(_NAME)), ending=ending)


def _split(builder: Builder, ends: list[Tensor], kind: str) -> tuple[Tensor, Tensor, Tensor | None]:
    """Corners [1, N, 4], each class's scores [1, N, C], and what they are multiplied by."""
    shapes = " and ".join(f"{x.dtype.name}{list(x.shape)}" for x in ends)
    problem = f"--boxes {kind} takes {HEADS[kind]}, as floats, but the model gives {shapes}."
    is_yolo = kind.startswith("yolo")
    require(len(ends) == (1 if is_yolo else 2), problem)
    require(all(x.rank == 3 and x.shape[0] == 1 and x.dtype == FLOAT for x in ends), problem)
    if not is_yolo:
        first = int(kind == "ssd")
        boxes, scores = sorted(ends, key=lambda x: x.shape[2] != 4)
        require(boxes.shape == (*scores.shape[:2], 4) and scores.shape[2] > first, problem)
        return boxes, part(builder, scores, first, scores.shape[2]), None
    rows = ends[0] if kind == "yolov5" else builder.transpose(ends[0], (0, 2, 1))
    first, (_, count, width) = 5 if kind == "yolov5" else 4, rows.shape
    require(first < width, problem)
    # With 80 classes and few anchors either could be right, but not with thousands of classes.
    require(width <= max(count, 256), f"{problem} Its axes seem to be the other way round.")
    corners = corners_of(builder, part(builder, rows, 0, 4))
    presence = part(builder, rows, 4, 5) if kind == "yolov5" else None
    return corners, part(builder, rows, first, width), presence


def _detections(
    builder: Builder, ends: list[Tensor], head: BoxHead, most: int
) -> tuple[Tensor, Tensor]:
    """Each box has its best class, and suppresses only boxes of that class."""
    boxes, scores, presence = _split(builder, ends, head.kind)
    _, count, classes = scores.shape
    labels = []
    if classes > 1:
        labels = [builder.reshape(builder.add(ops.ArgReduce(2), scores), (1, count))]
        scores = builder.add(ops.Reduce("max", (2,)), scores)
    if presence is not None:
        scores = builder.map(lambda a, b: ex.call("mul", a, b), scores, presence)
    most = min(most, count)
    op = ops.Suppress(most, most, head.overlap, float(FLOAT.type(head.threshold)))
    rows, filled = builder.add_all(op, boxes, builder.reshape(scores, (1, 1, count)), *labels)
    kept = builder.reshape(part(builder, rows, 2, 3), (most,))

    def picked(x: Tensor) -> Tensor:
        return builder.add(ops.Gather(0), builder.reshape(x, (count, x.size // count)), kept)

    kinds = picked(labels[0]) if labels else part(builder, rows, 1, 2)
    if head.kind == "ssd":
        number = builder.map(lambda kind: ex.call("add", ex.cast(kind, FLOAT), 1), kinds)
    else:
        number = builder.map(lambda kind: ex.cast(kind, FLOAT), kinds)
    table = builder.add(ops.Concat(1), picked(boxes), picked(scores), number)
    return zeroed_beyond(builder, table, 0, filled), filled
