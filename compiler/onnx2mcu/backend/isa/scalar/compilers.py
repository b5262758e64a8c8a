"""What compilers make of plain C on each instruction set."""

from dataclasses import dataclass

from onnx2mcu.backend.conv.micro import Tile
from onnx2mcu.ir.types import FLOAT, INT8, DType
from onnx2mcu.targets import Target, Work

_SOFT_FLOAT_PRODUCT = Work(160, branches=16, code_bytes=20)
_SOFT_FLOAT_STEP = Work(40, branches=5, code_bytes=10)


def instructions(count: float, loads: float = 0, branches: float = 0) -> Work:
    """In a line. Three bytes is about the mean on all three instruction sets."""
    return Work(count, loads, branches, code_bytes=round(3 * count))


@dataclass(frozen=True)
class Compiler:
    """The tiles are the largest that stay in registers without spills."""

    tiles: tuple[Tile, ...]
    long_tiles: tuple[Tile, ...]
    float_tiles: tuple[Tile, ...]
    folded_channels: int
    """Of a pool, at a time."""
    registers: int
    """For integers, of those that a leaf function can use."""
    product: int
    """The instructions of an integer product and its sum."""
    byte_load: int = 1
    """Those of loading an int8."""

    def load(self, dtype: DType) -> Work:
        return instructions(self.byte_load if dtype == INT8 else 1, loads=1)


_COMPILERS = {
    "rv32imc": Compiler(
        (Tile(3, 4), Tile(4, 2), Tile(2, 6), Tile(1, 8)),
        (Tile(2, 3), Tile(1, 6)),
        (Tile(4, 4), Tile(2, 8)),
        folded_channels=8,
        registers=27,
        product=2,
    ),
    "xtensa": Compiler(
        (Tile(2, 3), Tile(1, 6)),
        (Tile(1, 3),),
        (Tile(4, 2), Tile(2, 4), Tile(1, 8)),
        folded_channels=4,
        registers=14,
        product=2,
        byte_load=2,
    ),
    "cortex-m4": Compiler(
        (Tile(2, 3), Tile(1, 6)),
        (Tile(1, 3),),
        (Tile(4, 4), Tile(2, 8)),
        folded_channels=4,
        registers=14,
        product=1,
    ),
}


def compiler_for(target: Target) -> Compiler:
    return _COMPILERS[target.isa]


def product_work(target: Target, dtype: DType) -> Work:
    """Of one product and its sum, for inputs of this type."""
    if dtype != FLOAT:
        return instructions(compiler_for(target).product)
    return instructions(1) if target.core.has_fpu else _SOFT_FLOAT_PRODUCT


def step_work(target: Target, dtype: DType) -> Work:
    """Of one addition, comparison or conversion."""
    return _SOFT_FLOAT_STEP if dtype == FLOAT and not target.core.has_fpu else instructions(1)
