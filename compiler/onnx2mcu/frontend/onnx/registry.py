"""The table of ONNX operators that we lower. The modules of `ops` fill it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx2mcu.frontend.onnx.node import OnnxNode, Value

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"

Results = Value | Sequence[Value | None]
"""A node's outputs in order. One that nothing reads may be None, or left off the end."""
Lowering = Callable[[OnnxNode], Results]
_Function = TypeVar("_Function", bound=Lowering)


@dataclass(frozen=True)
class Operator:
    lower: Lowering
    note: str
    """For the table in the docs: what must be constant, and what is left out."""

    def results(self, node: OnnxNode) -> Sequence[Value | None]:
        given = self.lower(node)
        return [given] if isinstance(given, Value) else given


OPERATORS: dict[tuple[str, str], Operator] = {}
"""By domain and name."""


def lowers(*names: str, domain: str = "", note: str = "") -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names:
            assert (domain, name) not in OPERATORS, name
            OPERATORS[domain, name] = Operator(function, note)
        return function

    return register
