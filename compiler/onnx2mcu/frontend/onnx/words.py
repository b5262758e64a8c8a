"""Takes strings, as indices, through the operators that only pick or reshape them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from onnx2mcu.frontend.onnx.node import OnnxNode, Value, Words
from onnx2mcu.ir.graph import Tensor

_PICKERS = frozenset((
    "ArrayFeatureExtractor", "Flatten", "Gather", "GatherElements", "Reshape", "Slice", "Squeeze",
    "Transpose", "Unsqueeze",
))  # fmt: skip


def through_words(
    node: OnnxNode, lower: Callable[[OnnxNode], Sequence[Value | None]]
) -> Sequence[Value | None]:
    words = node.inputs[0] if node.inputs else None
    if not isinstance(words, Words):
        return lower(node)
    if node.op == "Cast" and node.integer("to") == onnx.TensorProto.STRING:
        return [words]
    if node.op not in _PICKERS:
        return lower(node)
    (picked,) = lower(replace(node, inputs=[words.indices, *node.inputs[1:]]))
    assert isinstance(picked, Tensor)
    return [Words(picked, words.names)]
