"""Measures under QEMU the bytes of constants that each layer draws through a flash cache."""

from pathlib import Path

from onnx2mcu.verify.cores import Core
from onnx2mcu.verify.machine import SUPPORT, Host
from onnx2mcu.verify.tools import tool

_PLUGIN, _REPORT = "cache-plugin.so", "fetched.txt"


def _symbols(core: Core, file: Path) -> dict[str, range]:
    """The addresses that each global symbol covers."""
    rows = map(str.split, tool(core.binutil("nm"), "-gSP", "--defined-only", file).splitlines())
    places = {row[0]: [int(number, 16) for number in row[2:]] for row in rows}
    return {name: range(at, at + sum(size)) for name, (at, *size) in places.items()}


def probing(core: Core, program: Path, weights: Path, hook: str, cache_bytes: int) -> list[str]:
    """QEMU's arguments for a run of `program`, into which the object file `weights` is linked."""
    Host().build_library(SUPPORT / "cache-plugin.c", program.with_name(_PLUGIN))
    linked = _symbols(core, program)
    constants = [linked[name] for name in _symbols(core, weights) if name in linked]
    start = min((constant.start for constant in constants), default=0)
    end = max((constant.stop for constant in constants), default=0)
    mark = linked[hook].start & ~1  # Thumb's addresses are odd.
    settings = f"start={start},end={end},bytes={cache_bytes},mark={mark},out={_REPORT}"
    return ["-plugin", f"./{_PLUGIN},{settings}"]


def fetched(program: Path) -> list[int]:
    """After that run: the bytes on the way to each call of the hook."""
    return list(map(int, program.with_name(_REPORT).read_text().split()))
