"""NAME.h, NAME.c, NAME_weights.c and the runtime headers that they need."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2mcu.backend.c_syntax import c_type
from onnx2mcu.backend.indent import indent
from onnx2mcu.backend.kernel import Kernel
from onnx2mcu.backend.loops import around
from onnx2mcu.backend.operand import Operand
from onnx2mcu.backend.preloads import preloads
from onnx2mcu.backend.program import Program, write_program
from onnx2mcu.backend.self_test import self_test
from onnx2mcu.backend.symbols import Constant, Symbols
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import History, Model, Port
from onnx2mcu.ir.plan import WORD, Plan
from onnx2mcu.ir.types import BOOL, FLOAT, INT32, limits
from onnx2mcu.resources import RUNTIME_C, render
from onnx2mcu.targets import Placement, Target

_RUNTIME_INCLUDE = re.compile(r'#include "(onnx2mcu_\w+\.h)"')
_UNSTAMPED = "\0"
"""Stands for the fingerprint in the text that it is worked out from."""
_API_BYTES, _FUNCTION_BYTES, _CALL_BYTES = 250, 40, 3
"""Code for the C API; for entering and calling a layer; and for one turn of a streamed layer."""


@dataclass(frozen=True)
class Sources:
    files: dict[str, str]
    fingerprint: str
    kernels: dict[Node, str]
    """For each node that computes, in the order of the layers' numbers."""
    layer_bytes: dict[Node, int]
    weight_bytes: int
    shared_code_bytes: int
    """All code but what the layers' Work states. Only a compiler for the chip can tell exactly."""


@dataclass(frozen=True)
class _Argument:
    """A public input or output, as the C API shows it."""

    accessor: str
    parameter: str
    port: Port
    stored: Operand
    count: Operand | None
    """How many of its rows are filled."""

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
    is_alone = sum(not port.is_count for port, _ in pairs) == 1
    return [
        _Argument(
            f"{side}_{i}",
            "frame" if port.frame else side if is_alone else f"{side}_{i}",
            port,
            program.operand(x),
            program.operand(program.plan.graph.outputs[port.rows.count]) if port.rows else None,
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
    """The constant that each state, or each slot of a ring, starts from. None for zero bytes."""
    starts = [s.start if isinstance(s, History) else model.start_of(s) for s in model.states]
    return [
        symbols.constant(f"start_{i}", x) if any(x.tobytes()) else None
        for i, x in enumerate(starts)
    ]


def _calling_bytes(plan: Plan) -> int:
    layers = sum(len(stage.nodes) for stage in plan.stages if stage.calls)
    turns = sum(len(stage.calls) for stage in plan.stages if len(stage.nodes) > 1)
    bodies = sum(map(_calling_bytes, plan.bodies.values()))
    return _FUNCTION_BYTES * layers + _CALL_BYTES * turns + bodies


def _system_headers(target: Target, placement: Placement, cores: int, preload: bool) -> list[str]:
    wanted = {
        "self_test": True,
        "cores": cores == 2,
        "preload": preload,
        "psram": target.psram_loses_stores or "psram" in (placement.arena, placement.weights),
    }
    return [f"onnx2mcu_{topic}.h" for topic, is_wanted in wanted.items() if is_wanted]


def write_c(
    model: Model,
    plan: Plan,
    kernels: Mapping[Node, Kernel],
    name: str,
    target: Target,
    placement: Placement,
    cores: int,
    preload: bool,
    classes: Sequence[str],
) -> Sources:
    """`model.graph` is the plan's graph."""
    symbols, graph = Symbols(name), model.graph
    program = write_program(plan, kernels, symbols, "layer")
    inputs = [(model.inputs[i], graph.inputs[i]) for i in model.public_inputs]
    outputs = [(model.outputs[i], graph.outputs[i]) for i in model.public_outputs]
    sides = {"inputs": _arguments("input", inputs, program)}
    sides["outputs"] = _arguments("output", outputs, program)
    symbols.headers.update(_system_headers(target, placement, cores, preload))
    if frame := next((argument for argument in sides["inputs"] if argument.port.frame), None):
        assert graph.inputs[model.inputs.index(frame.port)].by_address
        symbols.headers.add("onnx2mcu_frame.h")
    scales = {}
    for argument in sides["inputs"] + sides["outputs"]:
        if argument.port.dtype == np.float16:
            symbols.headers.add("onnx2mcu_half.h")
        if argument.channels and (quant := argument.port.quant):
            stem = f"{name}_{argument.accessor}"
            scales[f"{stem}_scales"] = Constant(quant.scale.astype(FLOAT), WORD)
            scales[f"{stem}_zero_points"] = Constant(quant.zero_point.astype(INT32), WORD)
    values = {
        **sides,
        "frame": frame,
        "name": name,
        "NAME": name.upper(),
        "target": target,
        "streams": {model.public_inputs.index(stream.input): stream for stream in model.streams},
        "program": program,
        "starts": _state_starts(model, symbols),
        "symbols": symbols,
        "scales": scales,
        "placement": placement,
        "preloads": preloads(program, target.cache.size, placement)
        if preload and target.cache
        else None,
        "self_test": self_test(model, program),
        "cores": cores,
        "classes": classes,
        "fingerprint": _UNSTAMPED,
    }
    files = {
        f"{name}.c": indent(render("model/model.c.j2", **values)),
        f"{name}_weights.c": render("model/weights.c.j2", **values),
        f"{name}.h": render("model/model.h.j2", **values),
    }
    fingerprint = hashlib.sha256("".join(files.values()).encode()).hexdigest()[:16]
    files = {file: text.replace(_UNSTAMPED, fingerprint) for file, text in files.items()}
    return Sources(
        files | _runtime_headers([*symbols.headers, "onnx2mcu_status.h"]),
        fingerprint,
        {node: layer.kernel for node, layer in program.layers.items()},
        {node: layer.weight_bytes for node, layer in program.layers.items()},
        symbols.constant_bytes + sum(scale.values.nbytes for scale in scales.values()),
        _API_BYTES
        + sum(WORD + len(text) + 1 for text in classes)
        + _calling_bytes(plan)
        + symbols.routine_bytes,
    )
