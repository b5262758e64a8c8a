"""The chips, and what work costs on them."""

from onnx2mcu.targets.chips import (
    APP_PARTITION,
    FLASH_MHZ,
    FLASH_MODE,
    IDF_FLASH_ALLOWANCE,
    IDF_RAM_ALLOWANCE,
    KIB,
    QIO_SHARE,
    TARGETS,
    Target,
    target_named,
)
from onnx2mcu.targets.cost import Placement, Work, arena_room, computing, cycles, traffic, waiting

__all__ = [
    "APP_PARTITION", "FLASH_MHZ", "FLASH_MODE", "IDF_FLASH_ALLOWANCE", "IDF_RAM_ALLOWANCE", "KIB",
    "QIO_SHARE", "TARGETS", "Placement", "Target", "Work", "arena_room", "computing", "cycles",
    "target_named", "traffic", "waiting",
]  # fmt: skip
