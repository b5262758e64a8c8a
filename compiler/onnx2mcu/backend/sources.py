"""NAME.h, NAME.c, NAME_weights.c and the runtime headers that they need."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.indent import indent
from onnx2mcu.backend.loops import around
from onnx2mcu.backend.operand import Operand
from onnx2mcu.backend.program import Program, write_program
from onnx2mcu.backend.selection import Selection
from onnx2mcu.backend.symbols import Symbols
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.plan import ARENA_ALIGN, Plan
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, limits
from onnx2mcu.resources import RUNTIME_C, render

_RUNTIME_INCLUDE = re.compile(r'#include "(onnx2mcu_\w+\.h)"')


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    fingerprint: str
    kernels: dict[Node, str]
    """For each node that computes, in the order of the layers' numbers."""
    layer_bytes: dict[Node, int]
    weight_bytes: int
    code_bytes: int
    """An estimate: only a compiler for the chip can tell."""


@dataclass(frozen=True)
class _Argument:
    """A public input or output, as the C API shows it."""

    accessor: str
    parameter: str
    port: Port
    stored: Operand

    @property
    def ctype(self) -> str:
        return "bool" if self.port.dtype == BOOL else c_type(self.port.dtype)

    @property
    def bounds(self) -> tuple[int, int]:
        return limits(self.stored.dtype)

    @property
    def channels(self) -> dict[str, int] | None:
        """Where each index along an axis has its own scale."""
        quant = self.port.quant
        return None if quant is None or quant.axis is None else around(self.port.shape, quant.axis)


def _arguments(side: str, pairs: list[tuple[Port, Tensor]], program: Program) -> list[_Argument]:
    return [
        _Argument(
            f"{side}_{i}", side if len(pairs) == 1 else f"{side}_{i}", port, program.operand(x)
        )
        for i, (port, x) in enumerate(pairs)
    ]


def _runtime_headers(names: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in sorted(names):
        found[name] = (RUNTIME_C / name).read_text("utf-8")
        found |= _runtime_headers(_RUNTIME_INCLUDE.findall(found[name]))
    return found


def _state_starts(model: Model, symbols: Symbols) -> list[str | None]:
    """The constant that each state starts from, or None where that is all zero bytes."""
    starts = [model.start_of(state) for state in model.states]
    return [symbols.constant(f"start_{i}", x) if x.any() else None for i, x in enumerate(starts)]


def _estimate_code(source: str) -> int:
    """Fitted to builds at -O2 for the three emulated cores. It is often off by half."""
    return 1000 + 2 * source.count(";") + 70 * source.count("for (")


def write_c(model: Model, plan: Plan, selection: Selection, name: str, psram: bool) -> Sources:
    """`model.graph` is the plan's graph."""
    symbols, graph = Symbols(name), model.graph
    program = write_program(plan, selection, symbols, "layer")
    inputs = [(model.inputs[i], graph.inputs[i]) for i in model.public_inputs]
    outputs = [(model.outputs[i], graph.outputs[i]) for i in model.public_outputs]
    sides = {"inputs": _arguments("input", inputs, program)}
    sides["outputs"] = _arguments("output", outputs, program)
    scales = {}
    for argument in sides["inputs"] + sides["outputs"]:
        if argument.port.dtype == np.float16:
            symbols.headers.add("onnx2mcu_half.h")
        if argument.channels and (quant := argument.port.quant):
            scales[f"{name}_{argument.accessor}_scales"] = quant.scale.astype(FLOAT)
            scales[f"{name}_{argument.accessor}_zero_points"] = quant.zero_point.astype(INT32)
    values = {
        **sides,
        "name": name,
        "NAME": name.upper(),
        "target": selection.target,
        "program": program,
        "starts": _state_starts(model, symbols),
        "symbols": symbols,
        "scales": scales,
        "align": ARENA_ALIGN,
        "psram": psram,
    }
    files = {
        f"{name}.c": indent(render("model/model.c.j2", **values)),
        f"{name}_weights.c": render("model/weights.c.j2", **values),
    }
    fingerprint = hashlib.sha256("".join(files.values()).encode()).hexdigest()[:16]
    files[f"{name}.h"] = render("model/model.h.j2", **values, fingerprint=fingerprint)
    return Sources(
        files | _runtime_headers([*symbols.headers, "onnx2mcu_status.h"]),
        fingerprint,
        {node: layer.kernel for node, layer in program.layers.items()},
        {node: layer.weight_bytes for node, layer in program.layers.items()},
        symbols.constant_bytes + sum(array.nbytes for array in scales.values()),
        _estimate_code(files[f"{name}.c"]),
    )
