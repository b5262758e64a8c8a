"""One probability for each class from those of all pairs, as libsvm's iteration finds them.

It minimizes p'Qp over probabilities p (Wu, Lin and Weng's second method). The iteration stops well
short of the minimum, so the same scores take the same steps.
"""

import numpy as np

from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.ops.formulas import add, div, less, mul, square, sub
from onnx2mcu.frontend.onnx.ops.reductions import reduce
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, where
from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.ops import Scan
from onnx2mcu.ir.types import BOOL, FLOAT

_ROUNDS = 10
"""libsvm allows 100, but stopped within 5 on each of 170,000 random tables of 2 to 20 classes."""
_TOLERANCE = 0.005


def coupled_probabilities(builder: OnnxBuilder, beats: Tensor) -> Tensor:
    """[samples, classes], where beats[:, i, j] is the chance of i against j, and 0 if i is j."""
    samples, classes, _ = beats.shape
    loses = builder.transpose(beats, (0, 2, 1))
    diagonal = reduce("sum", builder, builder.map(square, loses), [2])
    eye = np.eye(classes, dtype=BOOL)
    q = builder.map(
        lambda own, d, a, b: where(own, d, call("neg", mul(a, b))),
        *(constant(eye), diagonal, beats, loses),
    )
    start = builder.filled((samples, classes, 1), 1 / classes, FLOAT)
    states = start, builder.filled((samples, 1, 1), False, BOOL), q, diagonal
    turns = constant(np.tile(eye, (_ROUNDS, 1))[:, None, :, None])
    step = _step(builder.for_body(), states, turns)
    p = builder.add_all(Scan(step, len(states)), *states, turns)[0]
    return builder.reshape(p, (samples, classes))


def _step(body: OnnxBuilder, states: tuple[Tensor, ...], turns: Tensor) -> Graph:
    """Improves the probability of the class whose turn it is, unless a round has found all good."""
    p, done, q, diagonal = (body.input(*state.type) for state in states)
    turn, classes = body.input(turns.shape[1:], BOOL), p.shape[1]
    slopes = reduce("sum", body, body.map(mul, q, body.transpose(p, (0, 2, 1))), [2])
    gaps = body.map(sub, reduce("sum", body, body.map(mul, p, slopes), [1]), slopes)
    worst = reduce("max", body, body.apply("abs", gaps), [1])

    def is_done(before: Expr, starts_round: Expr, gap: Expr) -> Expr:
        return call("or", before, call("and", starts_round, less(gap, _TOLERANCE / classes)))

    def of_the_turn(values: Tensor) -> Tensor:
        return reduce("sum", body, body.map(lambda own, x: where(own, x, 0), turn, values), [1])

    def improved(old: Expr, own: Expr, stopped: Expr, gap: Expr, curvature: Expr) -> Expr:
        """libsvm adds gap / curvature and normalizes. That quotient has no bound, and this has."""
        total = add(curvature, gap)
        new = div(add(mul(old, curvature), where(own, gap, 0)), total)
        return where(call("or", stopped, call("less_equal", total, 0)), old, new)

    done = body.map(is_done, done, body.slice(turn, {1: range(1)}), worst)
    p = body.map(improved, p, turn, done, of_the_turn(gaps), of_the_turn(diagonal))
    return body.graph(p, done, q, diagonal)
