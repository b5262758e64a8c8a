"""The one table of targets."""

from dataclasses import dataclass

from onnx2mcu.errors import InputError

KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    kernels: tuple[str, ...]
    """Kernel families, best first. A vector unit is one more family at the front."""
    isa: str
    """The emulated core that runs this target's code."""
    idf_target: str | None = None
    static_ram: int | None = None
    """Bytes that static data can take, before ESP-IDF's own use."""
    psram: bool = False


APP_PARTITION = 1024 * KIB
"""ESP-IDF's default partition for the application."""
IDF_RAM_ALLOWANCE = 48 * KIB
IDF_FLASH_ALLOWANCE = 256 * KIB
"""What is left free for ESP-IDF itself in a small application. Neither is a measurement."""

TARGETS = {
    target.name: target
    for target in (
        Target("portable", ("tiles",), "rv32imc"),
        Target("esp32", ("mac16", "tiles"), "xtensa", "esp32", 160 * KIB, psram=True),
        Target("esp32s2", ("tiles",), "xtensa", "esp32s2", 168 * KIB, psram=True),
        Target("esp32s3", ("mac16", "tiles"), "xtensa", "esp32s3", 342 * KIB, psram=True),
        Target("esp32c3", ("riscv", "tiles"), "rv32imc", "esp32c3", 321 * KIB),
        Target("esp32c6", ("riscv", "tiles"), "rv32imc", "esp32c6", 452 * KIB),
        Target("esp32p4", ("riscv", "tiles"), "rv32imc", "esp32p4", 559 * KIB, psram=True),
        Target("cortex-m4", ("smlad", "tiles"), "cortex-m4"),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"--target {name!r} is unknown. Choose one of: {', '.join(TARGETS)}.")
    return TARGETS[name]
