"""The manifest's entries for tensors, layers and buffers."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from onnx2mcu.folder.manifest import (
    BufferEntry,
    LayerEntry,
    QualityEntry,
    StateEntry,
    TensorEntry,
    Time,
)
from onnx2mcu.ir.graph import Node, Tensor
from onnx2mcu.ir.model import Model, Port
from onnx2mcu.ir.plan import Extent, Plan
from onnx2mcu.ir.types import FLOAT, Quant
from onnx2mcu.judge import Verdict

_UNSCALED = Quant.of(1.0)


class Noise(Protocol):
    @property
    def sqnr(self) -> float: ...

    @property
    def clipped(self) -> float: ...


def _tensor(port: Port, tensor: Tensor, plan: Plan) -> TensorEntry:
    quant = port.quant or _UNSCALED
    entry = TensorEntry(
        name=port.name,
        shape=list(port.shape),
        dtype=tensor.dtype.name,
        onnx_dtype=port.dtype.name,
        scale=quant.scale.astype(FLOAT).tolist(),
        zero_point=quant.zero_point.tolist(),
        exponent=quant.exponent,
        channels_last=port.channels_last,
        offset=plan.places[tensor].offset,
        bytes=tensor.nbytes,
    )
    if quant.axis is not None:
        entry["axis"] = quant.axis
    if frame := port.frame:
        entry["frame"] = {"pixels": frame.pixels, "width": frame.width, "height": frame.height}
    return entry


def inputs(model: Model, plan: Plan) -> list[TensorEntry]:
    entries = {i: _tensor(model.inputs[i], plan.graph.inputs[i], plan) for i in model.public_inputs}
    for s in model.streams:
        entries[s.input]["stream"] = {"axis": s.axis, "step": s.step, "window": s.length}
    return list(entries.values())


def outputs(model: Model, plan: Plan) -> list[TensorEntry]:
    entries = {
        i: _tensor(model.outputs[i], plan.graph.outputs[i], plan) for i in model.public_outputs
    }
    for index, entry in entries.items():
        if rows := model.outputs[index].rows:
            entry["rows"] = model.public_outputs.index(rows.count)
    return list(entries.values())


def states(model: Model, plan: Plan) -> list[StateEntry]:
    return [
        {
            **_tensor(model.inputs[state.input], plan.graph.inputs[state.input], plan),
            "input": model.inputs[state.input].name,
            "output": model.outputs[state.output].name,
        }
        for state in model.states
    ]


def _exponent_range(quant: Quant | None) -> list[int] | None:
    if quant is None or quant.axis is None:
        return None
    exponents = np.rint(np.log2(quant.scale))
    return [int(exponents.min()), int(exponents.max())]


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return round(value, 6) if math.isfinite(value) else None


def layers(
    plan: Plan,
    kernels: Mapping[Node, str],
    weight_bytes: Mapping[Node, int],
    noise: Mapping[str, Noise],
    times: Mapping[Node, Time],
) -> list[LayerEntry]:
    position = {node: index for index, node in enumerate(plan.graph.nodes)}
    # An operator may become several layers of one name; its noise is that of the last.
    last_of_name = {node.origin.name: node for node in kernels}
    entries: list[LayerEntry] = []
    for stage in (stage for stage in plan.stages if stage.calls):
        hook = len(entries) + len(stage.nodes) - 1
        gone = {x.owner for x in plan.extents if x.first == x.last} if stage.nodes[1:] else set()
        for node in stage.nodes:
            name, y = node.origin.name, node.outputs[0]
            measured = noise.get(name) if last_of_name[name] is node else None
            entries.append(
                LayerEntry(
                    index=len(entries),
                    node=position[node],
                    name=name,
                    op=node.op.label,
                    onnx_nodes=list(node.origin.onnx_nodes),
                    kernel=kernels[node],
                    input_shapes=[list(x.shape) for x in node.inputs if x.data is None],
                    shape=list(y.shape),
                    dtype=y.dtype.name,
                    scale=float(y.quant.scale) if y.quant and y.quant.axis is None else None,
                    exponent=y.quant.exponent if y.quant else None,
                    exponent_range=_exponent_range(y.quant),
                    macs=int(node.macs),
                    weight_bytes=weight_bytes[node],
                    hook=hook,
                    offsets=[None if t in gone else plan.places[t].offset for t in node.outputs],
                    sqnr=_finite(measured.sqnr) if measured else None,
                    clipped=_finite(measured.clipped) if measured else None,
                    estimate=times[node],
                )
            )
            if node.origin.positions:
                entries[-1]["positions"] = node.origin.positions
    return entries


def quality(verdict: Verdict) -> list[QualityEntry]:
    """The weakest part first."""
    return [
        QualityEntry(
            output=x.output,
            part=x.part,
            sqnr=round(x.sqnr, 2),
            agreement=x.agreement,
            setting=x.setting,
        )
        for x in sorted(verdict.findings, key=lambda x: x.sqnr)
    ]


def buffers(model: Model, plan: Plan) -> list[BufferEntry]:
    stage_of_layer = [i for i, stage in enumerate(plan.stages) if stage.calls for _ in stage.nodes]
    input_names = {x: port.name for x, port in zip(plan.graph.inputs, model.inputs, strict=True)}

    def entry(extent: Extent) -> BufferEntry:
        owner = extent.owner
        node = owner if isinstance(owner, Node) else owner.producer
        first = min(bisect_left(stage_of_layer, extent.first), max(len(stage_of_layer) - 1, 0))
        return BufferEntry(
            name=node.origin.name if node else input_names[owner],  # type: ignore[index]
            kind=extent.kind,
            offset=extent.offset,
            bytes=extent.size,
            first=first,
            last=max(first, bisect_left(stage_of_layer, extent.last + 1) - 1),
        )

    return sorted(map(entry, plan.extents), key=lambda buffer: (buffer["first"], buffer["offset"]))


def exponent_text(layer: LayerEntry) -> str:
    """For a table: the exponent, the range of exponents, or else the scale."""
    if layer["exponent_range"]:
        return "{}..{}".format(*layer["exponent_range"])
    if layer["exponent"] is not None:
        return str(layer["exponent"])
    return "" if layer["scale"] is None else f"x{layer['scale']:.3g}"
