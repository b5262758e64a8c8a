"""Layers with their activation, as ONNX Runtime's optimizer saves them."""

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.node import OnnxNode, require_shape
from onnx2mcu.frontend.onnx.ops.activations import ACTIVATIONS, Activation
from onnx2mcu.frontend.onnx.ops.convolution import plain_conv
from onnx2mcu.frontend.onnx.ops.products import plain_gemm
from onnx2mcu.frontend.onnx.registry import MICROSOFT, lowers
from onnx2mcu.ir.expr import clamp
from onnx2mcu.ir.graph import Tensor

_ACTIVATIONS = {
    "": Activation(lambda x: x),
    "Clip": Activation(clamp, {"min": 0, "max": 0}),
    **ACTIVATIONS,
}


def _activated(node: OnnxNode, y: Tensor, name: str, parameters: list[float]) -> Tensor:
    formula = _ACTIVATIONS[name].formula
    return node.builder.map(lambda value: formula(value, *parameters), y) if name else y


@lowers("FusedConv", domain=MICROSOFT)
def _fused_conv(node: OnnxNode) -> Tensor:
    y, name = plain_conv(node), node.choice("activation", *_ACTIVATIONS)
    if node.has_input(3):
        y = node.builder.apply("add", y, require_shape(node.input(3), y.shape, "the addend Z"))
    count = len(_ACTIVATIONS[name].defaults)
    parameters = node.numbers("activation_params", finite=name != "Clip") if count else []
    require(len(parameters) == count, f"{name} needs {count} activation_params, not {parameters}")
    return _activated(node, y, name, parameters)


@lowers("FusedGemm", domain=MICROSOFT)
def _fused_gemm(node: OnnxNode) -> Tensor:
    name = node.choice("activation", "", *ACTIVATIONS)
    defaults = _ACTIVATIONS[name].defaults.items()
    parameters = [node.number(f"activation_{key}", default) for key, default in defaults]
    return _activated(node, plain_gemm(node), name, parameters)
