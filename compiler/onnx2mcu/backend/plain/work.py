"""The Work of plain C, as compilers translate it. Plain kernels build theirs from these parts."""

import math
from collections.abc import Iterable
from dataclasses import replace

from onnx2mcu.backend.loops import Blocks
from onnx2mcu.ir.expr import Expr, walk
from onnx2mcu.ir.types import FLOAT, INT8, Array, DType
from onnx2mcu.targets import Target, Work

_INSTRUCTION_BYTES = 3
_SOFT_FLOAT = 85
"""Instructions in a library call for one sum or product, on a core with no FPU."""
_LONG_DIVISION = 90
_INTEGER_STEPS = {
    "literal": 0, "cast": 0, "lookup": 2.5, "where": 2, "min": 1, "max": 1.2, "abs": 3,
    "sign": 3, "div": 4, "mod": 8, "fmod": 4, "pow": 40, "isqrt": 40, "bit_length": 15,
}  # fmt: skip
_ONE_FLOAT_STEP = frozenset(
    ("add", "sub", "mul", "min", "max", "cast", "equal", "less", "less_equal", "sign")
)
_LONGEST_BLOCK, _MOST_UNROLLED, _FEWEST_BLOCKS = 64, 32, 32
"""The steps of an unrolled block, its elements, and the turns that pay for its code."""
_MOVES_BITS = frozenset(("literal", "arg", "lookup", "where", "neg", "abs"))


def straight(instructions: float, loads: float = 0) -> Work:
    """Code with no loop in it."""
    return Work(instructions, loads, code_bytes=round(_INSTRUCTION_BYTES * instructions))


def loops(sizes: Iterable[int], body: Work) -> Work:
    """`sizes` are the turns of each loop, outermost first."""
    for turns in reversed(list(sizes)):
        if turns != 1:
            body = straight(3) + turns * (body + replace(straight(2), branches=1))
    return body


def steps_in(root: Expr) -> int:
    """A rough length. A float's step may be a library call, which unrolling does not speed up."""
    steps = [expr for expr in walk(root) if expr.function not in ("literal", "cast")]
    is_float = any(expr.dtype == FLOAT for expr in walk(root))
    return sum(4 if is_float else 2 if expr.dtype.itemsize == 8 else 1 for expr in steps)


def worth_unrolling(steps: int, count: int) -> int:
    """The most elements for a block, in a loop over `count` of them that take `steps` each."""
    fitting = _LONGEST_BLOCK // steps
    return max(min(fitting, _MOST_UNROLLED, count // _FEWEST_BLOCKS), 1)


def block_loops(blocks: Blocks, element: Work) -> Work:
    pointers = len(blocks.block.strides)
    block = element.unrolled(math.prod(blocks.block.sizes))
    line = loops(blocks.line.sizes, block + straight(pointers - 1))
    return loops(blocks.around.sizes, line + straight(pointers))


def loading(dtype: DType, target: Target) -> Work:
    """Xtensa has no load of a signed byte."""
    return straight(1 + (dtype == INT8 and target.isa == "xtensa"), loads=1)


def reading(constants: Iterable[Array]) -> Work:
    """Equal ones are stored once, as the table behind both ends of an interpolation is."""
    return Work(flash_bytes=sum(map(len, {array.tobytes() for array in constants})))


def arithmetic(count: float, dtype: DType, target: Target) -> Work:
    """So many sums, products or comparisons."""
    if dtype == FLOAT and not target.core.has_fpu:
        return replace(straight(4 * count), instructions=_SOFT_FLOAT * count, branches=4 * count)
    return straight(count * (3 if dtype.itemsize == 8 else 1))


def library_call(target: Target) -> Work:
    """A function such as expf."""
    return straight(4) + replace(arithmetic(20, FLOAT, target), code_bytes=0)


def _step(expr: Expr, target: Target) -> Work:
    taken = expr.args[-1].dtype if expr.args else expr.dtype
    if FLOAT in (taken, expr.dtype) and expr.function not in _MOVES_BITS:
        if expr.function == "div":
            return arithmetic(2, FLOAT, target)
        is_simple = expr.function in _ONE_FLOAT_STEP
        return arithmetic(1, FLOAT, target) if is_simple else library_call(target)
    if expr.function == "arg":
        return loading(expr.dtype, target)
    instructions = _INTEGER_STEPS.get(expr.function, 1) * (3 if taken.itemsize == 8 else 1)
    if expr.function == "div" and taken.itemsize == 8:
        instructions = _LONG_DIVISION
    return replace(straight(min(instructions, 12)), instructions=instructions)


def evaluation(root: Expr, target: Target) -> Work:
    """Loading the args and working out the expression, once."""
    tables = reading(expr.value for expr in walk(root) if expr.function == "lookup")
    return sum((_step(expr, target) for expr in walk(root)), tables)
