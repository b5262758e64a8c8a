"""How far a model's state should reach, and whether 16 bits can follow it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnx2mcu.ir.model import State
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.quantize.calibrated.evidence import Evidence
from onnx2mcu.quantize.stacks import run_stacks

Limits = Mapping[int, float]
"""By an input's position, the magnitude beyond which calibration ignores that state's values."""

_ORDINARY = 0.9
"""The quantile of a state's magnitudes that stands for its ordinary values."""
_LEAST_ROOM = 2
_STRIDE = 4
_HARMLESS = 50.0
"""The dB that the float model must keep when a state saturates."""
_GROWTH = 1.2
_FAINT = 2.0**-12
"""Of a state's peak: four steps of int16 with its headroom."""


def limited(stacks: Sequence[Array], limits: Limits) -> list[Array]:
    return [np.clip(x, -limits[i], limits[i]) if i in limits else x for i, x in enumerate(stacks)]


def _ever_tighter(stack: Array) -> Iterator[float]:
    sizes = np.abs(stack)
    if stack.dtype == FLOAT and sizes.any():
        limit, floor = float(sizes.max()), _LEAST_ROOM * np.quantile(sizes[sizes > 0], _ORDINARY)
        while (limit := limit / _STRIDE) >= floor:
            yield limit


def harmless_limits(evidence: Evidence) -> Limits:
    """For states with a few huge values that no output feels.

    Some cells of an LSTM only count up. Their tanh is long saturated, and a range that held them
    would leave the other cells too few bits.
    """
    model, exam, limits = evidence.model, evidence.sequence, dict[int, float]()
    if exam is None:
        return limits
    kept = evidence.kept
    for state in model.states:
        for limit in _ever_tighter(kept.inputs[state.input]):
            tighter = limits | {state.input: limit}
            outputs = run_stacks(model.graph, limited(kept.inputs, tighter))
            answers = kept.real_outputs(model, dict(enumerate(outputs)))
            if kept.yardstick.verdict(answers).sqnr < _HARMLESS:
                break
            limits = tighter
    return limits


def is_growing(held: Array) -> bool:
    """Some cell is at its largest at the end, and clearly above where it was halfway."""
    sizes = [np.abs(part, dtype=np.float32).max(0) for part in np.array_split(held, 8) if len(part)]
    rising = (np.diff(sizes, axis=0) > 0).all(0)
    return len(sizes) == 8 and bool(np.any(rising & (sizes[-1] > _GROWTH * sizes[3])))


def slow_states(evidence: Evidence, limits: Limits) -> list[State]:
    """Those that usually move by a few steps of int16 or less, or that grow out of any range."""
    model, stacks = evidence.model, evidence.kept.inputs
    floats = [state for state in model.states if stacks[state.input].dtype == FLOAT]
    outputs, found = run_stacks(model.graph, stacks) if floats else [], []
    for state in floats:
        held = stacks[state.input]
        changes = np.abs(outputs[state.output] - held)[-len(held) // 4 :]
        moves = changes[changes > 0]
        is_faint = moves.size and np.median(moves) < _FAINT * limits.get(
            state.input, np.abs(held).max()
        )
        if is_faint or (is_growing(held) and state.input not in limits):
            found.append(state)
    return found
