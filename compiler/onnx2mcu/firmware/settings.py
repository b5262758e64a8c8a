"""What sdkconfig.defaults says of the board: clocks, caches and PSRAM."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from onnx2mcu.errors import require
from onnx2mcu.folder.fit import internal_ram
from onnx2mcu.folder.manifest import Manifest
from onnx2mcu.targets import FLASH_MHZ, IDF_RAM_ALLOWANCE, KIB, Target

FlashMode = Literal["dio", "qio"]
PsramMode = Literal["quad", "octal"]


class Setting(NamedTuple):
    reason: str
    enabled: tuple[str, ...]
    """Keys, without their CONFIG_."""


_LARGER_CACHES = {
    "esp32s2": (16 * KIB, ("ESP32S2_INSTRUCTION_CACHE_16KB", "ESP32S2_DATA_CACHE_16KB")),
    "esp32s3": (
        48 * KIB,
        (
            "ESP32S3_INSTRUCTION_CACHE_32KB",
            "ESP32S3_DATA_CACHE_64KB",
            "ESP32S3_DATA_CACHE_LINE_64B",
        ),
    ),
    "esp32p4": (128 * KIB, ("CACHE_L2_CACHE_256KB",)),
}
"""The bytes of internal RAM that they take, and their keys."""
_PSRAM_CLOCKS = {
    "esp32p4": Setting(
        "Up to ESP-IDF v5.5.1, PSRAM runs at 20 MHz without both.",
        ("IDF_EXPERIMENTAL_FEATURES", "SPIRAM_SPEED_200M"),
    )
}
_PSRAM_CLOCK = Setting("The default is 40 MHz.", ("SPIRAM_SPEED_80M",))
_WITH_TWO_MODES = "esp32s3"


def _uses_psram(manifest: Manifest) -> bool:
    return "psram" in manifest["placement"].values()


@dataclass(frozen=True)
class Module:
    """What only the owner of the board knows. Each field is an option of `project`."""

    flash_mode: FlashMode = "dio"
    psram: PsramMode | None = None

    def check(self, target: Target) -> None:
        for flag, value, kind in (
            ("--flash-mode", self.flash_mode, FlashMode),
            ("--psram", self.psram or "quad", PsramMode),
        ):
            choices = get_args(kind)
            require(value in choices, f"{flag} {value!r} is not one of: {', '.join(choices)}.")
        require(
            self.psram is None or target.name == _WITH_TWO_MODES,
            f"--psram is for the {_WITH_TWO_MODES}, the one chip whose PSRAM comes in two modes.",
        )

    def settings(self, manifest: Manifest, target: Target) -> Iterator[Setting]:
        if target.clock_mhz == 240:  # The other chips default to their fastest.
            yield Setting("The default is 160 MHz.", ("ESP_DEFAULT_CPU_FREQ_MHZ_240",))
        mode = f"ESPTOOLPY_FLASHMODE_{self.flash_mode.upper()}"
        clock = [f"ESPTOOLPY_FLASHFREQ_{FLASH_MHZ}M"] * bool(target.idf_target)
        yield Setting("Every module can do DIO. QIO is nearly twice as fast.", (mode, *clock))
        if target.name in _LARGER_CACHES and target.static_ram:
            taken, keys = _LARGER_CACHES[target.name]
            if internal_ram(manifest, target) + taken + 2 * IDF_RAM_ALLOWANCE <= target.static_ram:
                yield Setting(f"Larger caches, for {taken // KIB} KiB of internal RAM.", keys)
        if _uses_psram(manifest) or self.psram:
            yield from self._psram_settings(manifest, target)

    def _psram_settings(self, manifest: Manifest, target: Target) -> Iterator[Setting]:
        static = ["SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY"] * (
            manifest["placement"]["arena"] == "psram"
        )
        yield Setting("PSRAM.", ("SPIRAM", *static))
        yield _PSRAM_CLOCKS.get(target.name, _PSRAM_CLOCK)
        if target.name == _WITH_TWO_MODES:
            mode = "SPIRAM_MODE_QUAD" if self.psram == "quad" else "SPIRAM_MODE_OCT"
            yield Setting("In the wrong mode, the chip aborts at boot.", (mode,))

    def notices(self, manifest: Manifest, target: Target) -> list[str]:
        if self.psram or target.name != _WITH_TWO_MODES or not _uses_psram(manifest):
            return []
        return [
            "PSRAM is set to octal, as on modules whose name ends in R8 or R16. For one with R2, "
            "give --psram quad, or the board aborts at boot."
        ]
