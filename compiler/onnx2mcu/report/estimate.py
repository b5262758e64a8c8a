"""Milliseconds on the chip, from the Work of the kernels that were chosen. docs/time.md."""

from collections.abc import Mapping

from onnx2mcu.folder.manifest import Estimate, Manifest, Time
from onnx2mcu.ir.graph import Node
from onnx2mcu.targets import (
    FLASH_MHZ,
    FLASH_MODE,
    IDF_RAM_ALLOWANCE,
    QIO_SHARE,
    Placement,
    Target,
    Work,
    computing,
    traffic,
    waiting,
)

_ASSUMED_MHZ = 120
"""For a target that names no chip."""
_WORTH_ADVICE_MS = 0.5


def clock_mhz(target: Target) -> int:
    return target.clock_mhz or _ASSUMED_MHZ


def _time(work: Work, arena_bytes: int, target: Target, placement: Placement) -> Time:
    """`arena_bytes` pass between the cache and PSRAM."""
    each_ms, waited = 1000 * clock_mhz(target), waiting(work, target, placement)
    if target.cache and placement.arena == "psram":
        waited += arena_bytes * (target.cache.psram_cycles_per_byte or 0)
    busy = computing(work, target)
    return Time(
        instructions=round(work.instructions),
        flash_traffic_bytes=round(traffic(work, target, placement)),
        computing_ms=round(busy / each_ms, 6),
        waiting_ms=round(waited / each_ms, 6),
        milliseconds=round((busy + waited) / each_ms, 6),
    )


def _spilled(node: Node, target: Target) -> int:
    """Tensors that outgrow the cache together: each is fetched, and an output is written back."""
    read = sum(x.nbytes for x in node.inputs if x.data is None)
    written = sum(y.nbytes for y in node.outputs)
    return read + 2 * written if target.cache and read + written > target.cache.size else 0


def layer_times(
    works: Mapping[Node, Work], target: Target, placement: Placement
) -> dict[Node, Time]:
    return {n: _time(work, _spilled(n, target), target, placement) for n, work in works.items()}


def estimate(
    layers: Mapping[Node, Time], shared_code_bytes: int, target: Target, placement: Placement
) -> Estimate:
    """The layers' sum, and fetching the code that they share."""
    times = [*layers.values(), _time(Work(code_bytes=shared_code_bytes), 0, target, placement)]
    return Estimate(
        instructions=sum(time["instructions"] for time in times),
        flash_traffic_bytes=sum(time["flash_traffic_bytes"] for time in times),
        computing_ms=round(sum(time["computing_ms"] for time in times), 6),
        waiting_ms=round(sum(time["waiting_ms"] for time in times), 6),
        milliseconds=round(sum(time["milliseconds"] for time in times), 6),
        clock_mhz=clock_mhz(target),
        flash_mode=f"{FLASH_MODE} at {FLASH_MHZ} MHz" if target.cache else None,
    )


def ms_text(milliseconds: float) -> str:
    """No more digits than an estimate deserves."""
    return f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"


def time_text(time: Estimate) -> str:
    total = f"about {ms_text(time['milliseconds'])} ms at {time['clock_mhz']} MHz"
    if time["flash_mode"] is None:
        return f"{total}, if memory never makes it wait"
    return (
        f"{total}: {ms_text(time['computing_ms'])} computing and {ms_text(time['waiting_ms'])} "
        f"waiting for memory, with flash in {time['flash_mode']}"
    )


def advice(manifest: Manifest, target: Target) -> str | None:
    """What would help, where waiting takes longer than computing."""
    time, placement, cache = manifest["estimate"], manifest["placement"], target.cache
    if cache is None or time["waiting_ms"] <= max(time["computing_ms"], _WORTH_ADVICE_MS):
        return None
    per_ms = 1000 * time["clock_mhz"]
    free = (target.static_ram or 0) - IDF_RAM_ALLOWANCE
    free -= manifest["arena_bytes"] * (placement["arena"] == "internal")
    remedies = []
    if placement["weights"] != "internal" and manifest["weight_bytes"] <= free:
        remedies.append("--weights internal")
    if placement["weights"] == "flash":
        fetching = time["flash_traffic_bytes"] * cache.cycles_per_byte / per_ms
        remedies += ["--weights psram"] * target.psram
        saved = ms_text(fetching * (1 - QIO_SHARE))
        remedies.append(f"`project --flash-mode qio`, which would save about {saved} ms")
    if placement["arena"] == "psram":
        remedies.append("--arena internal")
    if placement["weights"] == "internal" and placement["code"] == "flash":
        remedies.append("--code internal")
    return f"Most of that is waiting. Try {', or '.join(remedies or ['a smaller model'])}."
