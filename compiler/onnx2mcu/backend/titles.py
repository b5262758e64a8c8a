"""Short, distinct names for the layers' comments."""

import re
from collections import Counter
from collections.abc import Sequence

from onnx2mcu.ir.graph import Node

_LONGEST = 48


def _shortened(name: str) -> str:
    """Exporters join the names of fused nodes with `;`, and a path ends with what is particular."""
    if len(name) > _LONGEST:
        name = name.split(";")[0]
    if len(name) > _LONGEST:
        name = "..." + re.sub(r"^[^/]*(?=/.)", "", name[3 - _LONGEST :])
    return name


def titles_of(nodes: Sequence[Node]) -> dict[Node, str]:
    names = [_shortened(node.origin.name) for node in nodes]
    totals, seen, titles = Counter(names), Counter[str](), {}
    for node, name in zip(nodes, names, strict=True):
        seen[name] += 1
        titles[node] = name if totals[name] == 1 else f"{name} ({seen[name]} of {totals[name]})"
    return titles
