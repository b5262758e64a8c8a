"""Activation functions, each as one expression."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from onnx2mcu.errors import require
from onnx2mcu.frontend.onnx.builder import broadcasts_to
from onnx2mcu.frontend.onnx.node import OnnxNode
from onnx2mcu.frontend.onnx.ops.formulas import (
    add,
    div,
    less,
    maximum,
    minimum,
    mul,
    scale_and_shift,
)
from onnx2mcu.frontend.onnx.registry import MICROSOFT, lowers
from onnx2mcu.ir.builder import constant
from onnx2mcu.ir.expr import Expr, call, clamp, where
from onnx2mcu.ir.graph import Tensor
from onnx2mcu.ir.types import FLOAT


def leaky_relu(x: Expr, alpha: Expr | float) -> Expr:
    return where(less(x, 0), mul(x, alpha), x)


def _elu(x: Expr, alpha: float) -> Expr:
    return where(less(x, 0), mul(call("expm1", x), alpha), x)


def _celu(x: Expr, alpha: float) -> Expr:
    require(alpha != 0, "alpha must not be 0")
    return add(maximum(x, 0), minimum(mul(call("expm1", div(x, alpha)), alpha), 0))


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return clamp(scale_and_shift(x, alpha, beta), 0, 1)


def _softplus(x: Expr) -> Expr:
    """In the form whose exponential cannot overflow."""
    return add(maximum(x, 0), call("log1p", call("exp", call("neg", call("abs", x)))))


@dataclass(frozen=True)
class Activation:
    formula: Callable[..., Expr]
    defaults: Mapping[str, float] = field(default_factory=dict)
    """Its attributes, in the order in which `formula` takes them."""


ACTIVATIONS: Mapping[str, Activation] = {
    "Relu": Activation(lambda x: maximum(x, 0)),
    "Sigmoid": Activation(lambda x: call("sigmoid", x)),
    "Tanh": Activation(lambda x: call("tanh", x)),
    "LeakyRelu": Activation(leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": Activation(lambda x, alpha: where(less(alpha, x), x, 0), {"alpha": 1}),
    "Elu": Activation(_elu, {"alpha": 1}),
    "Celu": Activation(_celu, {"alpha": 1}),
    "Selu": Activation(
        lambda x, alpha, gamma: mul(_elu(x, alpha), gamma),
        {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    ),
    "HardSigmoid": Activation(_hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": Activation(lambda x: mul(x, _hard_sigmoid(x, 1 / 6, 0.5))),
    "Softplus": Activation(_softplus),
    "Softsign": Activation(lambda x: div(x, add(call("abs", x), 1))),
    "Mish": Activation(lambda x: mul(x, call("tanh", _softplus(x)))),
    "Swish": Activation(lambda x, alpha: mul(x, call("sigmoid", mul(x, alpha))), {"alpha": 1}),
}


def activate(node: OnnxNode, name: str, x: Tensor) -> Tensor:
    activation = ACTIVATIONS[name]
    parameters = [node.number(*attribute) for attribute in activation.defaults.items()]
    return node.builder.map(lambda value: activation.formula(value, *parameters), x)


@lowers(*ACTIVATIONS)
def _activation(node: OnnxNode) -> Tensor:
    return activate(node, node.op, node.input(0))


@lowers("Gelu")
@lowers("Gelu", domain=MICROSOFT)
def _gelu(node: OnnxNode) -> Tensor:
    is_exact = node.choice("approximate", "none", "tanh") == "none"

    def formula(x: Expr) -> Expr:
        if is_exact:
            gate = call("erf", mul(x, math.sqrt(0.5)))
        else:
            cubic = add(x, mul(mul(mul(x, x), x), 0.044715))
            gate = call("tanh", mul(cubic, math.sqrt(2 / math.pi)))
        return mul(mul(x, 0.5), add(gate, 1))

    require(node.input(0).dtype == FLOAT, "its input must be float")
    return node.builder.map(formula, node.input(0))


@lowers("PRelu")
def _prelu(node: OnnxNode) -> Tensor:
    x, slope = node.input(0), node.weights(1, "the slope")
    require(
        broadcasts_to(slope.shape, x.shape),
        f"the slope's shape {list(slope.shape)} does not broadcast to the input's {list(x.shape)}",
    )
    return node.builder.map(leaky_relu, x, slope)


@lowers("Clip")
def _clip(node: OnnxNode) -> Tensor:
    x, bounds = node.input(0), {}
    for position, name, function in ((1, "min", "max"), (2, "max", "min")):
        bound = node.optional(position)
        if name in node.attributes:
            bound = constant(node.number(name, finite=False), x.dtype)
        if bound is not None:
            require(bound.size == 1, f"{name} must be one value, not shape {list(bound.shape)}")
            is_nan = bound.data is not None and math.isnan(bound.data.item())
            require(not is_nan, f"{name} is NaN, but must be a finite number or an infinity")
            bounds[function] = node.builder.reshape(bound, ())

    def formula(value: Expr, *limits: Expr) -> Expr:
        for function, limit in zip(bounds, limits, strict=True):
            value = call(function, value, limit)
        return value

    return node.builder.map(formula, x, *bounds.values()) if bounds else x
