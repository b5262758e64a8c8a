"""The chips."""

from onnx2mcu.targets.chips import (
    APP_PARTITION,
    IDF_FLASH_ALLOWANCE,
    IDF_RAM_ALLOWANCE,
    KIB,
    TARGETS,
    Target,
    target_named,
)

__all__ = [
    "APP_PARTITION", "IDF_FLASH_ALLOWANCE", "IDF_RAM_ALLOWANCE", "KIB", "TARGETS", "Target",
    "target_named",
]  # fmt: skip
