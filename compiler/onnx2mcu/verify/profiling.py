"""`onnx2mcu profile`: what one inference costs on the target's emulated core."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onnx2mcu.errors import ToolError
from onnx2mcu.folder.manifest import Estimate, LayerEntry, Manifest, Time
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.reference import stored_inputs
from onnx2mcu.ir.types import Array
from onnx2mcu.progress import Progress, silent
from onnx2mcu.targets import Placement, Work, target_named, waiting
from onnx2mcu.verify.checker import Checker, Differs
from onnx2mcu.verify.harness import Harness, open_harness
from onnx2mcu.verify.machine import DEFAULT_BUILD, BuildOptions
from onnx2mcu.verify.runner import Difference, RunFault
from onnx2mcu.verify.verification import core_of


@dataclass(frozen=True)
class LayerCost:
    """Of one layer, or of a group that is streamed together."""

    first: int
    last: int
    """The manifest's indices."""
    name: str
    op: str
    kernel: str
    shape: list[int]
    macs: int
    instructions: int
    per_mac: float | None
    estimate: Time | None
    """The manifest's or, from `profile`, one from the measured instructions and traffic."""


@dataclass(frozen=True)
class Profile:
    """What an emulator measured, and the time that follows from it. No board was timed."""

    name: str
    target: str
    core: str
    compiler: str
    instructions: int
    """Of NAME_invoke with no hook compiled in, so not quite the sum of the layers."""
    macs: int
    per_mac: float | None
    stack_bytes: int
    static_ram_bytes: int
    flash_bytes: int
    """NAME_invoke linked alone, with the library functions that it needs."""
    layers: list[LayerCost]
    flash_traffic_bytes: int | None
    """Constants drawn through an empty flash cache. None if that was not measured."""
    estimate: Estimate | None
    """From the layers' measurements. None without them, or for a folder of format 1."""
    difference: Difference | None
    """Set if the measured run did not give the reference's outputs."""


def profile(
    folder: Folder,
    progress: Progress = silent,
    *,
    build: BuildOptions = DEFAULT_BUILD,
    layers: bool = True,
) -> Profile:
    """Measures the first seeded sample. Without `layers`, it saves a second build."""
    core, samples = core_of(folder, build), folder.samples[:1]
    inputs, task = stored_inputs(folder.model, samples[0]), f"Profiling on {core.name}"
    with open_harness(folder, core) as harness:
        try:
            progress(task, 0, 3)
            instructions, stack = harness.instructions(inputs), harness.stack_bytes(inputs)
            flash, static_ram = harness.footprint()
            progress(task, 1, 3)
            counts, traffic = _by_hook(harness, inputs, folder) if layers else ({}, None)
        except RunFault as fault:
            raise ToolError(
                f"On {core.name}, the C in {folder.path} {fault}. "
                "`onnx2mcu verify --on emulator` tells more."
            ) from fault
        progress(task, 2, 3)
        difference = _difference(Checker(folder, harness, samples))
        progress(task, 3, 3)
    manifest = folder.manifest
    costs = [_corrected(cost, traffic, manifest) for cost in layer_costs(folder, counts)]
    return Profile(
        folder.name,
        manifest["target"],
        core.name,
        core.compiler,
        instructions,
        manifest["macs"],
        _per_mac(instructions, manifest["macs"]),
        stack,
        static_ram,
        flash,
        costs,
        None if traffic is None else sum(traffic.values()),
        _total(costs, manifest),
        difference,
    )


def _by_hook(
    harness: Harness, inputs: Sequence[Array], folder: Folder
) -> tuple[dict[int, int], dict[int, int] | None]:
    """Traffic takes a compiler for the host, and a QEMU that loads plugins. The rest does not."""
    cache = target_named(folder.manifest["target"]).cache
    if cache and folder.manifest["placement"]["weights"] != "internal":
        with suppress(ToolError):
            return harness.costs_by_hook(inputs, cache.size)
    return harness.instructions_by_hook(inputs), None


def _time(instructions: int, traffic: int, computing_ms: float, waiting_ms: float) -> Time:
    return Time(
        instructions=instructions,
        flash_traffic_bytes=traffic,
        computing_ms=computing_ms,
        waiting_ms=waiting_ms,
        milliseconds=computing_ms + waiting_ms,
    )


def _sum(times: Sequence[Time]) -> Time:
    return _time(
        sum(time["instructions"] for time in times),
        sum(time["flash_traffic_bytes"] for time in times),
        sum(time["computing_ms"] for time in times),
        sum(time["waiting_ms"] for time in times),
    )


def _corrected(cost: LayerCost, traffic: Mapping[int, int] | None, manifest: Manifest) -> LayerCost:
    """An instruction and a fetched byte keep the cycles that the compiler expected of them."""
    if (told := cost.estimate) is None:
        return cost
    fetched = told["flash_traffic_bytes"] if traffic is None else traffic[cost.last]
    target, placement = target_named(manifest["target"]), Placement(**manifest["placement"])
    byte_ms = waiting(Work(flash_bytes=1), target, placement) / (
        1000 * manifest["estimate"]["clock_mhz"]
    )
    waiting_ms = max(told["waiting_ms"] + (fetched - told["flash_traffic_bytes"]) * byte_ms, 0)
    computing_ms = told["computing_ms"] * cost.instructions / max(told["instructions"], 1)
    return replace(cost, estimate=_time(cost.instructions, fetched, computing_ms, waiting_ms))


def _total(costs: Sequence[LayerCost], manifest: Manifest) -> Estimate | None:
    if "estimate" not in manifest or not costs:
        return None
    told, layers = manifest["estimate"], [layer["estimate"] for layer in manifest["layers"]]
    shared_code = _time(0, 0, 0, told["waiting_ms"] - _sum(layers)["waiting_ms"])
    total = _sum([shared_code, *(cost.estimate for cost in costs if cost.estimate)])
    return Estimate(**total, clock_mhz=told["clock_mhz"], flash_mode=told["flash_mode"])


def layer_costs(folder: Folder, counts: Mapping[int, int]) -> list[LayerCost]:
    """`counts` has what was spent on the way to each hook."""
    groups: dict[int, list[LayerEntry]] = {}
    for layer in folder.manifest["layers"]:
        groups.setdefault(layer["hook"], []).append(layer)
    return [_cost(group, counts[hook]) for hook, group in groups.items() if hook in counts]


def _cost(group: list[LayerEntry], instructions: int) -> LayerCost:
    first, last, macs = group[0], group[-1], sum(layer["macs"] for layer in group)
    return LayerCost(
        first["index"],
        last["index"],
        first["name"] if first is last else f"{first['name']} .. {last['name']}",
        ", ".join(dict.fromkeys(layer["op"] for layer in group)),
        ", ".join(dict.fromkeys(layer["kernel"] for layer in group)),
        last["shape"],
        macs,
        instructions,
        _per_mac(instructions, macs),
        _sum([layer["estimate"] for layer in group]) if "estimate" in last else None,
    )


def _per_mac(instructions: int, macs: int) -> float | None:
    return instructions / macs if macs else None


def _difference(checker: Checker) -> Difference | None:
    try:
        list(checker.outputs())
    except Differs as differs:
        return differs.difference
    return None
