"""Prints docs/operators.md: `python -m onnx2mcu.frontend.onnx.table > docs/operators.md`."""

from onnx2mcu.frontend.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from onnx2mcu.frontend.onnx.ops import OPERATORS
from onnx2mcu.frontend.onnx.registry import MICROSOFT, ML

_TITLES = {
    "": "Standard operators",
    ML: f"scikit-learn's operators (`{ML}`)",
    MICROSOFT: f"ONNX Runtime's operators (`{MICROSOFT}`)",
}
_INTRODUCTION = f"""\
# Supported operators

<!-- Generated: python -m onnx2mcu.frontend.onnx.table > docs/operators.md -->

Each operator is taken in opsets {OLDEST_OPSET} to {NEWEST_OPSET}, with all its attributes
unless a note says otherwise. "Constant" means known at compile time: an initializer, or anything
computed from constants and shapes. `onnx2mcu inspect MODEL.onnx` lists all that a model needs
beyond this page.

Also taken are local functions, and operators that ONNX defines by a function body
made of the operators below, such as `Attention` and `RotaryEmbedding`.
[Models](models.md) covers element types, shapes and limits.
"""


def operator_table() -> str:
    lines = [_INTRODUCTION]
    for domain, title in _TITLES.items():
        notes = {name: op.note for (own, name), op in OPERATORS.items() if own == domain}
        lines += [f"## {title}", "", "| Operator | Note |", "| --- | --- |"]
        lines += [f"| {name} | {note} |" for name, note in sorted(notes.items())]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(operator_table(), end="")
