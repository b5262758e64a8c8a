"""Whether a model suits its chip, and what to do if it does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnx2mcu.folder.manifest import WARNING, Manifest
from onnx2mcu.targets import APP_PARTITION, IDF_FLASH_ALLOWANCE, IDF_RAM_ALLOWANCE, KIB, Target

_IDF_LEAST = 8 * KIB
"""No application takes less than this of any memory for ESP-IDF itself."""


@dataclass(frozen=True)
class Demand:
    """What a model takes of one of the linker's regions."""

    memory: str
    needed: int
    room: int
    allowance: int
    """What should be left for ESP-IDF."""
    remedies: list[str]

    @property
    def cannot_link(self) -> bool:
        return self.needed > self.room - _IDF_LEAST

    def words(self, target: Target) -> str:
        verdict = "won't fit" if self.cannot_link else "may not fit beside ESP-IDF"
        *others, last = self.remedies
        return (
            f"The model {verdict}: it needs {self.needed:,} bytes of {self.memory}, and the "
            f"{target.name} has {self.room:,} for the whole application. "
            f"Try {', '.join([*others, f'or {last}']) if others else last}."
        )


def _sizes(manifest: Manifest) -> dict[str, int]:
    return {
        "arena": manifest["arena_bytes"],
        "weights": manifest["weight_bytes"],
        "code": manifest["flash_bytes"] - manifest["weight_bytes"],
    }


def _placed(manifest: Manifest, place: str) -> dict[str, int]:
    return {part: n for part, n in _sizes(manifest).items() if manifest["placement"][part] == place}


def _in_static_ram(manifest: Manifest, target: Target) -> dict[str, int]:
    parts = _placed(manifest, "internal")
    return {part: n for part, n in parts.items() if part != "code" or target.code_ram is None}


def internal_ram(manifest: Manifest, target: Target) -> int:
    """What the options put in the target's static RAM."""
    return sum(_in_static_ram(manifest, target).values())


def preloads_in(manifest: Manifest) -> bool:
    return "onnx2mcu_preload.h" in manifest["files"]


def _smaller_types(manifest: Manifest) -> list[str]:
    # An int8 model often ends in a wider layer.
    layers = manifest["layers"]
    wide = any(layer["macs"] and layer["dtype"] != "int8" for layer in layers[:-1]) or any(
        layer["macs"] and layer["dtype"] == "float32" for layer in layers
    )
    return ["--quantize int8"] if wide and manifest["quantize"] not in ("int8", "auto") else []


def _ram_remedies(manifest: Manifest, target: Target) -> list[str]:
    parts = _in_static_ram(manifest, target)
    remedies = [f"--{part} flash" for part in ("weights", "code") if part in parts]
    if "arena" in parts:
        # Without a limit, the planner has already tried every plan that might fit.
        if "record" in manifest and manifest["record"]["options"].get("ram_limit"):
            remedies.append("a lower --ram-limit")
        remedies += _smaller_types(manifest) + ["--arena psram"] * target.psram
    return [*remedies, "a smaller input"]


def _demands(manifest: Manifest, target: Target, more_constants: int) -> Iterator[Demand]:
    if target.static_ram is not None:
        ram, remedies = internal_ram(manifest, target), _ram_remedies(manifest, target)
        yield Demand("internal RAM", ram, target.static_ram, IDF_RAM_ALLOWANCE, remedies)
    if target.code_ram is not None:
        code = _placed(manifest, "internal").get("code", 0)
        yield Demand("instruction RAM", code, target.code_ram, IDF_RAM_ALLOWANCE, ["--code flash"])
    if target.mapped_flash is not None:
        parts = _placed(manifest, "flash")
        code = parts.get("code", 0) if target.isa != "xtensa" else 0  # Xtensa maps code apart.
        copied = _placed(manifest, "psram").get("weights", 0)
        mapped = parts.get("weights", 0) + copied + code + more_constants
        remedies = [*_smaller_types(manifest), "a chip that maps more", "a smaller model"]
        yield Demand("mapped flash", mapped, target.mapped_flash, IDF_FLASH_ALLOWANCE, remedies)


def tight_demands(manifest: Manifest, target: Target, more_constants: int = 0) -> list[Demand]:
    """Those that leave ESP-IDF less than its allowance."""
    demands = _demands(manifest, target, more_constants)
    return [demand for demand in demands if demand.needed > demand.room - demand.allowance]


def _partition_warnings(manifest: Manifest) -> list[str]:
    flash = manifest["flash_bytes"]
    if flash <= APP_PARTITION - IDF_FLASH_ALLOWANCE:
        return []
    verdict = "won't fit" if flash > APP_PARTITION else "may not fit beside ESP-IDF"
    remedies = [*_smaller_types(manifest), "the partition table that `onnx2mcu project` writes"]
    return [
        f"{WARNING}The model {verdict}: it needs about {flash:,} bytes of flash, and the "
        f"default app partition has {APP_PARTITION:,}. Use {' or '.join(remedies)}."
    ]


def float_warnings(manifest: Manifest, target: Target) -> list[str]:
    """For a model that works mostly in float. A small float island has a notice of its own."""
    work = {True: 0, False: 0}
    for layer in manifest["layers"]:
        work[layer["dtype"] == "float32"] += layer["macs"] or math.prod(layer["shape"])
    # Trees work in integers, and leave only a few floats at their ends.
    is_trees = not manifest["macs"] and any(x["op"] == "Forest" for x in manifest["layers"])
    if target.idf_target is None or target.core.has_fpu or work[True] <= work[False] or is_trees:
        return []
    remedy = "".join(f"{option} with --calibration, or " for option in _smaller_types(manifest))
    return [
        f"{WARNING}The {target.name} has no FPU, and this model computes mostly in float: each "
        f"operation is a call to a software routine. For speed, try {remedy}a chip with an FPU."
    ]


def _early_psram_warnings(manifest: Manifest, target: Target) -> list[str]:
    has_assembly = any("mac16" in layer["kernel"] for layer in manifest["layers"])
    if not (target.psram_loses_stores and has_assembly and _placed(manifest, "psram").get("arena")):
        return []
    return [
        f"{WARNING}Before revision 3 an ESP32 can lose what assembly stores to PSRAM, so the "
        "kernels are built as slower C. For a newer chip, set CONFIG_ESP32_REV_MIN_3, or under "
        "Arduino build with -DO2M_MAC16=1."
    ]


def fit_warnings(manifest: Manifest, target: Target) -> list[str]:
    if target.idf_target is None:
        return []
    tight = tight_demands(manifest, target)
    warnings = [WARNING + demand.words(target) for demand in tight]
    if not any(demand.cannot_link for demand in tight):
        warnings += _partition_warnings(manifest)
    return warnings + float_warnings(manifest, target) + _early_psram_warnings(manifest, target)
