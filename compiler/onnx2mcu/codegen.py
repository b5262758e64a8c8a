"""From a finished graph to the files of an output folder."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from onnx2mcu.backend import write_c
from onnx2mcu.backend.library import library_bytes
from onnx2mcu.firmware import build_files
from onnx2mcu.folder import stored
from onnx2mcu.folder.fit import fit_warnings
from onnx2mcu.folder.manifest import FORMAT, Manifest, Provenance
from onnx2mcu.ir.model import Model
from onnx2mcu.options import Options
from onnx2mcu.passes import pad_channels
from onnx2mcu.report import describe
from onnx2mcu.report.estimate import estimate, layer_times
from onnx2mcu.report.html import report_html
from onnx2mcu.schedule import Offers, check_plan, plan_memory
from onnx2mcu.targets import Placement, target_named


@dataclass(frozen=True)
class Output:
    manifest: Manifest
    files: dict[str, bytes]


def generate(
    model: Model,
    name: str,
    options: Options,
    onnx: bytes,
    noise: Mapping[str, describe.Noise],
    provenance: Provenance | None = None,
) -> Output:
    """`onnx` is stored for `verify`."""
    target = target_named(options.target)
    placement = Placement(options.arena, options.weights, options.code)
    offers, least_ram = Offers(target, placement, cores=options.cores), options.optimize == "ram"
    macs, graph = int(model.graph.macs), model.graph
    if target.vector_bytes:
        graph = pad_channels(graph, target.vector_bytes, least_ram or bool(options.ram_limit))
    schedule = plan_memory(graph, model.states, offers, least_ram, options.ram_limit)
    plan = schedule.plan
    check_plan(plan)
    model = replace(model, graph=plan.graph)
    classes = provenance.get("classes", ()) if provenance else ()
    sources = write_c(
        model,
        plan,
        schedule.kernels,
        name,
        target,
        placement,
        options.cores,
        options.preload,
        classes,
    )
    times = layer_times(schedule.works(target), target, placement)
    shared_code = sources.shared_code_bytes + library_bytes(
        sources.files[f"{name}.c"], plan.graph, target
    )
    manifest = Manifest(
        format=FORMAT,
        name=name,
        target=options.target,
        quantize=options.quantize,
        optimize=options.optimize,
        fingerprint=sources.fingerprint,
        inputs=describe.inputs(model, plan),
        outputs=describe.outputs(model, plan),
        states=describe.states(model, plan),
        arena_bytes=plan.size,
        weight_bytes=sources.weight_bytes,
        flash_bytes=sources.weight_bytes + shared_code + schedule.work.code_bytes,
        macs=macs,
        estimate=estimate(times, shared_code, target, placement),
        layers=describe.layers(plan, sources.kernels, sources.layer_bytes, noise, times),
        buffers=describe.buffers(model, plan),
        placement=asdict(placement),
        **(provenance or Provenance()),
        notices=list(model.notices),
        files=[],
    )
    manifest["notices"] += fit_warnings(manifest, target)
    texts = sources.files | build_files(name, target)
    texts["report.html"] = report_html(manifest, target)
    manifest["files"] = sorted([*texts, f"{name}.json", f"{name}{stored.SUFFIX}"])
    texts[f"{name}.json"] = json.dumps(manifest, indent=1) + "\n"
    files = {file: text.encode() for file, text in texts.items()}
    return Output(manifest, files | {f"{name}{stored.SUFFIX}": stored.pack(model, onnx)})
