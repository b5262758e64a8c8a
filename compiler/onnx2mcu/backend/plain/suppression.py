"""Non-maximum suppression in a fixed scratch, however many boxes pass the threshold."""

from dataclasses import replace

from onnx2mcu.backend.c_syntax import c_number, c_type
from onnx2mcu.backend.kernel import Kernel, Request, Routine
from onnx2mcu.backend.plain.work import arithmetic, loops, straight
from onnx2mcu.ir.ops.suppression import OVERLAP_BITS, Suppress
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.types import FLOAT, INT32

_SHORTLIST = 64
"""The candidates that one sweep over the scores picks out."""
_USUAL_BOXES = 8
"""For the estimate of work, which depends on the picture."""
_ROUTINE_BYTES = 400


def suppress(op: Suppress, request: Request) -> Kernel:
    (boxes, scores, *labels), target = request.inputs, request.target
    _, classes, count = scores.shape
    shortlist, is_float = min(_SHORTLIST, scores.size), boxes.dtype == FLOAT
    sizes = {"count": count, "classes": classes, "total": scores.size}
    survives = {
        **sizes,
        "corner": c_type(boxes.dtype),
        "label": c_type(labels[0].dtype) if labels else None,
        "per_class": op.per_class if op.per_class < min(count, op.rows) else None,
        "overlap": c_number(op.overlap, FLOAT) if is_float else op.whole_overlap,
        "overlap_bits": OVERLAP_BITS,
    }
    compared = FLOAT if scores.dtype == FLOAT else INT32
    threshold = None if op.threshold is None else c_number(op.threshold, compared)
    params = {**sizes, "rows": op.rows, "shortlist": shortlist, "threshold": threshold}
    sweep = loops([scores.size], straight(2, loads=1) + arithmetic(1, scores.dtype, target))
    pair = straight(30, loads=8) + arithmetic(12, boxes.dtype, target)
    pairs = replace(loops([shortlist, min(op.rows, _USUAL_BOXES)], pair), code_bytes=0)
    return Kernel(
        "plain/suppress",
        params,
        routines={"survives": Routine("plain/survives", survives, _ROUTINE_BYTES)},
        work=straight(100) + sweep + pairs + loops([op.rows], straight(12)),
        needs=Needs(scratch=INT32.itemsize * (op.rows + shortlist)),
    )
