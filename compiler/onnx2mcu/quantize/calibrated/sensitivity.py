"""How much noise each tensor and each layer's weights pass on to the outputs.

One backward pass of random signs from the outputs gives all of it: the mean squared gradient at a
value is the output noise for each unit of noise there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2mcu.ir import ops
from onnx2mcu.ir.graph import Graph, Node, Tensor
from onnx2mcu.ir.ops.window import merged
from onnx2mcu.ir.types import FLOAT, Array, Shape, summed_to
from onnx2mcu.quantize.stacks import read, run_node

_ELEMENTS_AT_ONCE = 1 << 20

Values = dict[Tensor, Array]


@dataclass
class Sensitivity:
    """Sums over the samples, for noise that is a share of the outputs' power."""

    tensors: Values = field(default_factory=dict)
    """For each element."""
    weights: dict[Node, Array] = field(default_factory=dict)
    """[outputs, inputs of a group], summed over the kernel's taps."""

    def observe(
        self, graph: Graph, inputs: Sequence[Array], shares: Mapping[Tensor, Array], seed: int
    ) -> None:
        """`shares` says what a unit of noise counts for at each tensor where it is judged."""
        values, random = _trace(graph, inputs), np.random.default_rng(seed)
        gradients = {
            tensor: random.choice(np.array([-1, 1], FLOAT), values[tensor].shape)
            * np.sqrt(share).astype(FLOAT)
            for tensor, share in shares.items()
        }
        with np.errstate(all="ignore"):
            self._back(graph, values, gradients)

    def _back(self, graph: Graph, values: Values, gradients: Values) -> None:
        """Leaves the inputs' gradients in `gradients`."""
        count = len(values[graph.inputs[0]])
        for node in reversed(graph.nodes):
            if not gradients.keys().isdisjoint(node.outputs):
                xs = read(values, node.inputs, count)
                for tensor, gradient in self._through(node, xs, values, gradients):
                    _add(gradients, tensor, gradient)
            for tensor in node.outputs:
                self._note(tensor, gradients.pop(tensor, None))
        for tensor in graph.inputs:
            self._note(tensor, gradients.get(tensor))

    def _through(
        self, node: Node, xs: Sequence[Array], values: Values, gradients: Values
    ) -> list[tuple[Tensor, Array]]:
        if isinstance(node.op, ops.Scan):
            ends = [gradients.get(x, np.zeros_like(values[x])) for x in node.outputs]
            return list(zip(node.inputs, self._scan(node.op, xs, ends), strict=True))
        y, gradient = values[node.outputs[0]], gradients[node.outputs[0]]
        if isinstance(node.op, ops.Conv):
            energy = _weight_energy(node.op, xs[0], node.op.before_clamp(y, gradient))
            self.weights[node] = self.weights.get(node, 0) + _finite(energy)
        return [
            (x, node.op.gradient(index, xs, y, gradient))
            for index, x in enumerate(node.inputs)
            if x.data is None and x.dtype == FLOAT
        ]

    def _scan(self, op: ops.Scan, xs: Sequence[Array], ends: Sequence[Array]) -> list[Array]:
        body, carried, count = op.body, op.carried, len(xs[0])
        states, traces = list(xs[:carried]), {}
        for step in range(xs[carried].shape[1])[:: -1 if op.reverse else 1]:
            traces[step] = _trace(body, states + [x[:, step] for x in xs[carried:]])
            states = read(traces[step], body.outputs[:carried], count)
        at_states, at_sequences = (
            list(ends[:carried]),
            [np.zeros(x.shape, FLOAT) for x in xs[carried:]],
        )
        for step, values in reversed(traces.items()):
            gradients: Values = {}
            at_outputs = at_states + [end[:, step] for end in ends[carried:]]
            for tensor, gradient in zip(body.outputs, at_outputs, strict=True):
                _add(gradients, tensor, gradient)
            self._back(body, values, gradients)
            found = [gradients.get(x, np.zeros_like(values[x])) for x in body.inputs]
            at_states = found[:carried]
            for sequence, gradient in zip(at_sequences, found[carried:], strict=True):
                sequence[:, step] = gradient
        return at_states + at_sequences

    def _note(self, tensor: Tensor, gradient: Array | None) -> None:
        if gradient is not None:
            self.tensors[tensor] = self.tensors.get(tensor, 0) + np.square(gradient).sum(0)

    def by_cell(self, tensor: Tensor, cells: Shape) -> Array:
        if tensor not in self.tensors:
            return np.zeros(cells)
        return summed_to(_finite(self.tensors[tensor]), cells)


def _finite(energy: Array) -> Array:
    return np.asarray(np.nan_to_num(energy), np.float64)


def _add(gradients: Values, tensor: Tensor, gradient: Array) -> None:
    if tensor.data is None and tensor.dtype == FLOAT:
        gradients[tensor] = gradients[tensor] + gradient if tensor in gradients else gradient


def _trace(graph: Graph, inputs: Sequence[Array]) -> Values:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = run_node(node, read(values, node.inputs, len(inputs[0])))
        values.update(zip(node.outputs, results, strict=True))
    return values


def _weight_energy(conv: ops.Conv, x: Array, gradient: Array) -> Array:
    """The weights' squared gradients. Bias correction will cancel the input's mean."""
    outputs, rows, columns, depth = conv.weights.shape
    if x.size > x.shape[-1]:
        x = x - x.reshape(-1, x.shape[-1]).mean(0)
    energy = np.zeros((outputs, depth))
    size = max(_ELEMENTS_AT_ONCE // max(x[0].size * rows * columns, conv.weights.size), 1)
    for start in range(0, len(x), size):
        part = gradient[start : start + size]
        taps = conv.window.taps(merged(x[start : start + size]), 0)
        if conv.is_depthwise:
            by_weight = np.einsum("nhwyxc,nhwc->nyxc", taps, merged(part))
            energy[:, 0] += np.square(by_weight).sum((0, 1, 2))
            continue
        taps = np.moveaxis(taps.reshape(*taps.shape[:5], conv.groups, depth), 5, 3)
        patches = taps.reshape(len(part), -1, conv.groups, rows * columns * depth)
        by_group = part.reshape(*patches.shape[:3], -1)
        by_weight = by_group.transpose(0, 2, 3, 1) @ patches.swapaxes(1, 2)
        energy += np.square(by_weight).sum(0).reshape(outputs, -1, depth).sum(1)
    return energy
