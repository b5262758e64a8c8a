"""Whether a model fits its chip, and what to do if it does not."""

from onnx2mcu.folder.manifest import WARNING, Manifest
from onnx2mcu.targets import APP_PARTITION, IDF_FLASH_ALLOWANCE, IDF_RAM_ALLOWANCE, Target


def internal_ram(manifest: Manifest) -> int:
    """The arena, weights and code that the options put there."""
    sizes = {
        "arena": manifest["arena_bytes"],
        "weights": manifest["weight_bytes"],
        "code": manifest["flash_bytes"] - manifest["weight_bytes"],
    }
    return sum(size for part, size in sizes.items() if manifest["placement"][part] == "internal")


def _smaller_types(manifest: Manifest) -> list[str]:
    wide = any(layer["macs"] and layer["dtype"] != "int8" for layer in manifest["layers"][:-1])
    return ["--quantize int8"] if wide and manifest["quantize"] != "int8" else []


def _ram_remedies(manifest: Manifest, target: Target) -> str:
    remedies, placement = [], manifest["placement"]
    remedies += [f"--{part} flash" for part in ("weights", "code") if placement[part] != "flash"]
    if placement["arena"] == "internal":
        remedies += ["--optimize ram"] * (manifest["optimize"] != "ram")
        remedies += _smaller_types(manifest) + ["--arena psram"] * target.psram
    return ", ".join([*remedies, "or a smaller input" if remedies else "a smaller input"])


def fit_warnings(manifest: Manifest, target: Target) -> list[str]:
    if target.static_ram is None:
        return []
    warnings, ram, flash = [], internal_ram(manifest), manifest["flash_bytes"]
    if ram > target.static_ram - IDF_RAM_ALLOWANCE:
        verdict = "won't fit" if ram > target.static_ram else "may not fit beside ESP-IDF"
        warnings.append(
            f"{WARNING}The model {verdict}: it needs {ram:,} bytes of internal RAM, and the "
            f"{target.name} has {target.static_ram:,} for all static data. "
            f"Try {_ram_remedies(manifest, target)}."
        )
    if flash > APP_PARTITION - IDF_FLASH_ALLOWANCE:
        verdict = "won't fit" if flash > APP_PARTITION else "may not fit beside ESP-IDF"
        remedies = [*_smaller_types(manifest), "the partition table that `onnx2mcu project` writes"]
        warnings.append(
            f"{WARNING}The model {verdict}: it needs about {flash:,} bytes of flash, and the "
            f"default app partition has {APP_PARTITION:,}. Use {' or '.join(remedies)}."
        )
    return warnings
