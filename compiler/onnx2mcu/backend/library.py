"""The code that a model's layers draw from the C library and the compiler's."""

import re

from onnx2mcu.ir.graph import Graph
from onnx2mcu.ir.types import FLOAT
from onnx2mcu.targets import Target

_SOFT_FLOAT_BYTES = 3000
_FUNCTION_BYTES = {
    r"expf|o2m_sigmoid_f32": 900,
    r"logf": 800,
    r"powf": 2000,
    r"sinf|cosf": 4000,
    r"expm1f|tanhf": 1300,
    r"erff": 2500,
    r"log1pf|asinhf|acoshf|asinf|acosf|atanf": 1100,
    r"sqrtf|floorf|ceilf|fmodf|o2m_mod_f32": 400,
    r"o2m_(?:div|mod|fmod)_[iu]64": 1000,
    r"o2m_isqrt_\w+": 500,
}
"""Round figures for picolibc on rv32imc. Functions of one row share most of their code."""


def library_bytes(source: str, graph: Graph, target: Target) -> int:
    """`source` is the model's C."""
    called = (
        size for names, size in _FUNCTION_BYTES.items() if re.search(rf"\b(?:{names})\(", source)
    )
    has_floats = any(
        x.dtype == FLOAT for node in graph.nodes for x in (*node.inputs, *node.outputs)
    )
    return sum(called) + _SOFT_FLOAT_BYTES * (has_floats and not target.core.has_fpu)
