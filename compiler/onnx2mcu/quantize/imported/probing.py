"""Whether a region of an imported model is as good in integers as in float.

There are no samples, so both forms run on seeded random values of the region's inputs.
"""

from collections.abc import Sequence

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.reference import run_graph
from onnx2mcu.ir.types import Array, limits
from onnx2mcu.lowering import keeps_format
from onnx2mcu.lowering.elementwise import probes
from onnx2mcu.lowering.formats import Format

_PROBED_VALUES = 4096
_FEWEST_PROBES, _MOST_PROBES = 2, 32
_MOST_NOISE = 0.5
"""The root mean square error, in steps, that formats of our choosing may cause at a Quantize."""
_ERROR_OF_RANGE = 2e-4
"""At a float output. An interpolated int16 table is off by up to three steps, and must pass."""
_ERROR_OF_SPREAD = 1 / 256
"""A pole or an exponential stretches the range far beyond ordinary values, so those count too."""


def suits_format(integer: Tensor, real: Tensor, sources: set[Tensor], stated: Format) -> bool:
    """For a tensor that the model quantizes next."""
    scales, zeros, ends = stated.scales(real.rank), stated.zeros(real.rank), limits(stated.dtype)
    got, want = (np.clip(x / scales + zeros, *ends) for x in _probed(integer, real, sources))
    # Where both saturate there is nothing to learn, and most probes may end there.
    errors = (got - want)[(got != want) | ~np.isin(want, ends)]
    # A step of int16 is too fine to hold int16 intermediates to: they get 14 bits.
    allowed = _MOST_NOISE * (1 if stated.dtype.itemsize == 1 else 4)
    return bool(errors.size and np.sqrt(np.mean(errors**2)) <= allowed)


def suits_output(integer: Tensor, real: Tensor, sources: set[Tensor]) -> bool:
    """For a tensor that the model gives out as floats."""
    got, want = _probed(integer, real, sources)
    if not np.isfinite(want).all():
        return False
    allowed = _ERROR_OF_RANGE * np.ptp(want, axis=0).max()
    distances = np.abs(want - np.median(want, axis=0))
    if distances.any() and not _holds_probabilities(real):
        allowed = min(allowed, _ERROR_OF_SPREAD * np.quantile(distances[distances > 0], 0.75))
    return bool(np.abs(got - want).max() <= allowed)


def _holds_probabilities(x: Tensor) -> bool:
    """Most of them are near zero, and only the few large ones matter."""
    while x.producer and x.producer.is_movement and keeps_format(x.producer):
        x = x.producer.inputs[0]
    op = x.producer.op if x.producer else None
    if isinstance(op, ops.Elementwise):
        return op.expr.function == "sigmoid"
    return op is not None and not op.has_weights and op.output_range == (0, 1)


def _probed(integer: Tensor, real: Tensor, sources: set[Tensor]) -> tuple[Array, Array]:
    """Two ways to compute one tensor from the same `sources`, run on seeded random integers."""
    graph = _between(sources, [integer, real])
    random = np.random.default_rng(0)
    count = min(max(_PROBED_VALUES // real.size, _FEWEST_PROBES), _MOST_PROBES)
    runs = [run_graph(graph, [_probe(x, random) for x in graph.inputs]) for _ in range(count)]
    stored, reals = zip(*runs, strict=True)
    return np.array([Format.of(integer).quant.dequantize(x) for x in stored]), np.array(reals)


def _probe(x: Tensor, random: np.random.Generator) -> Array:
    # A wide integer that is not quantized may be an index, and zero is always a valid one.
    is_index = x.quant is None and x.dtype.itemsize > 2
    return np.zeros(x.shape, x.dtype) if is_index else probes(x, x.shape, random)


def _between(sources: set[Tensor], outputs: Sequence[Tensor]) -> Graph:
    inputs: dict[Tensor, None] = {}
    nodes: dict[Node, None] = {}
    stack = [(x, False) for x in outputs]
    while stack:
        x, is_ready = stack.pop()
        if x.data is not None or x.producer in nodes:
            continue
        if x in sources or x.producer is None:
            inputs[x] = None
        elif is_ready:
            nodes[x.producer] = None
        else:
            stack += [(x, True), *((operand, False) for operand in x.producer.inputs)]
    return Graph(tuple(inputs), tuple(nodes), tuple(outputs))
