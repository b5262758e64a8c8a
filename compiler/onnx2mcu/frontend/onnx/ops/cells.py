"""One step of LSTM, GRU and RNN.

Each node does one thing, so that the quantizer can give each value a scale of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnx2mcu.frontend.onnx.builder import OnnxBuilder
from onnx2mcu.frontend.onnx.ops.formulas import sub
from onnx2mcu.frontend.onnx.ops.layers import can_be_weights, dense
from onnx2mcu.frontend.onnx.ops.products import matmul, swap_last
from onnx2mcu.ir.expr import Expr, clamp
from onnx2mcu.ir.graph import Tensor

GateFunction = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Settings:
    activations: Sequence[GateFunction]
    clip: float | None
    input_forget: bool
    linear_before_reset: bool


@dataclass(frozen=True)
class Cell:
    """One direction. Values are [1, batch, 1, features], as a dense layer takes them."""

    builder: OnnxBuilder
    settings: Settings
    weights: Mapping[str, Tensor]
    """W and R as [gates * hidden, inputs], their biases Wb and Rb, and peepholes P if any."""

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        into, out, forget, fresh = self._gates(self._both(x, h), 4)
        into = self._activate(0, self._peep(into, 0, c))
        if self.settings.input_forget:
            forget = self.builder.map(lambda value: sub(1, value), into)
        else:
            forget = self._activate(0, self._peep(forget, 2, c))
        c = self._add(self._mul(forget, c), self._mul(into, self._activate(1, fresh)))
        out = self._activate(0, self._peep(out, 1, c))
        return [self._mul(out, self.builder.map(self.settings.activations[2], c)), c]

    def gru(self, x: Tensor, h: Tensor) -> list[Tensor]:
        builder, size = self.builder, h.shape[-1]
        update, reset, fresh = self._gates(self._linear(x, "W"), 3)
        rows = range(3 * size if self.settings.linear_before_reset else 2 * size)
        from_h = self._gates(self._linear(h, "R", rows), len(rows) // size)
        update = self._activate(0, self._add(update, from_h[0]))
        reset = self._activate(0, self._add(reset, from_h[1]))
        if self.settings.linear_before_reset:
            recalled = self._mul(reset, from_h[2])
        else:
            recalled = self._linear(self._mul(reset, h), "R", range(2 * size, 3 * size))
        fresh = self._activate(1, self._add(fresh, recalled))
        return [self._add(fresh, self._mul(update, builder.apply("sub", h, fresh)))]

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self._activate(0, self._both(x, h))]

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.builder.apply("add", a, b)

    def _mul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.builder.apply("mul", a, b)

    def _linear(self, x: Tensor, name: str, rows: range | None = None) -> Tensor:
        builder, kept = self.builder, {} if rows is None else {0: rows}
        weights, bias = (builder.slice(self.weights[key], kept) for key in (name, f"{name}b"))
        if can_be_weights(weights) and bias.data is not None:
            return dense(builder, x, weights, bias.data)
        return self._add(matmul(builder, x, swap_last(builder, weights)), bias)

    def _both(self, x: Tensor, h: Tensor) -> Tensor:
        return self._add(self._linear(x, "W"), self._linear(h, "R"))

    def _gates(self, sums: Tensor, count: int) -> list[Tensor]:
        return self.builder.split(sums, 3, [sums.shape[3] // count] * count)

    def _peep(self, gate: Tensor, index: int, c: Tensor) -> Tensor:
        if "P" not in self.weights:
            return gate
        size = c.shape[-1]
        peephole = self.builder.slice(
            self.weights["P"], {0: range(index * size, (index + 1) * size)}
        )
        return self._add(gate, self._mul(c, peephole))

    def _activate(self, index: int, x: Tensor) -> Tensor:
        formula, clip = self.settings.activations[index], self.settings.clip
        return self.builder.map(lambda v: formula(v if clip is None else clamp(v, -clip, clip)), x)
