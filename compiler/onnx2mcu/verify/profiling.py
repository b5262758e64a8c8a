"""`onnx2mcu profile`: what one inference costs on the target's emulated core."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx2mcu.errors import ToolError
from onnx2mcu.folder.manifest import LayerEntry
from onnx2mcu.folder.stored import Folder
from onnx2mcu.ir.reference import stored_inputs
from onnx2mcu.progress import Progress, silent
from onnx2mcu.verify.checker import Checker, Differs
from onnx2mcu.verify.harness import open_harness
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


@dataclass(frozen=True)
class Profile:
    """Instructions that an emulator retired. They are not cycles, nor time on a board."""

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
            counts = harness.instructions_by_hook(inputs) if layers else {}
        except RunFault as fault:
            raise ToolError(
                f"On {core.name}, the C in {folder.path} {fault}. "
                "`onnx2mcu verify --on emulator` tells more."
            ) from fault
        progress(task, 2, 3)
        difference = _difference(Checker(folder, harness, samples))
        progress(task, 3, 3)
    manifest = folder.manifest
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
        layer_costs(folder, counts),
        difference,
    )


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
    )


def _per_mac(instructions: int, macs: int) -> float | None:
    return instructions / macs if macs else None


def _difference(checker: Checker) -> Difference | None:
    try:
        list(checker.outputs())
    except Differs as differs:
        return differs.difference
    return None
