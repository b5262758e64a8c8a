"""Add, Mul and changes of format, where an input is whole or repeats along the outer axes."""

from collections.abc import Iterator

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.lanes.formula import formula_of
from onnx2mcu.backend.lanes.unit import VECTOR_BYTES, Unit, routine
from onnx2mcu.backend.loops import dense_strides, nest
from onnx2mcu.ir.ops import Elementwise
from onnx2mcu.ir.plan import Needs
from onnx2mcu.ir.rows import height
from onnx2mcu.targets import Work

_RUN = Work(9, branches=1, code_bytes=40)
_LEFT_OVER = Work(14, loads=2, branches=2, code_bytes=50)
"""For each value that fills no vector."""
_WORTH_A_CALL = 1024


def elementwise(op: Elementwise, request: Request, unit: Unit) -> Iterator[Kernel]:
    if not (found := formula_of(op.expr)):
        return
    (formula, args), y, rows = found, request.y, height(request.y)
    operands = [*(request.inputs[position] for position in args), y]
    walked = nest(y.shape, *(dense_strides(x.shape) for x in operands))
    if len(walked.sizes) not in (1, 2) or any(strides[-1] != 1 for strides in walked.strides):
        return
    run, is_flat = walked.sizes[-1], len(walked.sizes) == 1
    # A flat run starts anew at each call's first row.
    start = run // rows if is_flat else run
    loop = unit.map(formula)
    if loop is None or (start < loop.values and (not is_flat or run < loop.values)):
        return
    alignment = max(unit.alignment, loop.alignment)
    if start < y.size and any(start * x.dtype.itemsize % alignment for x in operands):
        return
    runs = -(-rows // request.rows) if is_flat else walked.sizes[0]
    turns, rest = divmod(y.size // runs, loop.values)
    work = runs * (_RUN + loop.code.work(request.target, turns))
    work += runs * rest * _LEFT_OVER if start % loop.values else Work()
    params = {
        "formula": formula,
        "args": args,
        "steps": [0 if is_flat else strides[0] for strides in walked.strides],
        "run": start,
        "runs": 0 if is_flat else runs // rows,
        "height": rows,
        "values": loop.values,
    }
    yield Kernel(
        "lanes/elementwise",
        params,
        {"numbers": loop.numbers},
        {"map": routine("map", loop.code, formula=formula, values=loop.values)},
        unit.headers,
        work=work + Work(flash_bytes=loop.numbers.nbytes),
        needs=Needs(rows=-(-_WORTH_A_CALL * rows // y.size), align=VECTOR_BYTES),
        name=f"{unit.name}/map",
    )
