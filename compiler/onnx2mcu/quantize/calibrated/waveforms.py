"""What is special about sound: it keeps 16 bits up to its spectrum, and comes in as PCM."""

from collections.abc import Mapping

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Tensor
from onnx2mcu.ir.types import FLOAT, INT16, Array
from onnx2mcu.quantize.calibrated.algebra import is_function_of_one

_FULL_SCALE = 2**15
_LEAST_PEAKS = {2.0**-15: 2**7, 1.0: 2**13}
"""For each step that PCM is given in, the peak in steps from which a signal is taken for PCM."""
_FEWEST_SAMPLES, _MOST_CHANNELS = 128, 2


def signals(graph: Graph) -> set[Tensor]:
    """The tensors on the way to a Spectrum, back to the last layer that mixes channels.

    A quiet sound is a few steps of a loud one's range, so a byte would round it away.
    """
    found: set[Tensor] = set()
    for node in reversed(graph.nodes):
        is_filter = not node.op.has_weights or node.inputs[0].shape[-1] == 1
        if isinstance(node.op, ops.Spectrum) or (is_filter and not found.isdisjoint(node.outputs)):
            found.update(x for x in node.inputs if x.dtype == FLOAT and x.data is None)
    return found


def pcm_step(stack: Array, peak: float, is_signal: bool) -> float | None:
    """The step at which an input is 16-bit PCM, if it is: 2^-15 for values from -1 to 1, or 1.

    Samples that are PCM already show that. Of others it is assumed if they lead to a spectrum.
    """
    longest = max(stack.shape[1:], default=1)
    is_long = longest >= _FEWEST_SAMPLES and stack[0].size <= _MOST_CHANNELS * longest
    for step, least_peak in _LEAST_PEAKS.items():
        if not peak <= step * _FULL_SCALE or stack.min() >= 0:
            continue
        counts = stack / np.float32(step)
        is_whole = np.array_equal(counts, np.rint(counts))
        if is_signal and (is_whole or peak >= step * least_peak):
            return step
        if is_long and is_whole and step < 1 and np.any(counts % 2):
            return step
    return None


def scaled_pcm(graph: Graph, given: Mapping[Tensor, float]) -> dict[Tensor, float]:
    """The steps of signals that are PCM times a number, or an int16 input cast to float."""
    steps = {x: 1.0 for x in graph.inputs if x.dtype == INT16} | dict(given)
    wanted, counts = signals(graph), np.arange(-_FULL_SCALE, _FULL_SCALE)
    for node in graph.nodes:
        x, y = node.inputs[0], node.outputs[0]
        if x in steps and node.is_movement and len(node.operands) == 1 and not any(node.op.fills):
            steps[y] = steps[x]
        elif x in steps and y in wanted and is_function_of_one(node):
            (values,) = node.op.run((counts * steps[x]).astype(x.dtype))
            step = -float(values[0]) / _FULL_SCALE
            if 0 < step < np.inf and np.allclose(values / step, counts, rtol=0, atol=0.01):
                steps[y] = step
    return {x: step for x, step in steps.items() if x in wanted}
