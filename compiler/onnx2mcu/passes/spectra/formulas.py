"""Follows readings of a spectrum through an elementwise formula."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx2mcu.ir import expr as ex
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.types import FLOAT, Array
from onnx2mcu.passes.affine import is_uniform
from onnx2mcu.passes.spectra.readings import Reading, side_by_side

_LEAST_ENERGY, _LEAST_EXPONENT = 1e-37, 0.2
"""The one keeps a logarithm finite, and raised to the other it is still nothing."""


@dataclass(frozen=True)
class Compressed:
    """Energies raised to a power under 1: the exponential of `logarithm`."""

    logarithm: Reading


def _compressed(x: Reading, exponent: float) -> Reading | Compressed | None:
    if exponent == 0.5 and (root := x.root()):
        return root
    positive = x.at_least(_LEAST_ENERGY) if _LEAST_EXPONENT <= exponent < 1 else None
    logarithm = positive and positive.logarithm()
    scaled = logarithm and logarithm.scaled(np.full(x.columns, exponent))
    return scaled and Compressed(scaled)


def _of_one(function: str, x: Reading) -> Reading | Compressed | None:
    match function:
        case "neg":
            return x.scaled(-np.ones(x.columns))
        case "abs" if x.is_energy:
            return x
        case "sqrt":
            return _compressed(x, 0.5)
        case "log":
            return x.logarithm()
        case "log1p" if raised := x.shifted(np.ones(x.columns)):
            return raised.logarithm()
    return None


def _with_numbers(function: str, x: Reading, numbers: Array) -> Reading | Compressed | None:
    """`numbers` has one for each column."""
    if function == "min" and numbers.min() >= np.finfo(FLOAT).max:
        return x
    if not np.isfinite(numbers).all():
        return None
    match function:
        case "add" | "sub":
            return x.shifted(numbers if function == "add" else -numbers)
        case "mul":
            return x.scaled(numbers)
        case "div" if numbers.all():
            return x.scaled(1 / numbers)
        case "max" if is_uniform(numbers):
            return x.at_least(float(numbers[0]))
        case "pow" if is_uniform(numbers):
            return x.squared() if numbers[0] == 2 else _compressed(x, float(numbers[0]))
    return None


def _step(
    function: str, operands: list[Reading | Array], output: Tensor
) -> Reading | Compressed | None:
    match operands:
        case [Reading() as x]:
            return _of_one(function, x)
        case [Reading() as x, Reading() as other] if function == "mul" and x is other:
            return x.squared()
        case [Reading() as x, Reading() as other] if function == "add":
            both, columns = side_by_side([x, other]), np.arange(x.columns)
            return both and both.paired(columns, columns + x.columns)
        case [np.ndarray() as numbers, Reading() as x] if function in ("add", "mul", "max", "min"):
            return _step(function, [x, numbers], output)
        case [Reading() as x, np.ndarray() as numbers]:
            rows = np.broadcast_to(numbers, output.shape).reshape(-1, x.columns)
            if np.all(rows == rows[0]):
                return _with_numbers(function, x, rows[0].astype(np.float64))
    return None


def through_formula(node: Node, readings: Mapping[Tensor, Reading]) -> Reading | Compressed | None:
    """Every input is a constant or has a reading."""
    formula = node.op.formula
    assert formula is not None
    if any(x.data is None and x.shape != node.output.shape for x in node.inputs):
        return None
    constants = [np.zeros(()) if x.data is None else x.data for x in node.inputs]
    values: dict[ex.Expr, Reading | Array] = {}
    for step in ex.walk(formula):
        operands = [values[operand] for operand in step.args]
        if step.function == "arg" and node.inputs[step.value].data is None:
            values[step] = readings[node.inputs[step.value]]
        elif not any(isinstance(operand, Reading) for operand in operands):
            values[step] = ex.evaluate(step, constants)
        else:
            result = _step(step.function, operands, node.output)
            if not isinstance(result, Reading):
                return result if step is formula else None
            values[step] = result
    last = values[formula]
    return last if isinstance(last, Reading) else None
