"""The one table of targets."""

from dataclasses import dataclass

from onnx2mcu.errors import InputError

KIB = 1024
_MIB = KIB * KIB


@dataclass(frozen=True)
class Pipeline:
    """Cycles beyond the one that every instruction takes. docs/time.md gives the sources."""

    load: float
    branch: float
    """For one that is taken."""
    load_use: int
    """The stall when the very next instruction uses what was loaded."""
    has_fpu: bool = False


FLASH_MODE, FLASH_MHZ = "DIO", 80
"""What `project` sets unless it is asked for QIO: the fastest that every module can do."""
QIO_SHARE = 84 / 152
"""Of DIO's time for a line of 32 bytes, by the clocks on the bus."""


@dataclass(frozen=True)
class Cache:
    """The cache in front of flash and PSRAM."""

    size: int
    """ESP-IDF's default. Plans count on no more, though `project` enlarges it if RAM allows."""
    cycles_per_byte: float
    """Of a line that is missed in flash, at FLASH_MODE, FLASH_MHZ and the target's clock."""
    psram_cycles_per_byte: float | None = None
    """The same for PSRAM as `project` sets it up, if the chip can have any."""
    per_core: bool = False
    """Each core has its own, so constants that both read are fetched twice."""


@dataclass(frozen=True)
class Target:
    name: str
    kernels: tuple[str, ...]
    """The kernel families that it can run. A vector unit is one more."""
    isa: str
    """The emulated core that runs this target's code."""
    core: Pipeline
    cache: Cache | None = None
    idf_target: str | None = None
    static_ram: int | None = None
    """Bytes that static data can take, before ESP-IDF's own use."""
    code_ram: int | None = None
    """Bytes for code, where that does not come out of `static_ram`."""
    mapped_flash: int | None = None
    """Bytes of constants that the chip can address."""
    clock_mhz: int | None = None
    """What `project` sets."""
    cores: int = 1
    idf_version: str = "5.0"
    """The first ESP-IDF that can build for it."""
    vector_bytes: int = 0
    """Of a register of its vector unit, if a family uses one."""
    preloads: bool = False
    """Its cache can be told to fetch ahead, and ESP-IDF's own drivers do so."""
    psram_loses_stores: bool = False
    """Its early revisions do, unless the compiler works around that."""

    @property
    def psram(self) -> bool:
        return self.cache is not None and self.cache.psram_cycles_per_byte is not None


APP_PARTITION = 1024 * KIB
"""ESP-IDF's default partition for the application."""
IDF_RAM_ALLOWANCE = 48 * KIB
IDF_FLASH_ALLOWANCE = 256 * KIB
"""What is left free for ESP-IDF itself in a small application. Neither is a measurement."""

_LX6 = Pipeline(load=0, branch=4, load_use=2, has_fpu=True)
_LX7_S2 = Pipeline(load=0, branch=4, load_use=2)
_LX7_S3 = Pipeline(load=0, branch=2, load_use=1, has_fpu=True)
_RV32 = Pipeline(load=0, branch=2, load_use=1)
_RV32_PREDICTING = Pipeline(load=0, branch=1, load_use=1)
_RV32_P4 = Pipeline(load=0, branch=1, load_use=1, has_fpu=True)
_M4 = Pipeline(load=0.5, branch=2, load_use=0, has_fpu=True)

TARGETS = {
    target.name: target
    for target in (
        Target("portable", ("scalar",), "rv32imc", _RV32),
        Target("esp32", ("mac16", "scalar"), "xtensa", _LX6,
               Cache(32 * KIB, 14.25, 8.25, per_core=True),
               "esp32", 180_736, code_ram=128 * KIB, mapped_flash=4 * _MIB, clock_mhz=240, cores=2,
               psram_loses_stores=True),
        Target("esp32s2", ("scalar",), "xtensa", _LX7_S2,
               Cache(8 * KIB, 14.25, 8.25),
               "esp32s2", 168 * KIB, mapped_flash=4 * _MIB - 64 * KIB, clock_mhz=240),
        Target("esp32s3", ("esp32s3", "mac16", "scalar"), "xtensa", _LX7_S3,
               Cache(32 * KIB, 14.25, 3.9),
               "esp32s3", 341_760, mapped_flash=32 * _MIB, clock_mhz=240, cores=2,
               vector_bytes=16, preloads=True),
        Target("esp32c3", ("riscv", "scalar"), "rv32imc", _RV32,
               Cache(16 * KIB, 9.5),
               "esp32c3", 321_296, mapped_flash=8 * _MIB, clock_mhz=160),
        Target("esp32c6", ("riscv", "scalar"), "rv32imc", _RV32_PREDICTING,
               Cache(32 * KIB, 9.5),
               "esp32c6", 452_112, mapped_flash=16 * _MIB, clock_mhz=160, idf_version="5.1"),
        # Before revision 3 the P4 runs at 360 MHz, and an array must lie in one of two regions of
        # RAM. No time is published for its PSRAM, whose bus is five times as fast as the S3's.
        Target("esp32p4", ("esp32p4", "riscv", "scalar"), "rv32imc", _RV32_P4,
               Cache(128 * KIB, 19.7, 1.5),
               "esp32p4", 384 * KIB, code_ram=175 * KIB, mapped_flash=64 * _MIB, clock_mhz=360,
               cores=2, idf_version="5.3", vector_bytes=16, preloads=True),
        Target("cortex-m4", ("smlad", "scalar"), "cortex-m4", _M4),
    )
}  # fmt: skip


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"--target {name!r} is unknown. Choose one of: {', '.join(TARGETS)}.")
    return TARGETS[name]
